//! Lists and removes a fleet's containers. They are found by label, so another fleet's are never touched.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ContainerSummaryStateEnum;
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use drover_config::{Environment, Fleet};
use futures_util::StreamExt;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use super::engine::{Engine, describe, is_not_found};
use crate::job::{Job, JobStatus};
use crate::launcher::container::ContainerOwner;
use crate::launcher::container::labels::{AGENT_LABEL, CREATED_LABEL, FLEET_LABEL, SHELL_LABEL};
use crate::policy::containers::{Disposal, disposal};
use crate::store::{History, StateDir};
use crate::support::display_as_serialized;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ContainerSummary {
    pub id: String,
    pub agent: String,
    pub state: ContainerState,
    pub image: String,
    pub created_at: Option<Timestamp>,
    /// The last job that ran in it.
    pub job: Option<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContainerState {
    Busy,
    Idle,
    Shell,
    Stopped,
}

display_as_serialized!(ContainerState);

/// An agent's containers that are stopped and out of service.
pub(crate) struct KeptContainers {
    api: Docker,
    created: Vec<(String, Option<Timestamp>)>,
}

/// The fleet's containers, newest first.
pub async fn containers(
    environment: &Environment,
    state: &StateDir,
) -> Result<Vec<ContainerSummary>, String> {
    if !state.docker_sessions().exists() {
        return Ok(Vec::new());
    }
    let Engine { api, .. } = Engine::connect(environment).await.map_err(|failure| failure.message)?;
    let mut found = list(&api, state, None).await.map_err(|error| error.to_string())?;
    let history = History::open(state).map_err(|error| error.to_string())?;
    for container in &mut found {
        container.job =
            history.read(|tables| tables.last_job_in(&container.id)).map_err(|error| error.to_string())?;
        let done = container.job.as_ref().is_some_and(|job| job.status != JobStatus::Running);
        if container.state == ContainerState::Busy && done {
            container.state = ContainerState::Idle;
        }
    }
    Ok(found)
}

/// Removes whatever an earlier owner of the state directory left and did not mean to keep.
pub(crate) async fn reconcile(fleet: &Fleet, state: &StateDir) -> Result<(), String> {
    let stays = |container: &ContainerSummary| {
        let reason = container.job.as_ref().and_then(|job| job.exit_reason);
        let kept = fleet
            .agents
            .get(container.agent.as_str())
            .zip(reason)
            .is_some_and(|(agent, reason)| disposal(agent.docker.keep, reason) == Disposal::Keep);
        container.state == ContainerState::Shell || container.state == ContainerState::Stopped && kept
    };
    let mut leftovers = containers(&fleet.environment, state).await?;
    leftovers.retain(|container| !stays(container));
    if !leftovers.is_empty() {
        let Engine { api, .. } =
            Engine::connect(&fleet.environment).await.map_err(|failure| failure.message)?;
        join_all(leftovers.iter().map(|container| remove(&api, &container.id))).await;
    }
    Ok(())
}

/// Removes a container with its anonymous volumes. If the engine is away, that is done once it is back.
pub(super) async fn remove(api: &Docker, id: &str) {
    // The engine refuses while the container is in the middle of starting, stopping or being removed.
    let Err(error) = keep_removing(api, id, 10, Duration::from_millis(200)).await else { return };
    tracing::warn!("cannot remove container {id:.12} for now: {}", describe(error));
    let (api, id) = (api.clone(), id.to_owned());
    tokio::spawn(async move { keep_removing(&api, &id, 1800, Duration::from_secs(2)).await });
}

async fn keep_removing(api: &Docker, id: &str, mut attempts: u32, pause: Duration) -> Result<(), Error> {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    loop {
        attempts -= 1;
        match api.remove_container(id, Some(options.clone())).await {
            Err(error) if is_not_found(&error) => return Ok(()),
            // A job waits for the first round, and must not wait out one timeout after another.
            Err(error) if attempts == 0 || matches!(error, Error::RequestTimeoutError) => return Err(error),
            Err(_) => tokio::time::sleep(pause).await,
            Ok(()) => return Ok(()),
        }
    }
}

pub(super) async fn state(api: &Docker, id: &str) -> Result<bollard::models::ContainerState, Error> {
    Ok(api.inspect_container(id, None).await?.state.unwrap_or_default())
}

/// Whether it is neither stopped nor paused.
pub(super) async fn is_running(api: &Docker, id: &str) -> bool {
    state(api, id).await.is_ok_and(|state| state.running == Some(true) && state.paused != Some(true))
}

/// Stops a container, which stays for inspection.
pub(super) async fn stop(api: &Docker, id: &str) {
    let _ = api.kill_container(id, None).await;
    let _ = tokio::time::timeout(Duration::from_secs(30), api.wait_container(id, None).next()).await;
}

impl KeptContainers {
    /// Lists them. `None` if the agent has never had a container, or the engine does not answer.
    pub async fn of(owner: &ContainerOwner, in_service: &HashSet<String>) -> Option<Self> {
        tokio::fs::metadata(owner.sessions()).await.ok()?;
        let Engine { api, .. } = Engine::connect(&owner.fleet.environment).await.ok()?;
        let all = list(&api, &owner.state, Some(&owner.agent.name)).await.ok()?;
        let stopped = all.into_iter().filter(|container| container.state == ContainerState::Stopped);
        let kept = stopped.filter(|container| !in_service.contains(&container.id));
        Some(Self { created: kept.map(|container| (container.id, container.created_at)).collect(), api })
    }

    /// Each one's id, with its time of creation.
    pub fn created(&self) -> Vec<(String, Option<Timestamp>)> {
        self.created.clone()
    }

    pub async fn remove(&self, id: &str) {
        remove(&self.api, id).await;
    }
}

/// The containers of the fleet, or of one `agent`, newest first.
async fn list(api: &Docker, state: &StateDir, agent: Option<&str>) -> Result<Vec<ContainerSummary>, Error> {
    let mut found = labelled(api, &state.id(), agent).await?;
    for id in state.former_ids() {
        // Nothing from before a move still runs, unless this is a copy whose original is out of sight.
        found.extend(
            labelled(api, &id, agent).await?.into_iter().filter(|one| one.state == ContainerState::Stopped),
        );
    }
    found.sort_by_key(|container| Reverse(container.created_at));
    Ok(found)
}

async fn labelled(api: &Docker, fleet_id: &str, agent: Option<&str>) -> Result<Vec<ContainerSummary>, Error> {
    let mut labels = vec![format!("{FLEET_LABEL}={fleet_id}")];
    labels.extend(agent.map(|agent| format!("{AGENT_LABEL}={agent}")));
    let filters = Some(HashMap::from([("label".to_owned(), labels)]));
    let listed =
        api.list_containers(Some(ListContainersOptions { all: true, filters, ..Default::default() })).await?;
    let summary = |container: bollard::models::ContainerSummary| {
        let mut labels = container.labels?;
        Some(ContainerSummary {
            state: match container.state {
                Some(ContainerSummaryStateEnum::EXITED | ContainerSummaryStateEnum::STOPPED) => {
                    ContainerState::Stopped
                }
                Some(ContainerSummaryStateEnum::RUNNING) if labels.contains_key(SHELL_LABEL) => {
                    ContainerState::Shell
                }
                _ => ContainerState::Busy,
            },
            id: container.id?,
            agent: labels.remove(AGENT_LABEL)?,
            image: container.image.unwrap_or_default(),
            created_at: labels.get(CREATED_LABEL).and_then(|time| time.parse().ok()),
            job: None,
        })
    };
    Ok(listed.into_iter().filter_map(summary).collect())
}
