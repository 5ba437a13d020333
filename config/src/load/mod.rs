//! Loads a fleet: its `.env`, its tree of files, and the secrets in both.

mod layer;
mod secrets;
mod stages;
mod variables;
mod walk;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use crate::environment::Environment;
use crate::problem::{Position, Problems, Report, diagnostic};
use crate::spec::{Agent, Fleet, FleetSettings, Timing, WorkSource};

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

/// Refuses a label that drover sets itself, and that would start work.
fn check_labels<'a>(agents: impl Iterator<Item = &'a Arc<Agent>> + Clone, report: &Report) {
    let sources = agents.filter_map(|agent| Some((agent, agent.work_source.as_deref()?)));
    let key =
        |source: &WorkSource, label: &str| [&source.api_url, &source.repo, label].map(str::to_lowercase);
    let set_by: HashMap<_, _> = sources
        .clone()
        .map(|(agent, source)| (key(source, &source.labels.in_progress), &agent.name))
        .collect();
    for (agent, source) in sources {
        if let Some(other) =
            set_by.get(&key(source, &source.labels.ready)).filter(|other| ***other != agent.name)
        {
            let message =
                format!("the label `{}` would start work whenever {other} sets it", source.labels.ready);
            report.error(
                Position::file(&agent.file, None),
                diagnostic(message, "choose another `labels.ready`"),
            );
        }
    }
}

fn check_cluster<'a>(
    settings: &FleetSettings,
    agents: impl Iterator<Item = &'a Arc<Agent>>,
    report: &Report,
) {
    for agent in agents.filter(|agent| agent.docker.is_on_cluster() && settings.cluster.is_none()) {
        let help = "add `cluster` with `manager` and `advertise` to the root fleet file, or write `placement: local`";
        let message = "`docker.placement` is `cluster`, but the fleet has no valid `cluster`";
        report.error(Position::file(&agent.file, None), diagnostic(message, help));
    }
}

fn check_listeners<'a>(
    FleetSettings { web, webhooks, .. }: &FleetSettings,
    agents: impl Iterator<Item = &'a Arc<Agent>>,
    file: &Path,
    report: &Report,
) {
    if webhooks.enabled && web.port != 0 && (&web.host, web.port) == (&webhooks.host, webhooks.port) {
        let message = format!("the dashboard and the webhooks both have the port {}", web.port);
        report.warn(Position::file(file, None), diagnostic(message, "change `web.port` or `webhooks.port`"));
    }
    if webhooks.enabled {
        return;
    }
    for agent in agents {
        for (name, _) in agent
            .schedules
            .iter()
            .filter(|(_, schedule)| schedule.enabled && schedule.timing == Timing::Webhook)
        {
            let message = format!("nothing listens for the webhook schedule `{name}`");
            report.warn(
                Position::file(&agent.file, None),
                diagnostic(message, "set `webhooks.enabled` and `webhooks.secret_env` in the fleet file"),
            );
        }
    }
}
