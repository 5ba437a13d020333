//! Tries a change to the fleet, and asks before it is made.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use drover_actors::{Refusal, StateDir};
use drover_config::{Environment, Loaded};

use crate::search::running_job;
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
pub(super) async fn confirm(question: &str, flag: &str, json: bool) -> Result<()> {
    if json || !terminal::is_interactive() {
        bail!(
            "nothing was changed, as drover asks only when its input and output are a terminal; {flag} goes ahead"
        );
    }
    write!(io::stderr(), "{question}? [y/N] ")?;
    let answer =
        tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed");
    Ok(())
}

/// Fails while a job could be using the agent's folder.
pub(super) fn check_idle(agent: &str, state: &StateDir) -> Result<()> {
    match running_job(state, Some(agent))? {
        Some(id) => bail!("{agent} is running {id}; wait for that to end, or run `drover cancel {id}`"),
        None => Ok(()),
    }
}
