//! Watches a new service until its worker dials in. Swarm has no events for tasks, so it is asked.

use std::time::Duration;

use bollard::models::{Task, TaskState};

use super::image;
use super::manager::patiently;
use super::miss::Miss;
use super::service::{Lookup, Service};
use super::site::Site;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::progress;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// A task that is prepared for longer than so many looks is taken to wait for its image.
const LOOKS_AT_A_PULL: u32 = 4;

/// The exit code of a worker that has run, and given up.
const GAVE_UP: i64 = 1;

/// Where a task stands.
#[derive(Debug, PartialEq)]
pub(super) enum Stage {
    /// No node suits it, for this reason.
    Unplaced(String),
    Pulling,
    /// It runs, or is on its way to that.
    Active,
    /// Swarm no longer wants it, as after a drain or the loss of its node. It may still run.
    Unwanted,
    /// Its node has stopped it for Swarm.
    Stopped,
    /// Its node could not make its container.
    Rejected(String),
    Exited(i64, String),
}

impl Stage {
    pub fn of(task: &Task) -> Self {
        let status = task.status.clone().unwrap_or_default();
        let why = format!("{:.500}", status.err.unwrap_or_default());
        match (status.state, task.desired_state) {
            (Some(TaskState::REJECTED), _) => Self::Rejected(why),
            (Some(TaskState::FAILED | TaskState::COMPLETE), _) => Self::Exited(
                status.container_status.and_then(|container| container.exit_code).unwrap_or(0),
                why,
            ),
            (Some(TaskState::SHUTDOWN), _) => Self::Stopped,
            (Some(TaskState::ORPHANED), _) | (_, Some(TaskState::SHUTDOWN | TaskState::REMOVE)) => {
                Self::Unwanted
            }
            (Some(TaskState::PENDING), _) if !why.is_empty() => Self::Unplaced(why),
            (Some(TaskState::PREPARING), _) => Self::Pulling,
            _ => Self::Active,
        }
    }
}

/// Returns once it is clear that no worker will come. `is_pinned` is set if only one node will do.
pub(super) async fn miss(site: &Site<'_>, service: &Service, is_pinned: bool) -> Miss {
    let (job, mut pause, mut was_seen, mut pulling) = (&site.context.job, FIRST_PAUSE, false, 0);
    loop {
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
        let task = match patiently(site.cluster, job, || service.task()).await {
            Ok(Lookup::Found(task)) => task,
            // Swarm can also be set to keep no task that has ended.
            Ok(Lookup::NoTask) if !was_seen => continue,
            Ok(Lookup::NoTask | Lookup::NoService) => return Miss::Withdrawn,
            Err(failure) => return failure.into(),
        };
        let (stage, node) = (Stage::of(&task), task.node_id.unwrap_or_default());
        match &stage {
            Stage::Unwanted | Stage::Stopped => return Miss::Withdrawn,
            Stage::Unplaced(_) if is_pinned => return Miss::Withdrawn,
            Stage::Rejected(why) => return rejected(site, &site.manager.name_of(&node).await, why).into(),
            Stage::Exited(code, why) => return exited(site, service, node, *code, why).await,
            Stage::Unplaced(why) => {
                let or = if site.context.agent.docker.constraints.is_empty() {
                    ""
                } else {
                    ", or meets the constraints"
                };
                job.wait_for(Some(format!("no node has room{or} (Swarm says: {why})")))
            }
            Stage::Pulling | Stage::Active => job.wait_for(None),
        }
        (was_seen, pulling) = (true, pulling + u32::from(stage == Stage::Pulling));
        if stage == Stage::Pulling && pulling == LOOKS_AT_A_PULL {
            let (node, image) = (site.manager.name_of(&node).await, &site.image.name);
            progress::of_job(site.context)(&format!("{node} is pulling the image {image}"));
        }
    }
}

fn rejected(site: &Site, node: &str, why: &str) -> Failure {
    let image = &site.image.name;
    image::forget(image);
    // Swarm leaves the registry's reason out.
    let (registry, advice) = match &site.image.complaint {
        Some(why) => (
            format!(", and its registry says: {why}"),
            "correct `docker.image`, or run `docker login` on this machine",
        ),
        None => (String::new(), "check that the node can pull it, and has as many cores as `docker.cpus`"),
    };
    ExitReason::Sandbox
        .because(format!("the node {node} cannot start the image {image} ({why}{registry}); {advice}"))
}

async fn exited(site: &Site<'_>, service: &Service, node: String, code: i64, why: &str) -> Miss {
    let name = site.manager.name_of(&node).await;
    // Not every node hands out its logs.
    let why = service
        .last_words()
        .await
        .unwrap_or(if code == GAVE_UP { "cannot reach drover" } else { why }.into());
    if code == GAVE_UP {
        let advertise = &site.cluster.advertise;
        let advice = format!("check that the nodes reach `cluster.advertise`, which is {advertise}");
        return ExitReason::Sandbox
            .because(format!("the worker on {name} has given up: {why}; {advice}"))
            .transient_if(true)
            .into();
    }
    let image = &site.image.name;
    let advice = format!("check that the image {image} is made for that node, and has bash, cat and chmod");
    Miss::NoStart(
        node,
        ExitReason::Sandbox.because(format!("drover's worker did not start on {name} ({why}); {advice}")),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exit_code_counts_only_once_the_container_has_ended() {
        let stage = |state, desired, why: &str| {
            let status = json!({"State": state, "Err": why, "ContainerStatus": {"ExitCode": 0}});
            Stage::of(&serde_json::from_value(json!({"Status": status, "DesiredState": desired})).unwrap())
        };
        assert_eq!(stage("running", "running", ""), Stage::Active);
        assert_eq!(stage("pending", "running", ""), Stage::Active);
        assert_eq!(
            stage("pending", "running", "no suitable node"),
            Stage::Unplaced("no suitable node".into())
        );
        assert_eq!(stage("rejected", "shutdown", "No such image"), Stage::Rejected("No such image".into()));
        assert_eq!(
            stage("running", "shutdown", ""),
            Stage::Unwanted,
            "its node is cut off, and it may still run"
        );
        assert_eq!(stage("complete", "shutdown", ""), Stage::Exited(0, String::new()));
    }
}
