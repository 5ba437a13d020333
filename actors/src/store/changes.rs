//! The files of checkouts: mirrors, clones and caches, and what is kept of each job's change.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::state_dir::StateDir;
use crate::job::{Job, JobId};
use crate::refusal::{Refusal, RefusalCode};
use crate::support::text::digest;

/// What is kept of a job's change. Each file appears whole or not at all.
pub(crate) struct ChangeFiles {
    /// The patch, redacted.
    pub diff: PathBuf,
    /// The commits.
    pub bundle: PathBuf,
    /// Exists once the change has passed its check, and holds all that is needed to publish it.
    pub checked: PathBuf,
}

impl ChangeFiles {
    pub fn all(&self) -> [&Path; 3] {
        [&self.diff, &self.bundle, &self.checked]
    }
}

impl StateDir {
    /// Opens the patch of a job. `None` if the job has changed nothing.
    pub fn diff(&self, job: &Job) -> Result<Option<File>, Refusal> {
        let missing = |why: &str| RefusalCode::NoDiff.because(format!("{} has no diff: {why}", job.id));
        match &job.changes {
            Some(changes) if changes.is_empty() => Ok(None),
            Some(_) => File::open(self.change_files(&job.id).diff)
                .map(Some)
                .map_err(|error| missing(&error.to_string())),
            None if job.status.is_final() => {
                Err(missing("it had no `checkout`, or ended before its work was saved"))
            }
            None => Err(missing("it has not handed over its work yet")),
        }
    }

    pub(crate) fn change_files(&self, job: &JobId) -> ChangeFiles {
        let file = |kind| self.changes().join(format!("{job}.{kind}"));
        ChangeFiles { diff: file("diff"), bundle: file("bundle"), checked: file("json") }
    }

    pub(super) fn changes(&self) -> PathBuf {
        self.path().join("changes")
    }

    pub(crate) fn mirror(&self, repo: &str) -> PathBuf {
        self.path().join("mirrors").join(format!("{:.16}.git", digest(repo)))
    }

    /// The part of a mirror that clones borrow, and that a container's user can read.
    pub(crate) fn create_mirror_objects(&self, repo: &str) -> io::Result<PathBuf> {
        let objects = self.mirror(repo).join("objects");
        if !objects.exists() {
            fs::create_dir_all(&objects)?;
            fs::set_permissions(&objects, Permissions::from_mode(0o755))?;
        }
        Ok(objects)
    }

    /// Holds the archives of an agent's `checkout.cache`.
    pub(crate) fn checkout_cache(&self, agent: &str) -> PathBuf {
        self.path().join("cache/checkouts").join(agent)
    }

    /// Holds what lasts no longer than its job: clones on the host, quarantines and drafts.
    pub(crate) fn create_checkouts(&self) -> io::Result<PathBuf> {
        fs::create_dir_all(self.checkouts()).map(|()| self.checkouts())
    }

    /// Removes what the jobs of an earlier owner left. A clone that a person has open is locked.
    pub(crate) fn sweep_checkouts(&self) {
        let entries =
            fs::read_dir(self.checkouts()).into_iter().flatten().flatten().map(|entry| entry.path());
        let left: Vec<_> = entries.filter(|path| !is_locked(path)).collect();
        if !left.is_empty() {
            left.into_iter().for_each(|path| self.move_to_trash(path));
            self.empty_trash();
        }
    }

    /// A file that is removed unless it is given to [`keep`].
    pub(crate) fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in("draft-", self.create_checkouts()?)
    }

    fn checkouts(&self) -> PathBuf {
        self.path().join("checkouts")
    }
}

pub(crate) fn is_locked(folder: &Path) -> bool {
    folder.is_dir() && File::open(folder).is_ok_and(|folder| folder.try_lock().is_err())
}

/// Moves a draft to `path`, where it is on disk by the time that this returns.
pub(crate) async fn keep(draft: NamedTempFile, path: PathBuf) -> io::Result<()> {
    let store = move || {
        let folder = path.with_file_name("");
        fs::create_dir_all(&folder)?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    tokio::task::spawn_blocking(store).await?
}
