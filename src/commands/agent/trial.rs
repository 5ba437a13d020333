//! Checks that a change to the fleet can be made.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use drover_actors::{JobStatus, Refusal, StateDir};
use drover_config::{Environment, Loaded};

use crate::location::jobs_that_are;

/// Loads the fleet as it would be if its file held `text`.
pub(super) fn load_with(fleet_file: &Path, text: &str) -> Result<Loaded> {
    let folder = fleet_file.with_file_name("");
    let mut draft = tempfile::Builder::new()
        .prefix(".drover-trial-")
        .tempfile_in(&folder)
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    draft.write_all(text.as_bytes())?;
    let mut loaded = drover_config::load(draft.path(), &Environment::of_process()).map_err(Refusal::from)?;
    loaded.fleet.file = fleet_file.into();
    Ok(loaded)
}

/// Fails while a job could be using the agent's folder.
pub(super) fn check_idle(agent: &str, state: &StateDir) -> Result<()> {
    match jobs_that_are(JobStatus::Running, state, Some(agent))?.first() {
        Some(id) => bail!("{agent} is running {id}; wait for that to end, or run `drover cancel {id}`"),
        None => Ok(()),
    }
}
