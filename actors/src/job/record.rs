//! A job as it is stored and shown.

use std::path::PathBuf;

use drover_config::{AgentName, Billing, HookEvent, RuntimeKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::approval::{ApprovalRecord, Denial};
use super::changes::{JobChanges, Verification};
use super::id::JobId;
use super::status::{ExitReason, JobStatus};
use crate::support::display_as_serialized;
use crate::usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TriggerType {
    Manual,
    Schedule,
    Fork,
    Webhook,
    Web,
    /// This and `Spawned` are only found in jobs that were imported from herdctl.
    Chat,
    Discord,
    Slack,
    Spawned,
    /// A labelled issue, or feedback on its pull request.
    Issue,
}

/// Where a job's process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Host,
    Docker,
}

/// A job as the store knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Job {
    pub id: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub subject: Option<String>,
    /// The id of its run's first job, which may be its own.
    pub run_id: JobId,
    /// The job that it is another attempt at, or whose end has queued it.
    pub parent_id: Option<JobId>,
    /// 0 for a run's first job, and from 1 for the stages in `then`.
    pub stage: u32,
    /// The index of its item in `for_each`.
    pub item: Option<u32>,
    /// Which attempt at its step it is, from 1.
    pub attempt: u32,
    /// The end of its backoff, if it is a retry.
    pub retry_at: Option<Timestamp>,
    pub status: JobStatus,
    pub trigger_type: TriggerType,
    pub created_at: Timestamp,
    /// The time of the scheduled run that started it.
    pub due_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub duration_seconds: Option<f64>,
    pub exit_reason: Option<ExitReason>,
    pub summary: Option<String>,
    pub output: Option<Value>,
    pub error: Option<String>,
    /// Whether it has failed for a cause that may pass by itself.
    pub transient: bool,
    pub session_id: Option<Uuid>,
    pub forked_from: Option<Uuid>,
    pub prompt: String,
    pub output_file: PathBuf,
    pub cost_usd: Option<f64>,
    pub cost_estimated: bool,
    pub usage: Option<Usage>,
    pub runtime: RuntimeKind,
    pub billing: Option<Billing>,
    /// Where its credential came from.
    pub credential: Option<String>,
    /// What the billing means for the price.
    pub billing_note: Option<String>,
    pub sandbox: Option<Place>,
    /// On a cluster, the id of its service.
    pub container_id: Option<String>,
    /// The name of its node on a cluster.
    pub node: Option<String>,
    pub permission_denials: Vec<Denial>,
    /// The calls that have waited for a person.
    #[serde(default)]
    pub approvals: Vec<ApprovalRecord>,
    pub blocked_hosts: Vec<String>,
    pub peak_memory_bytes: Option<u64>,
    /// What was missing or unfinished, a sandbox that was weakened or left, and limits that were met.
    pub warnings: Vec<String>,
    pub hooks: Vec<HookResult>,
    pub changes: Option<JobChanges>,
    pub verification: Option<Verification>,
    pub pull_request_url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookResult {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub event: HookEvent,
    pub status: HookStatus,
    pub attempts: u32,
    /// What it answered, or why it failed or was skipped.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HookStatus {
    Pending,
    Delivered,
    Failed,
    Skipped,
}

display_as_serialized!(HookStatus, TriggerType, Place);
