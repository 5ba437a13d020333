//! Small tar archives, which is how the engine takes files.

use std::io;
use std::path::Path;

use drover_config::User;

/// Packs `entries`. Each is a file with that content, or else a folder.
pub(super) fn tar<'a>(
    entries: impl IntoIterator<Item = (&'a Path, Option<&'a str>)>,
    owner: User,
) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let mut header = tar::Header::new_gnu();
        let (kind, mode) = if content.is_some() {
            (tar::EntryType::Regular, 0o644)
        } else {
            (tar::EntryType::Directory, 0o755)
        };
        let content = content.unwrap_or_default().as_bytes();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(owner.uid.into());
        header.set_gid(owner.gid.into());
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)?;
    }
    archive.into_inner()
}
