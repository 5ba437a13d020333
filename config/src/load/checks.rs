//! The checks that need the whole fleet.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::problem::{Position, Report, diagnostic};
use crate::spec::{Agent, FleetSettings, Timing, WorkSource};

/// Refuses a label that drover sets itself, and that would start work.
pub(super) fn check_labels<'a>(agents: impl Iterator<Item = &'a Arc<Agent>> + Clone, report: &Report) {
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

pub(super) fn check_cluster<'a>(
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

pub(super) fn check_listeners<'a>(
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
