//! Tool calls that need permission.

use drover_config::AgentName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use crate::support::display_as_serialized;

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

/// An answer, with who gave it if that is known.
pub(crate) struct SignedAnswer {
    pub answer: Answer,
    pub by: Option<String>,
}

/// What became of a tool call that waited.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ApprovalRecord {
    pub id: String,
    pub tool: String,
    pub decision: ApprovalDecision,
    /// The person in chat, as in `slack:U0123`.
    pub by: Option<String>,
    pub(crate) decided_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalDecision {
    Approved,
    Denied,
    Expired,
    Withdrawn,
}

display_as_serialized!(ApprovalDecision);

impl From<Answer> for SignedAnswer {
    fn from(answer: Answer) -> Self {
        Self { answer, by: None }
    }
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
