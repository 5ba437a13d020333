//! The part of the status that is in no file.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::{AgentName, Fleet};
use jiff::Timestamp;

use super::report::{AgentState, JobInFlight, ServiceStatus};
use super::work_source::PollStatus;
use crate::chat::ChatStatus;
use crate::job::Approval;

/// What only the FleetSupervisor knows.
pub(crate) struct Live {
    pub config: Arc<Fleet>,
    pub no_sandbox: bool,
    pub supervising_since: Option<Timestamp>,
    pub stopping: bool,
    pub scheduled_jobs: usize,
    pub outage: Option<String>,
    pub services: Vec<ServiceStatus>,
    pub chat: Vec<ChatStatus>,
    pub approvals: Vec<Approval>,
    pub agents: HashMap<AgentName, LiveAgent>,
}

#[derive(Clone, Default)]
pub(crate) struct LiveAgent {
    pub state: AgentState,
    pub quarantine: Option<String>,
    pub idle_containers: Vec<String>,
    pub standby: bool,
    pub restarts: u32,
    pub last_crash: Option<String>,
    pub running: Vec<JobInFlight>,
    pub waiting: Vec<JobInFlight>,
    pub poll: PollStatus,
}
