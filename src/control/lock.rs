//! The lock on a state directory. The kernel releases it however its holder dies.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use drover_actors::StateDir;
use tokio::net::UnixListener;

use crate::{digest, output, user};

/// The longest path for a socket, whose address has room for little more than 100 bytes.
const MAX_SOCKET_PATH: usize = 100;

pub struct Lock {
    pub state: StateDir,
    socket: PathBuf,
    file: File,
}

impl Lock {
    /// Takes the lock and binds the socket, or returns `None` if another process holds the lock.
    ///
    /// The socket is bound at once, so that a client waits for an owner that is still starting
    /// instead of concluding that there is none.
    pub fn try_take(state: &StateDir) -> Result<Option<(Self, UnixListener)>> {
        let context = || format!("cannot use the state directory {}", state.path().display());
        let state = state.create().with_context(context)?;
        let mut file = File::options().append(true).create(true).open(state.lock()).with_context(context)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.with_context(context)?,
        }
        if let Some(owner) = user::other_owner(state.path()) {
            output::note(format_args!(
                "warning: this fleet belongs to {owner}, who will not be able to use the files that this command \
                 makes; next time, {}",
                user::sudo_advice(&owner)
            ));
        }
        // Only for messages and as a last resort, so a full disk need not stop us.
        let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
        let socket = socket(&state)?;
        let _ = fs::remove_file(&socket);
        let listener =
            UnixListener::bind(&socket).with_context(|| format!("cannot listen on {}", socket.display()))?;
        Ok(Some((Self { state, socket, file }, listener)))
    }

    /// The process that holds the lock, if one does.
    pub fn holder(state: &StateDir) -> Option<u32> {
        let held = matches!(File::open(state.lock()).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !held {
            return None;
        }
        fs::read_to_string(state.lock()).ok()?.parse().ok()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If the directory was deleted under us, the socket there now may be another owner's.
        let inode = |file: io::Result<fs::Metadata>| file.ok().map(|file| file.ino());
        if inode(self.file.metadata()) == inode(self.state.lock().metadata()) {
            let _ = fs::remove_file(&self.socket);
        }
    }
}

/// The socket's path: in the state directory if that fits, and otherwise in /tmp. TMPDIR is not used, as a
/// service and a shell may differ on it.
pub(super) fn socket(state: &StateDir) -> Result<PathBuf> {
    let beside = state.path().join("drover.sock");
    if beside.as_os_str().len() <= MAX_SOCKET_PATH {
        return Ok(beside);
    }
    let uid = rustix::process::geteuid().as_raw();
    let folder = Path::new("/tmp").join(format!("drover-{uid}"));
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let found =
        fs::symlink_metadata(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    ensure!(
        found.is_dir() && found.uid() == uid && found.mode() & 0o077 == 0,
        "{} is not a folder that is private to this user; remove it, or choose a shorter --state",
        folder.display()
    );
    Ok(folder.join(digest::of_path(state.path()) + ".sock"))
}
