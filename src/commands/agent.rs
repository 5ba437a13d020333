//! `drover agent`

use anyhow::{Result, bail};
use drover_config::{Agent, Fleet};
use serde_json::json;

use crate::location::Location;
use crate::output::{self, BOLD, Cell, Table, excerpt, styled};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the fleet's agents
    List,
    /// Show how one agent is set up
    Info {
        /// The agent's qualified name
        name: String,
    },
    #[command(hide = true, alias = "remove")]
    Add {
        #[arg(allow_hyphen_values = true)]
        rest: Vec<String>,
    },
}

pub fn run(command: Command, location: &Location, json: bool) -> Result<()> {
    match command {
        Command::List if json => output::json(&json!({"agents": location.load()?.fleet.to_json()["agents"]})),
        Command::List => list(&location.load()?.fleet),
        Command::Info { name } => {
            let (fleet, agent) = location.agent(&name)?;
            match fleet.agents.get_index_of(&agent.name) {
                Some(index) if json => output::json(&json!({"agent": fleet.to_json()["agents"][index]})),
                _ => info(&fleet, &agent),
            }
        }
        Command::Add { .. } => bail!(
            "drover does not install or remove agents; `drover init agent` makes one, and `agents:` in the fleet file lists them"
        ),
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

fn info(fleet: &Fleet, agent: &Agent) -> Result<()> {
    let claude = &agent.claude;
    let mut facts = Table::default();
    let shown = |text: &String| excerpt(&fleet.secrets.redact(text), 200);
    facts.field("about", agent.description.as_ref().map(shown));
    facts.field("file", Some(agent.file.display()));
    match &agent.checkout {
        Some(checkout) => facts.field("checkout", Some(&checkout.repo)),
        None => facts.field("workspace", Some(agent.working_directory.display())),
    }
    facts.field("verify", agent.verify.as_ref().map(|verify| &verify.command));
    let publish = agent.publish.as_ref().map(|publish| publish.opens_pull_request());
    facts.field("publish", publish.map(|opens_one| if opens_one { "pull_request" } else { "branch" }));
    facts.field("runtime", Some(agent.runtime));
    facts.field("model", claude.model.as_ref());
    facts.field("permissions", Some(claude.permission_mode));
    facts.field("allowed", joined(&claude.allowed_tools));
    facts.field("denied", joined(&claude.denied_tools));
    facts.field("MCP servers", joined(claude.mcp_servers.keys()));
    let sandbox = agent.sandbox().map(|docker| match &docker.egress {
        Some(hosts) => {
            format!("docker, {}, reaches {}", docker.memory, joined(hosts).unwrap_or("only the model".into()))
        }
        None => format!("docker, {}, network {}", docker.memory, docker.network),
    });
    facts.field("sandbox", Some(sandbox.unwrap_or("none: it runs on the host".into())));
    let budgets = [(agent.budget.per_job_usd, "job"), (agent.budget.per_day_usd, "day")];
    facts.field(
        "budget",
        joined(
            budgets
                .iter()
                .filter_map(|(limit, unit)| Some(format!("{} a {unit}", output::dollars((*limit)?)))),
        ),
    );
    facts.field("prompt", agent.default_prompt.as_ref().map(shown));
    facts.field("output", agent.output_schema.as_ref().map(|schema| shown(&schema.json().to_string())));
    let retry = agent.retry.as_ref();
    facts.field(
        "retry",
        retry.map(|retry| format!("{} attempts, at first {} apart", retry.attempts, retry.delay)),
    );
    for (name, schedule) in &agent.schedules {
        let then: String = schedule.then.iter().map(|stage| format!(", then {}", stage.agent)).collect();
        facts.field("schedule", Some(format_args!("{name}: {}{then}", schedule.timing)));
    }
    output::line(styled(BOLD, &agent.name))?;
    facts.print()
}

fn joined(items: impl IntoIterator<Item: ToString>) -> Option<String> {
    Some(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
}
