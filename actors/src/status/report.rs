//! The status as it is shown.

use std::path::PathBuf;

use drover_config::{AgentName, Billing, DockerAuth, RuntimeKind};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::view::Page;
use super::work_source::WorkSourceStatus;
use crate::chat::ChatStatus;
use crate::job::{Approval, FailureGroup, JobId, JobStatus, OpenPullRequest, Place};
use crate::refusal::Refusal;
use crate::support::display_as_serialized;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    pub fleet: FleetStatus,
    pub agents: Vec<AgentStatus>,
    pub approvals: Vec<Approval>,
    /// The connections to Slack and Discord.
    #[serde(default)]
    pub chat: Vec<ChatStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

/// What needs a person, beside the approvals.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The unresolved failures within [`Self::FAILURE_WINDOW`], by cause. The largest group comes first.
    pub failures: Page<FailureGroup>,
    /// How many jobs all those groups hold.
    pub failed_jobs: usize,
    pub warnings: Page<Warning>,
    /// How many jobs within [`Self::WARNED_WINDOW`] have completed with something amiss.
    pub warned_jobs: u32,
    /// Newest first.
    pub pull_requests: Page<OpenPullRequest>,
    /// How many agents there are to page through.
    pub matching_agents: usize,
    pub any_paused: bool,
    pub all_paused: bool,
}

/// A warning, and the agents that it is about. It names the first few, and none if it is about the whole fleet.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Warning {
    pub message: String,
    pub agents: Vec<AgentName>,
    pub agent_count: usize,
}

impl Summary {
    /// Long enough for a weekend, and for a weekly schedule.
    pub(crate) const FAILURE_WINDOW: SignedDuration = SignedDuration::from_hours(7 * 24);
    pub(crate) const WARNED_WINDOW: SignedDuration = SignedDuration::from_hours(24);
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FleetState {
    Running,
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FleetStatus {
    pub name: Option<String>,
    /// A one-off `trigger` does not make a fleet count as running.
    pub state: FleetState,
    pub pid: Option<u32>,
    pub stopping: bool,
    pub uptime_seconds: Option<i64>,
    pub started_at: Option<Timestamp>,
    /// herdctl's name for the same moment.
    pub(super) initialized_at: Option<Timestamp>,
    /// Null, as it is from herdctl's command.
    pub(super) stopped_at: (),
    pub counts: Counts,
    pub scheduler: Scheduler,
    pub spent_today_usd: f64,
    pub daily_budget_usd: Option<f64>,
    pub services: Vec<ServiceStatus>,
    /// The supervisor's async tasks, in which a leak would show.
    pub tasks: Option<usize>,
    /// Why no job is being launched.
    pub last_error: Option<String>,
    /// Those in `.env` that have another value in drover's environment, which is the one in force.
    #[serde(default)]
    pub overridden_variables: Vec<String>,
}

/// An actor that serves the whole fleet, or a connector.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServiceStatus {
    pub name: String,
    pub restarts: u32,
    pub last_crash: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Counts {
    pub total_agents: usize,
    pub idle_agents: usize,
    pub running_agents: usize,
    pub error_agents: usize,
    pub total_schedules: usize,
    pub running_schedules: usize,
    pub running_jobs: usize,
    pub queued_jobs: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Scheduler {
    pub status: FleetState,
    /// The jobs that schedules have queued since the start.
    pub trigger_count: usize,
    /// These describe herdctl's polling, and are null.
    pub(super) check_count: (),
    pub(super) last_check_at: (),
    pub(super) check_interval_ms: (),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentState {
    #[default]
    Idle,
    Running,
    Restarting,
    Quarantined,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentStatus {
    pub name: String,
    pub qualified_name: AgentName,
    pub fleet_path: Vec<String>,
    pub description: Option<String>,
    pub status: AgentState,
    pub current_job_id: Option<JobId>,
    pub last_job_id: Option<JobId>,
    pub last_job_status: Option<JobStatus>,
    pub max_concurrent: u32,
    pub running_count: usize,
    /// Why it is quarantined, or else why its last job failed.
    pub error_message: Option<String>,
    pub schedule_count: usize,
    pub schedules: Vec<ScheduleStatus>,
    #[serde(rename = "working_directory")]
    pub working_directory: PathBuf,
    /// The repository of which each job gets a clone.
    pub checkout: Option<String>,
    pub work_source: Option<WorkSourceStatus>,
    /// Its connections, each of which names only this agent.
    #[serde(default)]
    pub chat: Vec<ChatStatus>,
    pub runtime: RuntimeKind,
    /// Why `runtime: auto` chose as it did.
    pub runtime_reason: Option<String>,
    #[serde(flatten)]
    pub payment: Payment,
    pub sandbox: Place,
    pub sandbox_warnings: Vec<String>,
    pub memory: Option<MemoryAdvice>,
    pub idle_containers: Vec<String>,
    /// A `claude` has been started ahead.
    pub standby: bool,
    pub next_run_at: Option<Timestamp>,
    pub restarts: u32,
    pub last_crash: Option<String>,
    pub running: Vec<JobInFlight>,
    pub waiting: Vec<JobInFlight>,
}

/// What an agent pays with, and how much it has left.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Payment {
    pub billing: Option<Billing>,
    pub billing_note: Option<String>,
    /// Where it comes from.
    pub credential: String,
    /// How it gets into the container.
    pub auth: Option<DockerAuth>,
    /// Why `auto` did not choose the broker.
    pub auth_reason: Option<String>,
    pub spent_today_usd: f64,
    pub daily_budget_usd: Option<f64>,
    pub usage_limit_until: Option<Timestamp>,
    /// Why its next job would be refused, or fail.
    pub obstacle: Option<String>,
}

/// The memory that an agent needs, going by its recent jobs in containers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MemoryAdvice {
    pub peak_bytes: u64,
    pub limit_bytes: u64,
    pub recommended_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobInFlight {
    pub job_id: JobId,
    pub schedule: Option<String>,
    pub container_id: Option<String>,
    pub node: Option<String>,
    /// Why it waits.
    pub reason: Option<String>,
}

impl JobInFlight {
    pub(crate) fn new(job_id: JobId, schedule: Option<String>) -> Self {
        Self { job_id, schedule, container_id: None, node: None, reason: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScheduleStatus {
    pub name: String,
    pub agent_name: AgentName,
    #[serde(rename = "type")]
    pub kind: String,
    pub cron: Option<String>,
    pub timezone: Option<String>,
    pub interval: Option<String>,
    pub status: ScheduleState,
    pub last_run_at: Option<Timestamp>,
    pub next_run_at: Option<Timestamp>,
    pub last_error: Option<String>,
    /// Why its last scheduled run had no job.
    pub last_skip: Option<String>,
    /// That was because its gate could give no answer.
    pub gate_is_broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScheduleState {
    Idle,
    Running,
    Paused,
    Disabled,
}

display_as_serialized!(AgentState, ScheduleState);

impl Status {
    pub fn agent(&self, name: &str) -> Result<&AgentStatus, Refusal> {
        let found = self.agents.iter().find(|agent| *agent.qualified_name == *name);
        found.ok_or_else(|| {
            Refusal::no_such_agent(name, self.agents.iter().map(|agent| &agent.qualified_name))
        })
    }
}

impl AgentStatus {
    pub fn is_paused(&self) -> bool {
        self.schedules.iter().any(|schedule| schedule.status == ScheduleState::Paused)
            || self.work_source.as_ref().is_some_and(|source| source.paused)
    }
}
