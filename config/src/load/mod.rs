//! Loads a fleet: its `.env`, its tree of files, and the secrets in both.

mod checks;
mod layer;
mod secrets;
mod stages;
mod variables;
mod walk;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use self::checks::{check_cluster, check_labels, check_listeners};
use crate::environment::Environment;
use crate::problem::{Problems, Report};
use crate::spec::{Agent, Fleet};

pub(crate) use walk::record_fleet_schema;

#[non_exhaustive]
pub struct Loaded {
    pub fleet: Fleet,
    pub warnings: Problems,
}

/// Loads the fleet whose root is `file`, as [`discover`](crate::discover) names it.
pub fn load(file: &Path, process_environment: &Environment) -> Result<Loaded, Problems> {
    let report = Report::default();
    let (environment, overridden_variables) =
        variables::load(process_environment, &file.with_file_name(".env"), &report);
    let walk::WalkResult { settings, agents, files } = walk::from_root(file, &environment, &report);

    if let Some(settings) = &settings {
        check_listeners(settings, agents.values(), file, &report);
        check_cluster(settings, agents.values(), &report);
    }

    check_labels(agents.values(), &report);

    let of_agents = agents.values().flat_map(|agent| agent.secret_variables());
    let of_fleet = settings
        .iter()
        .flat_map(|settings| settings.web.secret_variables().chain(settings.webhooks.secret_variables()));
    let mut private_variables: BTreeSet<_> = of_agents.chain(of_fleet).cloned().collect();
    private_variables.extend(with_private_token(agents.values(), &environment));
    let rules = settings.as_ref().map(|settings| settings.redact.clone()).unwrap_or_default();
    let mut collector = secrets::Collector::new(&rules);
    collector.add_variables(&environment, &private_variables);
    for agent in agents.values() {
        collector.add_agent(agent);
    }
    let secrets = collector.finish(file, &report);

    let problems = report.finish(&secrets);
    match settings {
        Some(settings) if problems.errors().next().is_none() => {
            let file = file.to_owned();
            let fleet = Fleet {
                file,
                settings,
                agents,
                files,
                environment,
                overridden_variables,
                private_variables,
                secrets,
            };
            Ok(Loaded { fleet, warnings: problems })
        }
        _ => Err(problems),
    }
}

impl Environment {
    /// These variables, with those of the `.env` beside `fleet_file`. The fleet need not be valid.
    pub fn with_dotenv(&self, fleet_file: &Path) -> Self {
        variables::load(self, &fleet_file.with_file_name(".env"), &Report::default()).0
    }
}

/// The variables that hold a forge's or a bot's token under any name, as GH_TOKEN often does.
fn with_private_token<'a>(
    agents: impl Iterator<Item = &'a Arc<Agent>>,
    environment: &'a Environment,
) -> Vec<String> {
    let tokens: BTreeSet<_> =
        agents.flat_map(|agent| agent.private_tokens(environment)).map(|(_, token)| token).collect();
    let variables = environment.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    variables.filter(|(_, value)| tokens.contains(value.trim())).map(|(name, _)| name.to_owned()).collect()
}
