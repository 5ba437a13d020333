//! Reads the file of a backup.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Component;

use flate2::bufread::GzDecoder;

use super::{LAYOUT, MANIFEST, Manifest};
use crate::store::StateDir;

/// Unpacks a backup into an empty state directory, and checks that it is whole.
pub(super) fn unpack(file: File, staged: &StateDir) -> io::Result<Manifest> {
    let mut archive = tar::Archive::new(GzDecoder::new(BufReader::new(file)));
    let mut entries = archive.entries()?;
    let first =
        entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest: Manifest =
        first.and_then(|entry| serde_json::from_reader(entry.take(4096)).ok()).ok_or(io::Error::other(
            "it is not a file that `drover backup` has written, or it has been unpacked or changed since",
        ))?;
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
