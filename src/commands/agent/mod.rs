//! `drover agent`

mod add;
mod folder;
mod info;
mod remove;
mod source;
mod target;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use drover_config::Fleet;
use serde_json::json;

use self::info::{Facts, joined};
use crate::location::Location;
use crate::output::{self, Cell, Table, excerpt};
use crate::signals::{INTERRUPTED, Signals};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the fleet's agents
    List,
    /// Show how one agent is set up
    Info {
        /// The agent's qualified name
        name: String,
    },
    /// Copy an agent from a repository or a folder, once you have seen what it may do
    Add(add::Args),
    /// Take an agent out of the fleet, and delete its folder
    Remove(remove::Args),
}

pub async fn run(command: Command, location: &Location, json: bool) -> Result<ExitCode> {
    match command {
        Command::List if json => output::json(&json!({"agents": location.load()?.fleet.to_json()["agents"]})),
        Command::List => list(&location.load()?.fleet),
        Command::Info { name } => {
            let (fleet, agent) = location.agent(&name)?;
            match json {
                true => output::json(&json!({"agent": info::resolved(&fleet, &agent)})),
                false => Facts::of(&fleet, &agent).print(&agent.name),
            }
        }
        Command::Add(args) => {
            // Dropping it removes its draft.
            let mut signals = Signals::listen()?;
            tokio::select! {
                added = add::run(args, location, json) => added,
                _ = signals.next() => return Ok(INTERRUPTED.into()),
            }
        }
        Command::Remove(args) => remove::run(args, location, json).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

fn list(fleet: &Fleet) -> Result<()> {
    if fleet.agents.is_empty() {
        return output::line("No agents. `drover init agent` makes one.");
    }
    let mut table = Table::with_header(&["AGENT", "RUNTIME", "SANDBOX", "SCHEDULES", "DESCRIPTION"]);
    for agent in fleet.agents.values() {
        table.row([
            Cell::new(&agent.name),
            Cell::new(agent.runtime),
            Cell::new(if agent.docker.enabled { "docker" } else { "host" }),
            Cell::or_dash(joined(agent.schedules.keys())),
            Cell::or_dash(agent.description.as_ref().map(|text| excerpt(&fleet.secrets.redact(text), 60))),
        ]);
    }
    table.print()
}
