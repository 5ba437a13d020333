//! Makes a backup.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use drover_config::Environment;
use drover_worker::{Folder, Kind};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::Serialize;
use tempfile::TempDir;

use super::{HOST_SESSIONS, LAYOUT, MANIFEST, Manifest};
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{History, StateDir, StoredJob};
use crate::support::clock::now;

/// The most files that are taken from one folder of sessions.
const MAX_SESSION_FILES: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 400;

/// A backup that has been written.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Backup {
    pub path: PathBuf,
    pub bytes: u64,
    pub jobs: usize,
    pub sessions: usize,
    /// How many jobs had lost their log already.
    pub missing_logs: usize,
    /// What is there, and could not be copied.
    pub left_out: Vec<String>,
}

struct Archive {
    tar: tar::Builder<GzEncoder<BufWriter<File>>>,
    left_out: Vec<String>,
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
        if path.symlink_metadata().is_ok_and(|found| !overwrite || !found.is_file()) {
            let advice = if path.is_file() { "--force replaces it" } else { "name a file" };
            return Err(refuse(format!("{} exists; {advice}", path.display())));
        }
        let drafts = drafts_beside(&path).map_err(failed)?;
        let (snapshot, draft) = (StateDir::at(drafts.path()).map_err(failed)?, drafts.path().join("archive"));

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
            archive.add_sessions(
                &self.docker_sessions(),
                &self.relative(&self.docker_sessions()),
                &|_| true,
            )?;
            if let Some(folder) = environment.claude_folder().filter(|_| !ids.is_empty()) {
                let is_ours = |path: &Path| {
                    path.iter()
                        .next()
                        .and_then(|top| Path::new(top).file_stem())
                        .is_some_and(|id| ids.contains(id))
                };
                archive.add_sessions(&folder.join("projects"), HOST_SESSIONS.as_ref(), &is_ours)?;
            }
            let (bytes, left_out) = archive.finish()?;
            fs::rename(&draft, &path)?;
            File::open(path.with_file_name(""))?.sync_all()?;
            Ok(Backup {
                path: path.clone(),
                bytes,
                jobs: jobs.len(),
                sessions: sessions.len(),
                missing_logs,
                left_out,
            })
        };
        write().map_err(failed)
    }
}

fn destination(path: &Path, time: Timestamp) -> io::Result<PathBuf> {
    let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let name = format!("drover-{}.tar.gz", time.strftime("%Y%m%dT%H%M%SZ"));
    path::absolute(if is_folder { path.join(name) } else { path.to_owned() })
}

/// A private folder on the same file system, so that the backup appears whole or not at all.
fn drafts_beside(path: &Path) -> io::Result<TempDir> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder)?;
    tempfile::Builder::new()
        .prefix("drover-unfinished-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(folder)
}

impl Archive {
    fn create(path: &Path, created_at: Timestamp) -> io::Result<Self> {
        // Sessions are not redacted.
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        let tar = tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::fast()));
        let mut archive = Self { tar, left_out: Vec::new() };
        let manifest = serde_json::to_vec(&Manifest { layout: LAYOUT, created_at })?;
        archive.append(MANIFEST.as_ref(), manifest.len() as u64, created_at.as_second(), &*manifest)?;
        Ok(archive)
    }

    /// Adds each job's log and change. Returns how many logs are missing.
    fn add_jobs(&mut self, state: &StateDir, jobs: &[StoredJob]) -> io::Result<usize> {
        let mut missing_logs = 0;
        for StoredJob { id, imported, was_launched } in jobs {
            let (log, change) = (state.log_of(id, *imported), state.change_files(id));
            missing_logs += usize::from(*was_launched && !log.exists());
            // The record of a checked change is written last, so what it needs is there if it is.
            for path in change.all().into_iter().rev().chain([log.as_path()]) {
                self.add_if_readable(&state.relative(path), File::open(path))?;
            }
        }
        Ok(missing_logs)
    }

    /// Adds the `wanted` files in each subfolder of `parent`. Agents write these, so no link is followed, and a folder
    /// that cannot be read does not keep the others out.
    fn add_sessions(&mut self, parent: &Path, name: &Path, wanted: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let Some(subfolders) = self.readable(name, fs::read_dir(parent)) else { return Ok(()) };
        for subfolder in
            subfolders.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            let name = name.join(subfolder.file_name());
            let listed = Folder::open(&subfolder.path())
                .and_then(|folder| Ok((folder.list(wanted, MAX_SESSION_FILES)?, folder)));
            let Some((entries, folder)) = self.readable(&name, listed) else { continue };
            for entry in entries.iter().filter(|entry| matches!(entry.kind, Kind::File(_))) {
                self.add_if_readable(&name.join(&entry.path), open_session_file(&folder, &entry.path))?;
            }
        }
        Ok(())
    }

    fn add_if_readable(&mut self, name: &Path, opened: io::Result<File>) -> io::Result<()> {
        self.readable(name, opened).map_or(Ok(()), |file| self.add(name, file))
    }

    /// Notes what cannot be opened, unless it is not there.
    fn readable<T>(&mut self, name: &Path, opened: io::Result<T>) -> Option<T> {
        if let Some(error) = opened.as_ref().err().filter(|error| error.kind() != ErrorKind::NotFound) {
            self.left_out.push(format!("{:.200}: {error}", name.to_string_lossy()));
        }
        opened.ok()
    }

    /// Adds the file at the length that it has now, even if it grows or shrinks while it is read.
    fn add(&mut self, name: &Path, file: File) -> io::Result<()> {
        let facts = file.metadata()?;
        self.append(name, facts.len(), facts.mtime(), file.chain(io::repeat(0)).take(facts.len()))
    }

    fn append(&mut self, name: &Path, length: u64, modified: i64, content: impl Read) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(length);
        header.set_mode(0o600);
        header.set_mtime(modified.try_into().unwrap_or(0));
        header.set_uid(0);
        header.set_gid(0);
        self.tar.append_data(&mut header, name, content)
    }

    /// Returns its size and what was left out, once it is on disk.
    fn finish(self) -> io::Result<(u64, Vec<String>)> {
        let file = self.tar.into_inner()?.finish()?.into_inner()?;
        file.sync_all()?;
        Ok((file.metadata()?.len(), self.left_out))
    }
}

/// Opens a file, unless it would hold up the backup or stop a restore. `claude` writes none such.
fn open_session_file(folder: &Folder, path: &Path) -> io::Result<File> {
    if path.to_str().is_none_or(|path| path.len() > MAX_PATH_BYTES) {
        return Err(io::Error::other("its path is too long, or not UTF-8"));
    }
    let file = folder.read(path)?;
    let facts = file.metadata()?;
    // A hole of a terabyte takes no room, and hours to read.
    let is_sparse = facts.len() > (16 << 20) + 100 * 512 * facts.blocks();
    if is_sparse { Err(io::Error::other("it is a sparse file")) } else { Ok(file) }
}
