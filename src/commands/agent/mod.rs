//! `drover agent`

mod add;
mod folder;
mod info;
mod remove;
mod source;
mod trial;

use anyhow::Result;
use drover_config::Fleet;
use serde_json::json;

use self::info::{Facts, joined};
use crate::location::Location;
use crate::output::{self, Cell, Table, excerpt};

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

pub async fn run(command: Command, location: &Location, json: bool) -> Result<()> {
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
        Command::Add(args) => add::run(args, location, json).await,
        Command::Remove(args) => remove::run(args, location, json).await,
    }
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
