//! The files that a job is handed.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::command::JobFile;
use super::context::LaunchContext;
use crate::job::{ExitReason, Failure};
use crate::store::StateDir;

/// A job's own folder in the state directory, removed on drop.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub fn create(context: &LaunchContext) -> Result<Self, Failure> {
        let path = Self::of_agent(&context.state, &context.agent.name)?.join(context.job.id().as_str());
        readable(fs::create_dir_all(&path), path, 0o755).map(Self)
    }

    /// The folder that holds those of an agent's jobs. It stays, since containers mount it.
    pub fn of_agent(state: &StateDir, agent: &str) -> Result<PathBuf, Failure> {
        let path = state.scratch().join(agent);
        readable(fs::create_dir_all(&path), path, 0o755)
    }

    /// Removes what the jobs and standbys of an earlier owner left, and returns their ids.
    pub fn sweep(state: &StateDir) -> Vec<String> {
        let mut ids = Vec::new();
        let inside =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for left in inside(state.scratch()).flat_map(inside) {
            if left.is_dir() {
                ids.extend(left.file_name().map(|name| name.to_string_lossy().into_owned()));
                drop(Self(left));
            } else if UnixStream::connect(&left)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
            {
                // One that answers is that of a `drover shell`.
                let _ = fs::remove_file(left);
            }
        }
        ids
    }

    pub fn write(&self, JobFile { name, content }: &JobFile) -> Result<PathBuf, Failure> {
        let path = self.0.join(name);
        readable(fs::write(&path, content), path, 0o644)
    }
}

/// Makes a new file or folder readable for a container's user. On the host, the state directory keeps it private.
fn readable(created: io::Result<()>, path: PathBuf, mode: u32) -> Result<PathBuf, Failure> {
    match created.and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode))) {
        Ok(()) => Ok(path),
        Err(error) => Err(ExitReason::Error.because(format!("cannot write {}: {error}", path.display()))),
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
