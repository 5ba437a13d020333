//! Writes a fleet's own files, for `init` and `agent`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use drover_config::{User, add_agent};

/// The folder beside an agent's file that it works in.
pub(super) const WORKSPACE: &str = "workspace";

/// Writes a file by renaming a draft, so that a full disk cannot leave half a fleet file.
pub(super) fn write(file: &Path, content: &str) -> Result<()> {
    let write = || {
        let real = file.canonicalize().or_else(|_| std::path::absolute(file))?;
        let draft = real.with_added_extension("new");
        fs::create_dir_all(real.with_file_name(""))?;
        fs::write(&draft, content)?;
        if let Ok(before) = real.metadata() {
            fs::set_permissions(&draft, before.permissions())?;
            let _ = chown(&draft, Some(before.uid()), Some(before.gid()));
        }
        fs::rename(draft, real)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// The text of the fleet file, with `entry` among its agents.
pub(super) fn with_agent(fleet_file: &Path, entry: &str) -> Result<String> {
    fs::read_to_string(fleet_file).ok().and_then(|fleet| add_agent(&fleet, entry)).with_context(|| {
        let file = fleet_file.display();
        format!("cannot add to {file} safely; save it as UTF-8, with a plain list under `agents:`, and run this again")
    })
}

/// Gives a new workspace of root's to the user that a container then runs as.
pub(super) fn give_to_container(workspace: &Path) -> Result<()> {
    if workspace.metadata()?.uid() == 0 {
        chown(workspace, Some(User::UNPRIVILEGED.uid), Some(User::UNPRIVILEGED.gid))?;
    }
    Ok(())
}
