//! Removes folders that agents have written, without waiting for that.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use super::state_dir::StateDir;

impl StateDir {
    /// Takes a folder that an agent wrote out of the way at once, whatever it holds.
    pub(crate) fn move_to_trash(&self, folder: PathBuf) {
        if folder.symlink_metadata().is_ok() {
            let _ = fs::create_dir(self.trash());
            let _ = fs::rename(folder, self.trash().join(uuid::Uuid::new_v4().to_string()));
        }
    }

    pub(crate) fn empty_trash(&self) {
        let folders: Vec<_> =
            fs::read_dir(self.trash()).into_iter().flatten().flatten().map(|one| one.path()).collect();
        for batch in folders.chunks(500) {
            let _ = Self::remover(batch).spawn();
        }
    }

    /// The command that removes folders which an agent wrote, read-only ones too. `remove_dir_all` overflows the
    /// stack on a tree that is deep enough.
    pub(crate) fn remover(folders: &[PathBuf]) -> tokio::process::Command {
        let script =
            r#"rm -rf "$@" || { find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \; ; rm -rf "$@"; }"#;
        let mut remove = tokio::process::Command::new("/bin/sh");
        remove.args(["-c", script, "rm"]).args(folders);
        remove.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        remove
    }

    fn trash(&self) -> PathBuf {
        self.path().join("trash")
    }
}
