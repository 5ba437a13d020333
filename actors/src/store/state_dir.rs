//! The layout of the state directory.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use crate::job::JobId;

pub(super) const ID_FILE: &str = "drover.id";
pub(super) const RESTORING: &str = "restoring";

/// The folder that holds a fleet's database, logs and lock.
#[derive(Clone, Debug)]
pub struct StateDir(Arc<Path>);

impl StateDir {
    /// Its name beside the fleet file, where it is unless another place is given.
    pub const USUAL_NAME: &str = ".herdctl";

    /// Names the directory, which need not exist. It keeps that name when it is made.
    pub fn at(path: &Path) -> io::Result<Self> {
        let path = path::absolute(path)?;
        let resolved = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
        let real = path.ancestors().find_map(resolved).unwrap_or(path.clone());
        Ok(Self(real.components().collect::<PathBuf>().into()))
    }

    /// Makes the directory, private to this user and hidden from git.
    pub fn create(&self) -> io::Result<Self> {
        self.refuse_other_uses()?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.logs())?;
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
        let ignore = self.0.join(".gitignore");
        if !ignore.exists() {
            fs::write(ignore, "*\n")?;
        }
        Self::at(&self.0).inspect(Self::save_identity)
    }

    /// Refuses a folder that holds other files. `--state .` is an easy slip, and would hide a whole project from
    /// git and from other users.
    fn refuse_other_uses(&self) -> io::Result<()> {
        let is_foreign = |entry: fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            !["jobs", ".gitignore", "lost+found"].contains(&name.as_str()) && !name.starts_with(ID_FILE)
        };
        let has_foreign = fs::read_dir(&self.0).into_iter().flatten().flatten().any(is_foreign);
        // Looked for second, in case another drover is setting the folder up at this moment.
        let is_marked = ["drover.lock", "drover.db", "state.yaml", "docker-sessions"]
            .iter()
            .any(|name| self.0.join(name).exists());
        if has_foreign && !is_marked && !self.0.ends_with(Self::USUAL_NAME) {
            return Err(io::Error::other("it holds other files; give --state a new or empty folder"));
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The file that its owner holds a lock on.
    pub fn lock(&self) -> PathBuf {
        self.0.join("drover.lock")
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("drover.db")
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.0.join("jobs")
    }

    pub(crate) fn log(&self, job: &JobId) -> PathBuf {
        self.logs().join(format!("{job}.jsonl"))
    }

    /// The path of a job's log. An imported job's is a copy, in drover's format.
    pub(crate) fn log_of(&self, job: &JobId, imported: bool) -> PathBuf {
        if imported { self.imported_logs().join(format!("{job}.jsonl")) } else { self.log(job) }
    }

    pub(crate) fn imported_logs(&self) -> PathBuf {
        self.0.join("imported")
    }

    /// Holds a folder for each agent that has run in a container.
    pub(crate) fn docker_sessions(&self) -> PathBuf {
        self.0.join("docker-sessions")
    }

    /// Holds a folder for each agent, with one for each of its running jobs.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.0.join("run")
    }
}
