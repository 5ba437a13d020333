//! A job: how it is asked for, how it ends, and how it is shown.

use std::path::PathBuf;

use drover_config::{Agent, AgentName, Billing, HookEvent, RuntimeKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use crate::outcome::Outcome;
use crate::support::display_as_serialized;
use crate::usage::Usage;

/// `job-YYYY-MM-DD-xxxxxx`. It names files, so nothing but letters, digits and dashes gets in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExitReason {
    Success,
    Error,
    Timeout,
    Cancelled,
    MaxTurns,
    Stalled,
    Interrupted,
    OutOfMemory,
    Sandbox,
    Auth,
    UsageLimit,
    Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TriggerType {
    Manual,
    Schedule,
    Fork,
    Webhook,
    Web,
    /// This and the rest are only found in jobs that were imported from herdctl.
    Chat,
    Discord,
    Slack,
    Spawned,
}

/// Where a job's process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Host,
    Docker,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SessionRequest {
    /// The agent's latest session if that is fit to resume, else a fresh one.
    Latest,
    Fresh,
    /// A session's id, or that of a job which ran in it.
    Resume(String),
    /// As `Resume`, or the agent's latest session.
    Fork(Option<String>),
}

/// A job that someone asks for. Sending the same request again finds the same job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRequest {
    pub id: JobId,
    pub created_at: Timestamp,
    pub agent: String,
    pub schedule: Option<String>,
    pub prompt: Option<String>,
    pub session: SessionRequest,
    pub no_sandbox: bool,
    /// An owner has accepted it before, so it is only looked for, and never queued anew.
    #[serde(default)]
    pub was_accepted: bool,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Origin {
    #[default]
    CommandLine,
    Web,
    /// The schedule decides the prompt and the session. A second call with the same `delivery` finds
    /// the first one's job.
    Webhook {
        body: String,
        delivery: Option<String>,
    },
}

/// A job as the store knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Job {
    pub id: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub status: JobStatus,
    pub trigger_type: TriggerType,
    pub created_at: Timestamp,
    /// The slot that a scheduled job ran for.
    pub due_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub duration_seconds: Option<f64>,
    pub exit_reason: Option<ExitReason>,
    pub summary: Option<String>,
    pub error: Option<String>,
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
    pub container_id: Option<String>,
    pub permission_denials: Vec<Denial>,
    pub blocked_hosts: Vec<String>,
    pub peak_memory_bytes: Option<u64>,
    /// What was missing or unfinished, a sandbox that was weakened or left, and limits that were met.
    pub warnings: Vec<String>,
    pub hooks: Vec<HookResult>,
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

/// A tool call that waits for a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    pub id: String,
    pub job_id: JobId,
    pub agent: AgentName,
    pub tool: String,
    pub input: serde_json::Value,
    pub requested_at: Timestamp,
    /// When it is denied for want of an answer.
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    Approve,
    /// With a reason for the agent.
    Deny(Option<String>),
}

/// A tool call that was refused for want of permission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    #[serde(alias = "tool_name")]
    pub tool: String,
    #[serde(alias = "tool_input", default)]
    pub input: serde_json::Value,
}

/// Why a job did not complete, in words that a person can act on.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub reason: ExitReason,
    pub message: String,
}

impl JobId {
    pub(crate) fn mint() -> Self {
        let mut random = Uuid::new_v4().as_u64_pair().1;
        let suffix = (0..6).filter_map(|_| {
            random /= 36;
            char::from_digit((random % 36) as u32, 36)
        });
        Self(format!("job-{}-{}", jiff::ZonedDateTime::now().date(), suffix.collect::<String>()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for JobId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let sound = text.starts_with("job-") && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if sound && text.len() <= 64 { Ok(Self(text)) } else { Err(format!("{text:?} is not a job id")) }
    }
}

impl JobRequest {
    pub const MAX_PROMPT_BYTES: usize = 4 << 20;

    /// A run of the agent's default prompt, in its latest session.
    pub fn new(agent: &str) -> Self {
        Self {
            id: JobId::mint(),
            created_at: Timestamp::now(),
            agent: agent.to_owned(),
            schedule: None,
            prompt: None,
            session: SessionRequest::Latest,
            no_sandbox: false,
            was_accepted: false,
            origin: Origin::CommandLine,
        }
    }

    /// Ids are short, so a job that has this request's id may be another's.
    pub(crate) fn made(&self, job: &Job) -> bool {
        *job.agent == self.agent && job.created_at.as_millisecond() == self.created_at.as_millisecond()
    }

    /// Not at random, so that a request that is sent again finds its job.
    pub(crate) fn take_next_id(&mut self) {
        let suffix = crate::support::digest(format!("{} {}", self.id, self.created_at));
        self.id = JobId(format!("{:.14}-{suffix:.6}", self.id.0));
    }
}

impl SessionRequest {
    /// As `trigger` takes them.
    pub fn from_flags(fresh: bool, resume: Option<String>, fork: bool) -> Self {
        match (resume, fork) {
            (session, true) => Self::Fork(session),
            (Some(session), false) => Self::Resume(session),
            (None, false) if fresh => Self::Fresh,
            (None, false) => Self::Latest,
        }
    }
}

impl Place {
    pub(crate) fn of(agent: &Agent, no_sandbox: bool) -> Self {
        if agent.docker.enabled && !no_sandbox { Self::Docker } else { Self::Host }
    }
}

impl JobStatus {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

impl ExitReason {
    pub(crate) fn because(self, message: impl Into<String>) -> Failure {
        Failure { reason: self, message: message.into() }
    }

    pub fn status(self) -> JobStatus {
        match self {
            Self::Success => JobStatus::Completed,
            Self::Cancelled => JobStatus::Cancelled,
            _ => JobStatus::Failed,
        }
    }
}

display_as_serialized!(JobId, JobStatus, HookStatus, ExitReason, TriggerType, Place);
