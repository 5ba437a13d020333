//! `drover agent remove`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use drover_actors::JobStatus;
use drover_config::{Agent, Fleet, parse_yaml, remove_agent};
use serde_json::{Value, json};

use super::folder::{holds_repository, reason_to_keep, unedited_files, workspaces};
use super::trial;
use crate::commands::fleet_files::{self, AGENT_FILE};
use crate::control::{self, Client, Request};
use crate::location::{Location, jobs_that_are};
use crate::output::{self, plain};
use crate::{terminal, user};

#[derive(clap::Args)]
pub struct Args {
    /// The agent's name
    name: String,

    /// Do not ask
    #[arg(short, long, short_alias = 'y', alias = "yes")]
    force: bool,

    /// Delete only its agent.yaml, and the files that came with it and are unedited
    #[arg(long)]
    keep_workspace: bool,
}

pub async fn run(Args { name, force, keep_workspace }: Args, location: &Location, json: bool) -> Result<()> {
    let ((fleet, agent), state) = (location.agent(&name)?, location.state()?);
    ensure!(
        agent.fleet_path.is_empty(),
        "{name} is in a sub-fleet; take its entry out of `agents:` in that fleet's file"
    );
    user::refuse_root_in(&fleet.file)?;
    without(&fleet, &agent)?;
    trial::check_idle(&name, &state)?;
    let folder = agent.file.parent().unwrap_or(&agent.file);
    let workspaces = workspaces(&agent);
    let kept = if !agent.file.ends_with(AGENT_FILE) {
        Some("the agent has no folder of its own".into())
    } else if keep_workspace && workspaces.contains(&PathBuf::new()) {
        Some("that folder is the agent's workspace".into())
    } else if !keep_workspace && holds_repository(folder) {
        Some("it holds a git repository".into())
    } else {
        reason_to_keep(folder, &name, &fleet, &state)
    };
    let shown = plain(&folder.to_string_lossy());
    if !force {
        let question = match (&kept, keep_workspace) {
            (Some(_), _) => format!("Take {name} out of the fleet"),
            (None, true) => {
                format!("Take {name} out of the fleet, and delete the files in {shown} that came with it")
            }
            (None, false) => format!("Take {name} out of the fleet, and delete {shown} with its workspace"),
        };
        terminal::confirm(&question, "--force", json).await?;
        trial::check_idle(&name, &state)?;
    }

    let supervisor = Client::connect_to_fleet(location).await?.filter(Client::is_supervisor);
    // Made again, since the question may have been open for a long time.
    fleet_files::write(&fleet.file, &without(&fleet, &agent)?)?;
    let clear_up = async {
        match supervisor {
            Some(mut supervisor) => drop(supervisor.request::<Value>(Request::Reload).await?),
            // Otherwise a later agent of this name would run them.
            None => {
                for job in jobs_that_are(JobStatus::Pending, &state, Some(&name))? {
                    control::request_change::<Value>(location, Request::Cancel { job, force: false }).await?;
                }
            }
        }
        if kept.is_none() {
            trial::check_idle(&name, &state)?;
            if keep_workspace { delete_installed(folder, &workspaces) } else { fs::remove_dir_all(folder) }?;
        }
        anyhow::Ok(())
    };
    clear_up
        .await
        .with_context(|| format!("{name} is out of the fleet file, but its files in {shown} are left"))?;

    if json {
        return output::json(
            &json!({"success": true, "name": name, "deleted": kept.is_none().then_some(folder)}),
        );
    }
    let files = match (kept, keep_workspace) {
        (Some(why), _) => format!("Nothing in {shown} was deleted, as {why}."),
        (None, true) => format!(
            "Deleted its {AGENT_FILE} and the unedited files that came with it; all others in {shown} stay."
        ),
        (None, false) => format!("Deleted {shown}."),
    };
    output::line(format_args!("Removed {name}. Its history stays. {files}"))
}

/// The fleet file without the agent's entry. Several entries can name one file, so each of those is tried.
fn without(fleet: &Fleet, agent: &Agent) -> Result<String> {
    let text = fs::read_to_string(&fleet.file).unwrap_or_default();
    let written: Value = parse_yaml(&text).unwrap_or_default();
    let real = agent.file.canonicalize()?;
    let names_it = |entry: &Value| {
        let path = entry["path"].as_str().map(|path| fleet.file.with_file_name("").join(path));
        let renames_it = entry["overrides"]["name"].as_str().is_some_and(|name| name != agent.local_name);
        !renames_it && path.is_some_and(|path| path.canonicalize().is_ok_and(|path| path == real))
    };
    let entries = written["agents"].as_array().into_iter().flatten().enumerate();
    for edited in
        entries.filter(|(_, entry)| names_it(entry)).filter_map(|(index, _)| remove_agent(&text, index))
    {
        let rest = trial::load_with(&fleet.file, &edited)
            .with_context(|| format!("{} was not removed, as the fleet would no longer load", agent.name))?;
        if !rest.fleet.agents.contains_key(&agent.name) {
            return Ok(edited);
        }
    }
    bail!(
        "cannot edit {} safely; take the entry of {} out of `agents:` yourself",
        fleet.file.display(),
        agent.name
    )
}

/// Deletes the agent's file and the unedited ones that came with it, and the folders that this leaves empty.
fn delete_installed(folder: &Path, workspaces: &[PathBuf]) -> std::io::Result<()> {
    fs::remove_file(folder.join(AGENT_FILE))?;
    for file in unedited_files(folder, workspaces) {
        fs::remove_file(folder.join(&file))?;
        let mut above = file.ancestors().skip(1).take_while(|path| !path.as_os_str().is_empty());
        let _ = above.try_for_each(|path| fs::remove_dir(folder.join(path)));
    }
    Ok(())
}
