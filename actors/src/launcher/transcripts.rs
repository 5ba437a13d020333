//! Finds a job's session files from the host.
//!
//! An agent can write where these files are, so only regular files are read, and no link is followed.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use uuid::Uuid;

const TAIL_BYTES: u64 = 2 << 20;

/// Where the host finds a launcher's session files.
#[derive(Clone)]
pub(crate) enum Transcripts {
    In(PathBuf),
    /// In one of these, named after the directory that the session began in.
    InSubfolders(PathBuf),
}

impl Transcripts {
    /// The folders of what `claude` remembers about projects, which it reads as it starts.
    pub fn memories(&self) -> Vec<PathBuf> {
        let mut folders = match self {
            Self::In(folder) => vec![folder.clone()],
            Self::InSubfolders(parent) => {
                fs::read_dir(parent).into_iter().flatten().flatten().map(|folder| folder.path()).collect()
            }
        };
        folders.sort_unstable();
        folders.iter().map(|folder| folder.join("memory")).collect()
    }

    /// The id of a session's last turn. The file's length says less, since a resume adds notes of its own.
    pub fn last_turn(&self, session: Uuid) -> Option<Vec<u8>> {
        let ((_, mut file), mut tail) = (self.open(session)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
        Some(tail.drain(memchr::memmem::rfind(&tail, br#""uuid":"#)?..).take(48).collect())
    }

    pub fn open(&self, session: Uuid) -> Option<(PathBuf, File)> {
        let open = |folder: &Path| {
            let path = folder.join(format!("{session}.jsonl"));
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::open(&path, flags, Mode::empty()).ok()?);
            file.metadata().ok()?.is_file().then_some((path, file))
        };
        match self {
            Self::In(folder) => open(folder),
            Self::InSubfolders(parent) => {
                fs::read_dir(parent).ok()?.flatten().find_map(|folder| open(&folder.path()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const SESSION: Uuid = Uuid::from_u128(1);

    fn file_in(folder: &Path) -> PathBuf {
        fs::create_dir_all(folder).unwrap();
        folder.join(format!("{SESSION}.jsonl"))
    }

    #[test]
    fn a_session_is_found_in_whichever_subfolder_has_it() {
        let root = tempfile::tempdir().unwrap();
        let transcripts = Transcripts::InSubfolders(root.path().into());
        fs::create_dir(root.path().join("a")).unwrap();
        assert!(transcripts.open(SESSION).is_none());

        let file = file_in(&root.path().join("b"));
        fs::write(&file, "").unwrap();
        assert_eq!(transcripts.open(SESSION).unwrap().0, file);
        assert_eq!(transcripts.memories(), ["a/memory", "b/memory"].map(|path| root.path().join(path)));
    }

    #[test]
    fn a_link_or_a_folder_is_not_opened() {
        let root = tempfile::tempdir().unwrap();
        let target = root.path().join("target");
        fs::write(&target, "").unwrap();
        symlink(&target, file_in(&root.path().join("link"))).unwrap();
        fs::create_dir(file_in(&root.path().join("folder"))).unwrap();

        assert!(Transcripts::InSubfolders(root.path().into()).open(SESSION).is_none());
    }

    #[test]
    fn the_last_turn_changes_with_a_new_turn_but_not_with_a_note() {
        let root = tempfile::tempdir().unwrap();
        let last_turn = |text: &str| {
            fs::write(file_in(root.path()), text).unwrap();
            Transcripts::In(root.path().into()).last_turn(SESSION)
        };
        let turn = |number| format!("{{\"uuid\":\"{}\",\"type\":\"user\"}}\n", Uuid::from_u128(number));
        let note = "{\"type\":\"last-prompt\"}\n";

        assert_eq!(last_turn(note), None);
        assert_eq!(last_turn(&(turn(1) + note)), last_turn(&turn(1)));
        assert_ne!(last_turn(&(turn(1) + &turn(2))), last_turn(&turn(1)));
    }
}
