//! A file of the host's that a container may be able to run as its `claude`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::support::files;
use crate::support::text::digest;

pub(in crate::launcher) struct HostFile {
    pub path: PathBuf,
    /// Changes with its content.
    pub id: String,
    pub is_script: bool,
}

impl HostFile {
    /// `None` unless it is a Linux binary or a script.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let (mut start, real) = ([0; 4], path.canonicalize().ok().filter(|real| real.is_file())?);
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).ok()?;
        let id = format!("claude-{:.16}", digest(format!("{real:?} {:?}", files::identity(path))));
        let is_script = start.starts_with(b"#!");
        (is_script || start == *b"\x7fELF").then(|| Self { path: path.into(), id, is_script })
    }
}
