//! `drover config`

use anyhow::Result;
use drover_config::{FileKind, Loaded, json_schema};
use serde_json::json;

use crate::location::Location;
use crate::output::{self, SUCCESS, count, plain, styled};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every mistake in the fleet's files
    Validate {
        /// Accepted as in herdctl; every error comes with its fix
        #[arg(long)]
        fix: bool,
    },
    /// Print the config as drover understands it, with secrets masked
    Show,
    /// Print the JSON Schema of the files, for editors
    Schema {
        /// Only for this kind of file
        #[arg(value_parser = ["fleet", "agent"])]
        kind: Option<String>,
    },
}

pub fn run(command: Command, location: &Location, json: bool) -> Result<()> {
    if let Command::Schema { kind } = &command {
        let kind =
            kind.as_deref().map(|kind| if kind == "fleet" { FileKind::Fleet } else { FileKind::Agent });
        return output::line(format_args!("{:#}", json_schema(kind)));
    }
    let Loaded { fleet, mut warnings, .. } = location.load()?;
    if matches!(command, Command::Validate { .. }) {
        for more in [fleet.container_gaps(), fleet.shared_folders()] {
            warnings.listed.extend(more.listed);
            warnings.unlisted += more.unlisted;
        }
    }
    if json && matches!(command, Command::Validate { .. }) {
        let agents: Vec<_> = fleet.agents.keys().collect();
        return output::json(&json!({"valid": true, "agents": agents, "warnings": warnings.listed}));
    }
    output::problems(&warnings);
    match command {
        Command::Show if json => output::json(&fleet.to_json()),
        Command::Show => output::line(plain(fleet.to_yaml().trim_end())),
        _ => {
            let schedules = count(fleet.agents.values().map(|agent| agent.schedules.len()).sum(), "schedule");
            let file = plain(&fleet.file.to_string_lossy());
            let agents = count(fleet.agents.len(), "agent");
            output::line(format_args!("{} {file} is valid: {agents}, {schedules}", styled(SUCCESS, "✓")))
        }
    }
}
