//! What the AgentActor is told, and what it reports.

use std::sync::Arc;

use drover_config::{Agent, Fleet};
use ractor::ActorId;
use tokio::time::Instant;

use super::gates::GateLimit;
use crate::job::{Failure, JobId};
use crate::launcher::docker::ContainerEvent;
use crate::runtime::JobSpec;
use crate::store::{CursorMove, StoreError};

pub(crate) struct Config {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub gates: GateLimit,
}

pub(crate) enum AgentEvent {
    Due(ScheduledRun),
    IdleContainers(IdleReport),
    StoreFailed(StoreError),
}

pub(crate) enum AgentMsg {
    /// With `None` the agent winds down: it keeps no schedule and no idle container.
    Configure(Option<Config>),
    Run(Box<JobSpec>),
    Stop {
        job: JobId,
        why: Failure,
        force: bool,
    },
    /// The memory of this idle container is needed.
    Evict(String),
    /// The time, a pause or one of its jobs may have changed what is due.
    Review,
    /// The slot that this schedule reported has been dealt with.
    Settled(String),

    Gated(ScheduledRun),
    Container(ActorId, ContainerEvent),
    /// The max count has been applied, after this actor's container was kept.
    CleanedUp(ActorId),
}

/// A slot has come due. The FleetSupervisor moves the cursor and queues the job in one transaction.
pub(crate) struct ScheduledRun {
    pub advance: CursorMove,
    /// `None` skips the slot. Otherwise it holds the gate's output, if any.
    pub run: Option<String>,
    /// It was to run, and the fleet would not have it.
    pub was_refused: bool,
}

/// All of an agent's idle containers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct IdleReport {
    pub containers: Vec<IdleContainer>,
    /// How many jobs the actor had been sent. A job that was sent since may have taken one of the containers.
    pub jobs_received: u64,
}

/// A container that holds memory while no job runs in it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IdleContainer {
    pub id: String,
    pub memory: u64,
    pub since: Instant,
    /// False once it is being stopped or removed.
    pub is_reusable: bool,
}
