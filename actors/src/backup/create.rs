//! Makes a backup.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use drover_config::Environment;
use jiff::Timestamp;
use serde::Serialize;
use tempfile::TempDir;

use super::HOST_SESSIONS;
use super::archive::Archive;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{History, StateDir, is_locked};
use crate::support::clock::now;

const DRAFTS: &str = "drover-unfinished-";

/// A backup that has been written.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Backup {
    pub path: PathBuf,
    pub bytes: u64,
    pub jobs: usize,
    /// How many sessions it has the transcript of.
    pub sessions: usize,
    /// How many others there are, whose transcript was not found.
    pub missing_sessions: usize,
    /// How many jobs had lost their log already.
    pub missing_logs: usize,
    /// What is there, and could not be copied.
    pub left_out: Vec<String>,
}

impl StateDir {
    /// Writes a backup to `path`, or to a new file in it if it is a folder. `environment` says where the sessions of
    /// host jobs are. Blocks.
    pub fn back_up(
        &self,
        path: &Path,
        overwrite: bool,
        environment: &Environment,
    ) -> Result<Backup, Refusal> {
        let refuse = |why: String| RefusalCode::Error.because(why);
        if !self.database().exists() {
            return Err(refuse(format!("{} holds no history to back up", self.path().display())));
        }
        let created_at = now();
        let path = destination(path, created_at).map_err(|error| refuse(error.to_string()))?;
        let failed =
            |error: io::Error| refuse(format!("cannot write the backup {}: {error}", path.display()));
        if let Some(why) = self.objection(&path, overwrite) {
            return Err(refuse(format!("{} {why}", path.display())));
        }
        let (drafts, _in_use) = drafts_beside(&path).map_err(failed)?;
        let (snapshot, draft) =
            (StateDir::at(drafts.path()).map_err(failed)?, drafts.path().join("drover.tar.gz"));

        let _no_pruning = self.lock_against_pruning();
        History::open(self)?.copy_to(&snapshot)?;
        let history = History::open(&snapshot)?;
        let (jobs, sessions) = (history.read(|tables| tables.stored_jobs())?, history.sessions(None, true)?);
        let ids: HashSet<OsString> =
            sessions.iter().map(|session| session.session_id.to_string().into()).collect();

        let write = || {
            let mut archive = Archive::create(&draft, created_at)?;
            archive.add(&snapshot.relative(&snapshot.database()), File::open(snapshot.database())?)?;
            let missing_logs = archive.add_jobs(self, &jobs)?;
            let in_containers = self.docker_sessions();
            let mut found =
                archive.add_sessions(&in_containers, &self.relative(&in_containers), &|_| true)?;
            if let Some(folder) = environment.claude_folder().filter(|_| !ids.is_empty()) {
                let is_ours = |path: &Path| {
                    path.iter()
                        .next()
                        .and_then(|top| Path::new(top).file_stem())
                        .is_some_and(|id| ids.contains(id))
                };
                found.extend(archive.add_sessions(
                    &folder.join("projects"),
                    HOST_SESSIONS.as_ref(),
                    &is_ours,
                )?);
            }
            let copied = found.intersection(&ids).count();
            let (bytes, left_out) = archive.finish()?;
            fs::rename(&draft, &path)?;
            File::open(path.with_file_name(""))?.sync_all()?;
            Ok(Backup {
                path: path.clone(),
                bytes,
                jobs: jobs.len(),
                sessions: copied,
                missing_sessions: ids.len() - copied,
                missing_logs,
                left_out,
            })
        };
        write().map_err(failed)
    }

    /// Why a backup must not be written to `path`.
    fn objection(&self, path: &Path, overwrite: bool) -> Option<&'static str> {
        let folder = path.ancestors().skip(1).find_map(|folder| folder.canonicalize().ok());
        match path.symlink_metadata() {
            _ if folder.is_some_and(|folder| folder.starts_with(self.path())) => {
                Some("is in the state directory; keep a backup elsewhere")
            }
            Ok(found) if !found.is_file() => Some("is not a regular file; name a file or a folder"),
            Ok(_) if !overwrite => Some("exists; --force replaces it"),
            _ => None,
        }
    }
}

fn destination(path: &Path, time: Timestamp) -> io::Result<PathBuf> {
    let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let name = format!("drover-{}.tar.gz", time.strftime("%Y%m%dT%H%M%SZ"));
    path::absolute(if is_folder { path.join(name) } else { path.to_owned() })
}

/// A private folder on the same file system, so that the backup appears whole or not at all. It is locked while it is in
/// use, and those that killed backups have left are removed.
fn drafts_beside(path: &Path) -> io::Result<(TempDir, File)> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    let neighbours = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for left in neighbours.filter(|path| is_draft(path) && !is_locked(path)) {
        let _ = fs::remove_dir_all(left);
    }
    let drafts = tempfile::Builder::new()
        .prefix(DRAFTS)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(folder)?;
    let lock = File::open(drafts.path())?;
    // Some network file systems have no locks.
    let _ = lock.lock();
    Ok((drafts, lock))
}

/// Whether it has the name of a folder of drafts, and nothing but drafts in it. An empty one may be about to be locked.
fn is_draft(folder: &Path) -> bool {
    let starts = |path: &Path, start: &str| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let files = || fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    starts(folder, DRAFTS) && files().next().is_some() && files().all(|file| starts(&file, "drover."))
}
