//! The folder of a job's own clone on the host.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::launcher::context::LaunchContext;
use crate::store::{StateDir, is_locked};
use crate::support::text::digest;

/// An empty folder, which is removed on drop.
pub(super) struct CloneFolder {
    path: PathBuf,
    state: StateDir,
    /// Keeps another owner of the state directory from taking it for a leftover.
    _lock: File,
}

impl CloneFolder {
    /// A subject's jobs get the same path, since their session names files by it.
    pub fn create(context: &LaunchContext) -> io::Result<Self> {
        let (state, parent) = (context.state.clone(), context.state.create_checkouts()?);
        let of_subject = context.subject.as_ref().map(|subject| {
            parent.join(format!("subject-{:.16}", digest(format!("{}/{subject}", context.agent.name))))
        });
        let path = of_subject
            .filter(|path| !is_locked(path))
            .unwrap_or_else(|| parent.join(context.job.id().as_str()));
        state.move_to_trash(path.clone());
        fs::create_dir(&path)?;
        let lock = File::open(&path)?;
        let _ = lock.try_lock();
        Ok(Self { path, state, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes it, and waits until that is done.
    pub async fn remove(&self) {
        let _ = StateDir::remover(std::slice::from_ref(&self.path)).status().await;
    }
}

impl Drop for CloneFolder {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok() && tokio::runtime::Handle::try_current().is_ok() {
            self.state.move_to_trash(self.path.clone());
            self.state.empty_trash();
        }
    }
}
