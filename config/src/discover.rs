//! Finds the root fleet file.

use std::path::{self, Path, PathBuf};

const FILE_NAMES: [&str; 2] = ["herdctl.yaml", "herdctl.yml"];

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotFound {
    #[error("{} does not exist; check the path given to --config or in DROVER_CONFIG", .0.display())]
    Path(PathBuf),
    #[error("no herdctl.yaml in {} or a folder above it; name the fleet file with --config, or make one with `drover init`", .0.display())]
    InFolders(PathBuf),
}

/// Finds the fleet file from `start`, which is that file or the folder where an upward search begins.
///
/// The result's folder is canonical, so that every way to name a fleet leads to one state directory.
pub fn discover(start: &Path) -> Result<PathBuf, NotFound> {
    let missing = || NotFound::Path(start.to_owned());
    let start = path::absolute(start).map_err(|_| missing())?;
    if start.is_file() {
        let folder = start.parent().and_then(|folder| folder.canonicalize().ok());
        return folder.zip(start.file_name()).map(|(folder, name)| folder.join(name)).ok_or_else(missing);
    }
    let start = start.canonicalize().map_err(|_| missing())?;
    let found = start
        .ancestors()
        .flat_map(|folder| FILE_NAMES.map(|name| folder.join(name)))
        .find(|file| file.is_file());
    found.ok_or(NotFound::InFolders(start))
}
