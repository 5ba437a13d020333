//! A folder that an agent may be changing. Everything goes by descriptors and follows no link, so nothing outside it
//! is read or written.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, mkdirat, openat, readlinkat, statat, symlinkat, unlinkat,
};
use rustix::io::Errno;

const MAX_DEPTH: usize = 64;

/// A pipe in the place of a file must not block.
const SAFELY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub(super) struct Root(File);

/// Something in a folder. Sockets, pipes and devices are left out.
#[derive(Debug)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Folder,
    Link(OsString),
    /// With its length.
    File(u64),
}

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// What is `wanted`, each folder before its content. Fails if that is more than `limit` entries.
    pub fn list(&self, wanted: &dyn Fn(&Path) -> bool, limit: usize) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        list_in(&self.0.try_clone()?.into(), Path::new(""), wanted, limit, &mut entries).map(|()| entries)
    }

    pub fn read(&self, path: &Path) -> io::Result<File> {
        let (folder, name) = self.parent(path, false)?;
        regular(openat(folder, name, OFlags::RDONLY | SAFELY, Mode::empty())?)
    }

    /// Opens a file for writing. It is made if it is missing, with its folders.
    pub fn write(&self, path: &Path) -> io::Result<File> {
        let (folder, name) = self.parent(path, true)?;
        let file = regular(openat(
            folder,
            name,
            OFlags::RDWR | OFlags::CREATE | SAFELY,
            Mode::from_raw_mode(0o644),
        )?)?;
        self.give_to_owner(&file);
        Ok(file)
    }

    pub fn make_folder(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.parent(path, true)?;
        self.enter(&folder, name, true).map(drop)
    }

    pub fn make_link(&self, path: &Path, target: &OsStr) -> io::Result<()> {
        let (folder, name) = self.parent(path, true)?;
        Ok(symlinkat(target, folder, name)?)
    }

    /// Removes a file, and the folders that this leaves empty.
    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        let remove = |path, kind| {
            self.parent(path, false).and_then(|(folder, name)| Ok(unlinkat(folder, name, kind)?))
        };
        match remove(path, AtFlags::empty()) {
            Ok(()) => {
                drop(path.ancestors().skip(1).try_for_each(|folder| remove(folder, AtFlags::REMOVEDIR)))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The folder that holds `path`, and the name in it.
    fn parent<'a>(&self, path: &'a Path, makes_it: bool) -> io::Result<(File, &'a OsStr)> {
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        let parts =
            path.parent().zip(path.file_name()).filter(|_| is_inside && path.iter().count() <= MAX_DEPTH);
        let (folders, name) =
            parts.ok_or_else(|| io::Error::other("it is outside the folder, or too deep in it"))?;
        Ok((
            folders.iter().try_fold(self.0.try_clone()?, |outer, name| self.enter(&outer, name, makes_it))?,
            name,
        ))
    }

    fn enter(&self, outer: &File, name: &OsStr, makes_it: bool) -> io::Result<File> {
        let made =
            if makes_it { mkdirat(outer, name, Mode::from_raw_mode(0o755)) } else { Err(Errno::EXIST) };
        if let Some(error) = made.err().filter(|error| *error != Errno::EXIST) {
            return Err(error.into());
        }
        let folder = openat(outer, name, OFlags::DIRECTORY | SAFELY, Mode::empty())?.into();
        made.iter().for_each(|()| self.give_to_owner(&folder));
        Ok(folder)
    }

    /// Only root can do this, and only root needs to.
    fn give_to_owner(&self, made: &File) {
        let _ = self.0.metadata().and_then(|owner| fchown(made, Some(owner.uid()), Some(owner.gid())));
    }
}

fn list_in(
    folder: &OwnedFd,
    prefix: &Path,
    wanted: &dyn Fn(&Path) -> bool,
    limit: usize,
    entries: &mut Vec<Entry>,
) -> io::Result<()> {
    let mut names = Vec::new();
    for found in Dir::read_from(folder)? {
        let name = OsStr::from_bytes(found?.file_name().to_bytes()).to_owned();
        if name != "." && name != ".." && wanted(&prefix.join(&name)) {
            names.push(name);
        }
        if entries.len() + names.len() > limit {
            return Err(io::Error::other(format!("it has more than {limit} files")));
        }
    }
    names.sort_unstable();
    for name in names {
        let path = prefix.join(&name);
        if path.iter().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is more than {MAX_DEPTH} folders deep")));
        }
        let look = || {
            let facts = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            Ok(match FileType::from_raw_mode(facts.st_mode) {
                FileType::RegularFile => Some((Kind::File(facts.st_size.unsigned_abs()), None)),
                FileType::Symlink => {
                    Some((Kind::Link(OsString::from_vec(readlinkat(folder, &name, [])?.into_bytes())), None))
                }
                FileType::Directory => Some((
                    Kind::Folder,
                    Some(openat(folder, &name, OFlags::DIRECTORY | SAFELY, Mode::empty())?),
                )),
                _ => None,
            })
        };
        match look() {
            Ok(Some((kind, inner))) => {
                entries.push(Entry { path: path.clone(), kind });
                inner.iter().try_for_each(|inner| list_in(inner, &path, wanted, limit, entries))?;
            }
            Ok(None) | Err(Errno::NOENT) => {}
            Err(error) => return Err(at(&path)(error.into())),
        }
    }
    Ok(())
}

fn regular(opened: OwnedFd) -> io::Result<File> {
    let file = File::from(opened);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Adds the path to an error.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{:.200}: {error}", path.to_string_lossy()))
}
