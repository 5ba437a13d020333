//! Writes a fleet's own files, for `init` and `agent`.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use drover_config::{User, add_agent};

/// `init` and `agent add` put an agent's file at `AGENTS/NAME/AGENT_FILE`.
pub(super) const AGENTS: &str = "agents";
pub(super) const AGENT_FILE: &str = "agent.yaml";

/// The folder beside an agent's file that it works in.
pub(super) const WORKSPACE: &str = "workspace";

/// Writes a file by renaming a draft, so that a full disk cannot leave half a fleet file.
pub(super) fn write(file: &Path, content: &str) -> Result<()> {
    let write = || {
        let real = file.canonicalize().or_else(|_| std::path::absolute(file))?;
        let folder = real.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut draft =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        draft.write_all(content.as_bytes())?;
        if let Ok(before) = real.metadata() {
            fs::set_permissions(&draft, before.permissions())?;
            let _ = chown(&draft, Some(before.uid()), Some(before.gid()));
        }
        draft.persist(real).map(drop).map_err(|failed| failed.error)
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
