//! Stores a program in a volume that outlasts the sandbox. Each version has a folder, named `KIND-ID`.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// A version goes once there are so many newer ones, and it is so old. Another fleet may still be using it, and then
/// installs it again.
const VERSIONS_KEPT: usize = 2;
const MIN_AGE: Duration = Duration::from_secs(24 * 3600);

/// Writes the program at `path`, where it appears whole or not at all. `input` is its length, and then its content.
pub(super) fn install(path: &Path, mut input: impl Read) -> io::Result<()> {
    let (folder, mut length) = (path.parent().ok_or(io::ErrorKind::InvalidInput)?, [0; 8]);
    input.read_exact(&mut length)?;
    fs::create_dir_all(folder)?;
    let draft = folder.join(format!(".{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()));
    let written = File::create_new(&draft).and_then(|mut file| {
        if io::copy(&mut input, &mut file)? != u64::from_be_bytes(length) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        file.set_permissions(PermissionsExt::from_mode(0o755))?;
        file.sync_all()?;
        fs::rename(&draft, path)
    });
    // Another fleet may have been quicker, and has then removed this draft.
    if !path.exists() {
        let _ = fs::remove_file(draft);
        return written;
    }
    for draft in fs::read_dir(folder)?.flatten().map(|file| file.path()).filter(|other| other != path) {
        let _ = fs::remove_file(draft);
    }
    remove_old_versions(folder);
    Ok(())
}

fn remove_old_versions(new: &Path) {
    let kind = |folder: &Path| Some(folder.file_name()?.to_str()?.split_once('-')?.0.to_owned());
    let all = new.parent().and_then(|volume| fs::read_dir(volume).ok()).into_iter().flatten().flatten();
    let alike = all.map(|folder| folder.path()).filter(|folder| kind(folder) == kind(new));
    let mut dated: Vec<_> =
        alike.filter_map(|folder| Some((folder.metadata().ok()?.modified().ok()?, folder))).collect();
    dated.sort_by_key(|(time, _)| Reverse(*time));
    for (time, folder) in dated.into_iter().skip(VERSIONS_KEPT) {
        if time.elapsed().is_ok_and(|age| age > MIN_AGE) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn input(length: u64, content: &str) -> impl Read {
        io::Cursor::new([&length.to_be_bytes(), content.as_bytes()].concat())
    }

    #[test]
    fn a_program_that_is_cut_off_does_not_appear() {
        let volume = tempfile::tempdir().unwrap();
        let path = volume.path().join("claude-1/claude");
        assert!(install(&path, input(5, "who")).is_err());
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 0);
        install(&path, input(5, "whole")).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "whole");
    }

    #[test]
    fn only_old_versions_of_the_same_program_go() {
        let volume = tempfile::tempdir().unwrap();
        let folders = [("worker-1", 90), ("claude-1", 70), ("claude-2", 3), ("claude-3", 2)];
        for (name, hours) in folders {
            fs::create_dir(volume.path().join(name)).unwrap();
            let time = SystemTime::now() - Duration::from_secs(hours * 3600);
            File::open(volume.path().join(name)).unwrap().set_modified(time).unwrap();
        }
        install(&volume.path().join("claude-4/claude"), input(0, "")).unwrap();
        assert_eq!(folders.map(|(name, _)| volume.path().join(name).exists()), [true, false, true, true]);
    }
}
