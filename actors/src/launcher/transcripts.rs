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
