//! The words for how a job stands, and why it ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::support::display_as_serialized;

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
    Setup,
    Verify,
    Publish,
}

/// Why a job did not complete, in words that a person can act on.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub reason: ExitReason,
    pub message: String,
    /// Whether its cause lies outside the job, and may pass by itself.
    pub is_transient: bool,
    /// How long the job may still run out of reach. No retry begins before that.
    pub lingers: Duration,
}

impl Failure {
    pub fn transient_if(self, is_transient: bool) -> Self {
        Self { is_transient, ..self }
    }
}

impl JobStatus {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

impl ExitReason {
    pub(crate) fn because(self, message: impl Into<String>) -> Failure {
        Failure { reason: self, message: message.into(), is_transient: false, lingers: Duration::ZERO }
    }

    pub fn status(self) -> JobStatus {
        match self {
            Self::Success => JobStatus::Completed,
            Self::Cancelled => JobStatus::Cancelled,
            _ => JobStatus::Failed,
        }
    }
}

display_as_serialized!(JobStatus, ExitReason);
