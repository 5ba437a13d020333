//! Lists a cluster's nodes, with their room and the fleet's jobs.

use std::collections::HashMap;

use bollard::errors::Error;
use bollard::models::{Node, NodeSpecAvailabilityEnum, NodeSpecRoleEnum, NodeState, Task, TaskState};
use bollard::query_parameters::{ListNodesOptions, ListServicesOptions, ListTasksOptions};
use drover_config::{Cluster, Fleet};
use serde::Serialize;

use super::manager::{self, Manager};
use crate::launcher::container::labels::{AGENT_LABEL, FLEET_LABEL, JOB_LABEL};
use crate::store::StateDir;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeSummary {
    id: String,
    pub name: String,
    /// `ready`, `paused`, `drained` or `down`.
    pub state: &'static str,
    pub manager: bool,
    architecture: String,
    engine_version: String,
    pub cpus: f64,
    pub memory_bytes: u64,
    /// What no service has reserved, whoever has made it. None is free on a node that takes no jobs.
    pub free_memory_bytes: u64,
    labels: std::collections::BTreeMap<String, String>,
    pub jobs: Vec<NodeJob>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeJob {
    job_id: String,
    pub agent: String,
}

/// The nodes of the fleet's cluster, by name. There are none if it has no cluster.
pub async fn nodes(fleet: &Fleet, state: &StateDir) -> Result<Vec<NodeSummary>, String> {
    let Some(cluster) = &fleet.settings.cluster else { return Ok(Vec::new()) };
    list(cluster, state).await.map_err(|error| manager::failure(cluster, &error).message)
}

async fn list(cluster: &Cluster, state: &StateDir) -> Result<Vec<NodeSummary>, Error> {
    let manager = Manager::connect(cluster).await?;
    let filter = |name: &str, value: String| Some(HashMap::from([(name.to_owned(), vec![value])]));
    let ours = ListServicesOptions {
        filters: filter("label", format!("{FLEET_LABEL}={}", state.id())),
        ..Default::default()
    };
    let (nodes, services, tasks) = tokio::try_join!(
        manager.ask(|api| api.list_nodes(None::<ListNodesOptions>)),
        manager.ask(|api| api.list_services(Some(ours))),
        manager.ask(|api| api
            .list_tasks(Some(ListTasksOptions { filters: filter("desired-state", "running".into()) }))),
    )?;
    let job = |service: bollard::models::Service| {
        let mut labels = service.spec?.labels?;
        Some((service.id?, NodeJob { job_id: labels.remove(JOB_LABEL)?, agent: labels.remove(AGENT_LABEL)? }))
    };
    let jobs: HashMap<_, _> = services.into_iter().filter_map(job).collect();
    let mut nodes: Vec<_> = nodes.into_iter().map(|node| summary(node, &tasks, &jobs)).collect();
    nodes.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(nodes)
}

fn summary(node: Node, tasks: &[Task], jobs: &HashMap<String, NodeJob>) -> NodeSummary {
    let (spec, description) = (node.spec.unwrap_or_default(), node.description.unwrap_or_default());
    let state = match (node.status.and_then(|status| status.state), spec.availability) {
        (Some(NodeState::READY), Some(NodeSpecAvailabilityEnum::DRAIN)) => "drained",
        (Some(NodeState::READY), Some(NodeSpecAvailabilityEnum::PAUSE)) => "paused",
        (Some(NodeState::READY), _) => "ready",
        _ => "down",
    };
    let is_live =
        |task: &&Task| task.status.as_ref().and_then(|status| status.state) <= Some(TaskState::RUNNING);
    let tasks = tasks.iter().filter(|task| task.node_id == node.id).filter(is_live);
    let reserved = |task: &Task| task.spec.as_ref()?.resources.as_ref()?.reservations.as_ref()?.memory_bytes;
    let mut jobs: Vec<_> =
        tasks.clone().filter_map(|task| jobs.get(task.service_id.as_ref()?).cloned()).collect();
    // A job's helper has its label too.
    jobs.sort_by(|one, other| one.job_id.cmp(&other.job_id));
    jobs.dedup_by(|one, other| one.job_id == other.job_id);
    let resources = description.resources.unwrap_or_default();
    let memory_bytes = resources.memory_bytes.unwrap_or(0).unsigned_abs();
    let free = memory_bytes.saturating_sub(tasks.filter_map(reserved).map(i64::unsigned_abs).sum());
    NodeSummary {
        name: description.hostname.unwrap_or_default(),
        state,
        manager: spec.role == Some(NodeSpecRoleEnum::MANAGER),
        architecture: description.platform.and_then(|platform| platform.architecture).unwrap_or_default(),
        engine_version: description.engine.and_then(|engine| engine.engine_version).unwrap_or_default(),
        cpus: resources.nano_cpus.unwrap_or(0) as f64 / 1e9,
        memory_bytes,
        free_memory_bytes: if state == "ready" { free } else { 0 },
        labels: spec.labels.into_iter().flatten().collect(),
        jobs,
        id: node.id.unwrap_or_default(),
    }
}
