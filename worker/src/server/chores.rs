//! The chores, which the worker's binary does in a process of the job's user.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::install::install;
use crate::protocol::Chore;

/// Session files lie a few folders deep, and an agent could make a tree that overflows the stack.
const MAX_DEPTH: u32 = 32;

pub(super) fn run(name: &OsStr, folder: &Path) -> io::Result<()> {
    let done = match [Chore::Read, Chore::Write, Chore::Share, Chore::Install]
        .into_iter()
        .find(|chore| name == chore.name())
    {
        Some(Chore::Read) => fs::read_dir(folder.join(".")).map(drop),
        Some(Chore::Write) => write_in(folder),
        Some(Chore::Share) => share(folder, MAX_DEPTH),
        Some(Chore::Install) => install(folder, io::stdin().lock()),
        None => Err(io::ErrorKind::InvalidInput.into()),
    };
    done.inspect_err(|error| match folder.metadata() {
        _ if error.kind() == io::ErrorKind::ReadOnlyFilesystem => println!("{}", Chore::READ_ONLY),
        Ok(folder) => println!("{}", folder.uid()),
        Err(_) => {}
    })
}

/// Really makes a file: on a shared or labelled file system, the mode does not tell.
fn write_in(folder: &Path) -> io::Result<()> {
    match rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY, Mode::RUSR) {
        Ok(_) => Ok(()),
        Err(error @ (Errno::ACCESS | Errno::ROFS)) => Err(error.into()),
        // Not every file system has files without a name.
        Err(_) => {
            let time = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let path = folder.join(format!(".drover-{time}"));
            File::create_new(&path).map(drop).and_then(|()| fs::remove_file(path))
        }
    }
}

fn share(folder: &Path, depth_left: u32) -> io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        let Ok(found) = entry.metadata() else { continue };
        let wanted = if found.is_dir() { 0o777 } else { 0o666 };
        if !found.is_symlink() && found.mode() & wanted != wanted {
            let _ = fs::set_permissions(entry.path(), PermissionsExt::from_mode(wanted));
        }
        if found.is_dir() && depth_left > 0 {
            let _ = share(&entry.path(), depth_left - 1);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_leaves_nothing_and_fails_where_there_is_no_folder() {
        let root = tempfile::tempdir().unwrap();
        write_in(root.path()).unwrap();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
        assert!(write_in(&root.path().join("absent")).is_err());
    }

    #[test]
    fn sharing_opens_a_tree_and_follows_no_link() {
        let root = tempfile::tempdir().unwrap();
        let [inner, file, outside] =
            ["tree/inner", "tree/inner/file", "outside"].map(|path| root.path().join(path));
        fs::create_dir_all(&inner).unwrap();
        for path in [&file, &outside] {
            File::create(path).unwrap().set_permissions(PermissionsExt::from_mode(0o600)).unwrap();
        }
        std::os::unix::fs::symlink(&outside, inner.join("link")).unwrap();
        share(&root.path().join("tree"), MAX_DEPTH).unwrap();
        assert_eq!(
            [inner, file, outside].map(|path| path.metadata().unwrap().mode() & 0o777),
            [0o777, 0o666, 0o600]
        );
    }
}
