//! Restores a backup. It is unpacked and checked in a folder of its own, and the state directory changes only after that.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use drover_config::Environment;
use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::unpack::unpack;
use super::{HOST_SESSIONS, Manifest};
use crate::fleet::abandon_work;
use crate::job::JobId;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{StateDir, Store};
use crate::support::clock::now;

/// What becomes of the work that was unfinished when a backup was made.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unfinished {
    /// It is given up, since the original may have done it since.
    Cancel,
    /// It goes on at the next start, as after a crash.
    Keep,
}

/// A backup that has been restored.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Restored {
    pub created_at: Timestamp,
    pub jobs: usize,
    pub cancelled: Vec<JobId>,
    /// The folder that holds the history which was there before.
    pub replaced: Option<PathBuf>,
    /// The files of host sessions that were there with other content, and are left as they are.
    pub differing: Vec<PathBuf>,
}

impl StateDir {
    /// Restores the backup at `path`. A history that is there already is moved aside if `replace` allows it. The caller
    /// must hold the directory's lock. Blocks.
    pub async fn restore(
        &self,
        path: &Path,
        unfinished: Unfinished,
        replace: bool,
        environment: &Environment,
    ) -> Result<Restored, Refusal> {
        let failed = |error: io::Error| {
            RefusalCode::Error.because(format!("cannot restore {}: {error}", path.display()))
        };
        let file = File::open(path).map_err(failed)?;
        let has_history = self.history_parts().iter().any(|part| holds_anything(part));
        if has_history && !replace {
            return Err(RefusalCode::Error.because(format!(
                "{} has a history already; --force moves that aside, and --state names another folder",
                self.path().display()
            )));
        }
        // A restore that was killed may have left it.
        let _ = fs::remove_dir_all(self.restoring());
        let staged = Self::at(&self.restoring()).map_err(failed)?;
        let stage = async {
            let Manifest { created_at, .. } = unpack(file, &staged).map_err(failed)?;
            let (jobs, cancelled) = settle(&staged, unfinished, created_at).await?;
            let differing = restore_host_sessions(&staged, environment).map_err(failed)?;
            Ok::<_, Refusal>(Restored { created_at, jobs, cancelled, replaced: None, differing })
        };
        let restored = stage.await.inspect_err(|_| drop(fs::remove_dir_all(staged.path())))?;
        let aside =
            || self.path().join(format!("replaced-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        let replaced = has_history.then(aside);
        self.take_history_of(&staged, replaced.as_deref()).map_err(failed)?;
        Ok(Restored { replaced, ..restored })
    }

    /// Until the database is in place, the folder that `staged` is in keeps other commands from starting a new history.
    fn take_history_of(&self, staged: &Self, aside: Option<&Path>) -> io::Result<()> {
        if let Some(aside) = aside {
            fs::create_dir(aside)?;
            move_parts(self.history_parts().iter(), aside)?;
        }
        move_parts(staged.history_parts().iter().rev(), self.path())?;
        File::open(self.path())?.sync_all()?;
        fs::remove_dir_all(staged.path())
    }
}

fn holds_anything(path: &Path) -> bool {
    path.is_file() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some())
}

/// Checks the database, and deals with its unfinished work. Returns the count of its jobs, and those that it cancels.
async fn settle(
    staged: &StateDir,
    unfinished: Unfinished,
    made_at: Timestamp,
) -> Result<(usize, Vec<JobId>), Refusal> {
    let store = Store::open(staged, true)?;
    let mut cancelled = Vec::new();
    if unfinished == Unfinished::Cancel {
        let why =
            format!("restored from a backup of {made_at:.0}, after which the original fleet may have run it");
        cancelled = abandon_work(&store, why).await?;
        store.transact(|tables| tables.skip_runs_until(now())).await?;
    }
    let jobs = store.transact(|tables| tables.stored_jobs()).await?.len();
    store.checkpoint().await;
    Ok((jobs, cancelled))
}

fn move_parts<'a>(parts: impl Iterator<Item = &'a PathBuf>, folder: &Path) -> io::Result<()> {
    let mut present = parts.filter(|part| part.exists()).filter_map(|part| Some((part, part.file_name()?)));
    present.try_for_each(|(part, name)| fs::rename(part, folder.join(name)))
}

/// Returns the files that differ from the backup's.
fn restore_host_sessions(staged: &StateDir, environment: &Environment) -> io::Result<Vec<PathBuf>> {
    let (sessions, mut differing) = (staged.path().join(HOST_SESSIONS), Vec::new());
    if sessions.exists() {
        let folder = environment.claude_folder().ok_or(io::Error::other("HOME is not set"))?;
        merge(&sessions, &folder.join("projects"), &mut differing)?;
    }
    Ok(differing)
}

/// Copies the files that `to` lacks, or has only the start of. No turn of a session is lost either way.
fn merge(from: &Path, to: &Path, differing: &mut Vec<PathBuf>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        let present = target.metadata().ok().map(|file| file.len());
        if entry.file_type()?.is_dir() {
            merge(&source, &target, differing)?;
        } else if present.is_some() && !one_begins_the_other(&source, &target)? {
            differing.push(target);
        } else if present < Some(entry.metadata()?.len()) {
            let mut draft = NamedTempFile::new_in(to)?;
            io::copy(&mut File::open(source)?, &mut draft)?;
            draft.persist(target)?;
        }
    }
    Ok(())
}

fn one_begins_the_other(one: &Path, other: &Path) -> io::Result<bool> {
    let bytes = |path| File::open(path).map(|file| BufReader::new(file).bytes());
    for (one, other) in bytes(one)?.zip(bytes(other)?) {
        if one? != other? {
            return Ok(false);
        }
    }
    Ok(true)
}
