//! A request that is not carried out, and why.

use drover_config::{AgentName, Problems};
use serde::{Deserialize, Serialize};

use crate::job::JobId;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Refusal {
    pub code: RefusalCode,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problems: Option<Problems>,
    /// The same request may succeed in a moment.
    #[serde(skip)]
    pub(crate) is_transient: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum RefusalCode {
    AgentNotFound,
    ScheduleNotFound,
    SessionNotFound,
    SessionUnusable,
    JobNotFound,
    JobNotRunning,
    AmbiguousJob,
    InvalidPrompt,
    InvalidConfig,
    ConfigNotFound,
    QueueFull,
    BudgetSpent,
    SchedulePaused,
    ApprovalNotFound,
    Quarantined,
    Stopping,
    /// This owner is leaving, and the request can go to the next.
    HandingOver,
    NotRunning,
    AlreadyRunning,
    VersionMismatch,
    StoreError,
    InvalidSubject = 22,
    NoDiff,
    InvalidIdempotencyKey,
    CannotRerun,
    UnsupportedRuntime,
    InvalidFilter,
    LogNotFound,
    // serde needs it to be last, and its number is public.
    #[serde(other)]
    Error = 21,
}

impl RefusalCode {
    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), problems: None, is_transient: false }
    }
}

impl Refusal {
    pub fn no_such_agent<'a>(name: &str, agents: impl ExactSizeIterator<Item = &'a AgentName>) -> Self {
        let more = if agents.len() > 10 { ", …" } else { "" };
        let known: Vec<_> = agents.take(10).map(|agent| &**agent).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        RefusalCode::AgentNotFound.because(format!("there is no agent `{name}`; the fleet has {known}{more}"))
    }

    pub fn prompt_too_long() -> Self {
        RefusalCode::InvalidPrompt.because("the prompt is over the limit of 4 MiB")
    }

    pub(crate) fn no_such_job(id: &JobId) -> Self {
        RefusalCode::JobNotFound.because(format!("there is no job {id}"))
    }

    /// For a queued job that the owner at hand leaves alone.
    pub fn waits_for_supervisor(id: &JobId) -> Self {
        RefusalCode::NotRunning
            .because(format!("the supervisor is gone; {id} stays queued, and runs at the next start"))
    }

    pub(crate) fn job_was_forgotten(id: &JobId) -> Self {
        RefusalCode::JobNotFound.because(format!(
            "{id} was accepted, and has since been pruned, or the database was removed or replaced; it is not run again"
        ))
    }

    pub fn no_such_approval(id: &str) -> Self {
        RefusalCode::ApprovalNotFound.because(format!(
            "no tool call waits under the id `{id}`; `drover approvals` lists those that do"
        ))
    }
}

impl From<Problems> for Refusal {
    fn from(problems: Problems) -> Self {
        Self { problems: Some(problems), ..RefusalCode::InvalidConfig.because("the config is not valid") }
    }
}
