//! Tool calls that need permission.

use drover_config::AgentName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;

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
