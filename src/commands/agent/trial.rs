//! Tries a change to the fleet, and asks before it is made.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use dialoguer::Confirm;
use drover_actors::{History, JobQuery, JobStatus, Refusal, StateDir};
use drover_config::{Environment, Loaded};

use crate::terminal;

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

/// Fails unless the user agrees. `flag` is how to do so where nobody can be asked.
pub(super) fn confirm(question: &str, flag: &str, json: bool) -> Result<()> {
    if json || !terminal::is_interactive() {
        bail!("nothing was changed, as there is no terminal to ask on; {flag} goes ahead");
    }
    ensure!(Confirm::new().with_prompt(question).default(false).interact()?, "nothing was changed");
    Ok(())
}

/// Fails while a job could be using the agent's folder.
pub(super) fn check_idle(agent: &str, state: &StateDir) -> Result<()> {
    let mut query = JobQuery::default();
    (query.agent, query.status) = (Some(agent.into()), Some(JobStatus::Running));
    match History::open(state)?.find(&query, 1)?.ids.first() {
        Some(id) => bail!("{agent} is running {id}; wait for that to end, or run `drover cancel {id}`"),
        None => Ok(()),
    }
}
