//! Writes the file of a backup.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use drover_worker::{Folder, Kind};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use super::{LAYOUT, MANIFEST, Manifest};
use crate::store::{StateDir, StoredJob};

/// The most files that are taken from one folder of sessions.
const MAX_SESSION_FILES: usize = 1_000_000;
const MAX_PATH_BYTES: usize = 400;

pub(super) struct Archive {
    tar: tar::Builder<GzEncoder<BufWriter<File>>>,
    left_out: Vec<String>,
}

impl Archive {
    pub fn create(path: &Path, created_at: Timestamp) -> io::Result<Self> {
        // Sessions are not redacted.
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        let tar = tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::fast()));
        let mut archive = Self { tar, left_out: Vec::new() };
        let manifest = serde_json::to_vec(&Manifest { layout: LAYOUT, created_at })?;
        archive.append(MANIFEST.as_ref(), manifest.len() as u64, created_at.as_second(), &*manifest)?;
        Ok(archive)
    }

    /// Adds each job's log and change. Returns how many logs are missing.
    pub fn add_jobs(&mut self, state: &StateDir, jobs: &[StoredJob]) -> io::Result<usize> {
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
    /// that cannot be read does not keep the others out. Returns the sessions whose transcripts it has found.
    pub fn add_sessions(
        &mut self,
        parent: &Path,
        name: &Path,
        wanted: &dyn Fn(&Path) -> bool,
    ) -> io::Result<HashSet<OsString>> {
        let mut sessions = HashSet::new();
        let Some(subfolders) = self.readable(name, fs::read_dir(parent)) else { return Ok(sessions) };
        for subfolder in
            subfolders.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            let name = name.join(subfolder.file_name());
            let listed = Folder::open(&subfolder.path())
                .and_then(|folder| Ok((folder.list(wanted, MAX_SESSION_FILES)?, folder)));
            let Some((entries, folder)) = self.readable(&name, listed) else { continue };
            for entry in entries.iter().filter(|entry| matches!(entry.kind, Kind::File(_))) {
                self.add_if_readable(&name.join(&entry.path), open_session_file(&folder, &entry.path))?;
                sessions
                    .extend(entry.path.to_str().and_then(|path| path.strip_suffix(".jsonl")).map(Into::into));
            }
        }
        Ok(sessions)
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
    pub fn add(&mut self, name: &Path, file: File) -> io::Result<()> {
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
    pub fn finish(self) -> io::Result<(u64, Vec<String>)> {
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
