//! Looks at files that an agent may control.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

const MAX_TEXT_BYTES: u64 = 4 << 20;

/// The start of a regular file. A pipe in its place cannot block the caller.
pub(crate) fn text_of(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|facts| facts.is_file() && facts.len() > 0)?;
    let file = File::from(
        rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?,
    );
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// What changes when a file is changed or replaced.
pub(crate) type Identity = [i128; 5];

/// Links are followed.
pub(crate) fn identity(path: &Path) -> Option<Identity> {
    let file = path.metadata().ok()?;
    Some([
        file.dev().into(),
        file.ino().into(),
        file.len().into(),
        file.ctime().into(),
        file.ctime_nsec().into(),
    ])
}

/// A relative path without its `.` parts. `None` if it could lead out of its folder.
pub(crate) fn within(path: &Path) -> Option<PathBuf> {
    let plain: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    plain.components().all(|part| matches!(part, Component::Normal(_))).then_some(plain)
}
