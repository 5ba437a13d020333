//! What the AgentActor is told, and what it reports.

use std::sync::Arc;

use drover_config::{Agent, Fleet};
use ractor::ActorId;
use tokio::time::Instant;

use super::gates::GateLimit;
use crate::job::{Failure, JobId};
use crate::launcher::container::ContainerEvent;
use crate::policy::schedule::Cursor;
use crate::runtime::JobSpec;
use crate::store::{Skip, StoreError};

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
    Configure(Config),
    /// Drops the schedules and the idle containers, for an agent that is removed or a fleet that stops.
    WindDown,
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
    /// The run that this schedule reported has been queued or skipped.
    Settled(String),

    Gated(ScheduledRun),
    Container(ActorId, ContainerEvent),
    /// The max count has been applied, after this actor's container was kept.
    CleanedUp(ActorId),
}

/// A time at which a schedule has come due. The FleetSupervisor moves the cursor there, and queues any job, in
/// one transaction.
pub(crate) struct ScheduledRun {
    pub schedule: String,
    pub cursor: Cursor,
    pub action: DueAction,
}

pub(crate) enum DueAction {
    /// `gate_output` is empty if there is no gate.
    Run {
        gate_output: String,
    },
    Skip(Skip),
    /// Nothing was due, as for a schedule that is new.
    OnlyMoveCursor,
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
