//! One end of a copy, and what it knows that the other end has.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::root::{Entry, Kind, Root, at};

const CHUNK_BYTES: u64 = 60 << 10;

/// How much of a log's end is compared, to tell that it has only grown.
const TAIL_BYTES: u64 = 256;

pub struct Folder {
    root: Root,
    /// The files that the other end has.
    shared: HashMap<PathBuf, Version>,
}

#[derive(PartialEq)]
struct Version {
    inode: u64,
    changed: (i64, i64),
    length: u64,
    tail: Vec<u8>,
}

/// A change to what has this path in the folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub(super) path: OsString,
    pub(super) edit: Edit,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Edit {
    Folder,
    Link(OsString),
    Write {
        offset: u64,
        bytes: Bytes,
    },
    /// The file is whole. Only now is it cut, so a copy that is broken off loses nothing.
    End {
        length: u64,
        is_executable: bool,
    },
    Remove,
}

impl Change {
    /// How much it writes.
    pub fn bytes(&self) -> u64 {
        if let Edit::Write { bytes, .. } = &self.edit { bytes.len() as u64 } else { 0 }
    }

    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub fn is_link(&self) -> bool {
        matches!(self.edit, Edit::Link(_))
    }
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { root: Root::open(path)?, shared: HashMap::new() })
    }

    /// What is `wanted`, each folder before its content. Fails if that is more than `limit` entries.
    pub fn list(&self, wanted: &dyn Fn(&Path) -> bool, limit: usize) -> io::Result<Vec<Entry>> {
        self.root.list(wanted, limit)
    }

    /// Opens a regular file in it.
    pub fn read(&self, path: &Path) -> io::Result<File> {
        self.root.read(path).map_err(at(path))
    }

    /// The changes that give the other end this entry. A file is read as they are taken.
    pub fn changes(&mut self, entry: Entry) -> io::Result<impl Iterator<Item = io::Result<Change>> + use<>> {
        let Entry { path, kind } = entry;
        let (content, last) = match kind {
            Kind::Folder => (None, Some(Edit::Folder)),
            Kind::Link(target) => (None, Some(Edit::Link(target))),
            Kind::File(_) => self.unshared(&path).map_err(at(&path))?.unzip(),
        };
        let edits = content.into_iter().flatten().chain(last.map(Ok));
        Ok(edits.map(move |edit| Ok(Change { edit: edit.map_err(at(&path))?, path: path.clone().into() })))
    }

    /// The changes that remove the files which the other end has, and which are not among `entries`.
    pub fn removals(&mut self, entries: &[Entry]) -> Vec<Change> {
        let files = entries.iter().filter(|entry| matches!(entry.kind, Kind::File(_)));
        let present: std::collections::HashSet<_> = files.map(|entry| &entry.path).collect();
        let gone = self.shared.extract_if(|path, _| !present.contains(path));
        gone.map(|(path, _)| Change { path: path.into(), edit: Edit::Remove }).collect()
    }

    pub fn apply(&mut self, Change { path, edit }: Change) -> io::Result<()> {
        let path = PathBuf::from(path);
        self.edit(&path, edit).map_err(at(&path))
    }

    fn edit(&mut self, path: &Path, edit: Edit) -> io::Result<()> {
        // A hole would make a huge file out of a few bytes.
        let reaching = |position| {
            let file = self.root.write(path)?;
            if position <= file.metadata()?.len() {
                Ok(file)
            } else {
                Err(io::Error::other("a part of it is missing"))
            }
        };
        match edit {
            Edit::Folder => self.root.make_folder(path),
            Edit::Link(target) => self.root.make_link(path, &target),
            Edit::Write { offset, bytes } => reaching(offset)?.write_all_at(&bytes, offset),
            Edit::End { length, is_executable } => {
                let file = reaching(length)?;
                file.set_len(length)?;
                if is_executable {
                    file.set_permissions(Permissions::from_mode(0o755))?;
                }
                self.shared.insert(path.into(), Version::of(&file)?);
                Ok(())
            }
            Edit::Remove => self.root.remove_file(path),
        }
    }

    /// The content that the other end lacks, and the edit that ends it.
    fn unshared(
        &mut self,
        path: &Path,
    ) -> io::Result<Option<(impl Iterator<Item = io::Result<Edit>> + use<>, Edit)>> {
        let file = self.root.read(path)?;
        let (version, old) = (Version::of(&file)?, self.shared.get(path));
        if old == Some(&version) {
            return Ok(None);
        }
        let has_only_grown = |old: &&Version| {
            path.extension().is_some_and(|kind| kind == "jsonl")
                && old.inode == version.inode
                && tail(&file, old.length).is_ok_and(|tail| tail == old.tail)
        };
        let (start, length) = (old.filter(has_only_grown).map_or(0, |old| old.length), version.length);
        let end = Edit::End { length, is_executable: file.metadata()?.mode() & 0o100 != 0 };
        self.shared.insert(path.into(), version);
        let writes = (start..length).step_by(CHUNK_BYTES as usize).map(move |offset| {
            read(&file, offset, CHUNK_BYTES.min(length - offset))
                .map(|bytes| Edit::Write { offset, bytes: bytes.into() })
        });
        Ok(Some((writes, end)))
    }

    /// Has the file sent whole the next time, after its changes could not all be taken.
    pub fn forget(&mut self, path: &Path) {
        self.shared.remove(path);
    }
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        let facts = file.metadata()?;
        let (inode, changed, length) = (facts.ino(), (facts.ctime(), facts.ctime_nsec()), facts.len());
        Ok(Self { inode, changed, length, tail: tail(file, length)? })
    }
}

/// The last bytes before `end`.
fn tail(file: &File, end: u64) -> io::Result<Vec<u8>> {
    read(file, end.saturating_sub(TAIL_BYTES), end.min(TAIL_BYTES))
}

fn read(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}
