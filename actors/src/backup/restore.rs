//! Restores a backup. It is unpacked and checked in a folder of its own, and the state directory changes only after that.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use drover_config::Environment;
use flate2::bufread::GzDecoder;
use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::{HOST_SESSIONS, LAYOUT, MANIFEST, Manifest};
use crate::fleet::abandon_work;
use crate::job::JobId;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{StateDir, Store};
use crate::support::clock::now;

const STAGING: &str = "restoring";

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
        let has_history = self.history_parts().iter().any(|part| holds_anything(part));
        if has_history && !replace {
            return Err(RefusalCode::Error.because(format!(
                "{} has a history already; --force moves that aside, and --state names another folder",
                self.path().display()
            )));
        }
        // One that was killed may have left it.
        let _ = fs::remove_dir_all(self.path().join(STAGING));
        let folder =
            tempfile::Builder::new().prefix(STAGING).rand_bytes(0).tempdir_in(self.path()).map_err(failed)?;
        let staged = Self::at(folder.path()).map_err(failed)?;
        let Manifest { created_at, .. } = unpack(path, &staged).map_err(failed)?;
        let (jobs, cancelled) = settle(&staged, unfinished, created_at).await?;

        let replaced =
            has_history.then(|| self.path().join(format!("replaced-{}", now().strftime("%Y%m%dT%H%M%SZ"))));
        let install = || {
            let sessions = staged.path().join(HOST_SESSIONS);
            if sessions.exists() {
                let folder = environment.claude_folder().ok_or(io::Error::other("HOME is not set"))?;
                copy_missing(&sessions, &folder.join("projects"))?;
            }
            if let Some(aside) = &replaced {
                fs::create_dir(aside)?;
                move_parts(self.history_parts().iter(), aside)?;
            }
            // The database comes last, so that there is never one without its files.
            move_parts(staged.history_parts().iter().rev(), self.path())?;
            File::open(self.path())?.sync_all()
        };
        install().map_err(failed)?;
        Ok(Restored { created_at, jobs, cancelled, replaced })
    }
}

fn holds_anything(path: &Path) -> bool {
    path.is_file() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some())
}

fn unpack(path: &Path, staged: &StateDir) -> io::Result<Manifest> {
    let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(File::open(path)?)));
    let mut entries = archive.entries()?;
    let first =
        entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest: Manifest = first
        .and_then(|entry| serde_json::from_reader(entry.take(4096)).ok())
        .ok_or(io::Error::other("it is not a file that `drover backup` has written"))?;
    if manifest.layout > LAYOUT {
        return Err(io::Error::other("it was written by a newer drover; upgrade"));
    }
    for entry in entries {
        unpack_file(entry.map_err(damaged)?, staged)?;
    }
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
    if !staged.database().exists() {
        return Err(io::Error::other("it holds no database"));
    }
    // One call, where a sync of each file would take minutes.
    rustix::fs::sync();
    Ok(manifest)
}

fn unpack_file(mut entry: tar::Entry<impl Read>, staged: &StateDir) -> io::Result<()> {
    let name = entry.path().map_err(damaged)?.into_owned();
    if !entry.header().entry_type().is_file()
        || !name.components().all(|part| matches!(part, Component::Normal(_)))
    {
        return Err(io::Error::other(format!("it holds {name:?}, which `drover backup` does not write")));
    }
    let path = staged.path().join(name);
    fs::create_dir_all(path.with_file_name(""))?;
    let mut file = File::create(&path)?;
    io::copy(&mut entry, &mut file).map_err(damaged)?;
    if !path.starts_with(staged.docker_sessions()) {
        return file.set_permissions(Permissions::from_mode(0o600));
    }
    // A container's user may be another one. The state directory keeps everyone else out.
    file.set_permissions(Permissions::from_mode(0o666))?;
    let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != staged.docker_sessions());
    folders.try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o777)))
}

/// Explains an error that comes from the archive's content, and not from the system.
fn damaged(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(_) => error,
        None => io::Error::other(format!("it is damaged or cut short ({error})")),
    }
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

/// Copies the files that `to` lacks. One that it has may have grown since the backup.
fn copy_missing(from: &Path, to: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_missing(&entry.path(), &target)?;
        } else if target.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            let mut draft = NamedTempFile::new_in(to)?;
            io::copy(&mut File::open(entry.path())?, &mut draft)?;
            draft.persist(target)?;
        }
    }
    Ok(())
}
