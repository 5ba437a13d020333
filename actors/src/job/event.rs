//! What a job's log holds. Every runtime produces these same events.

use drover_config::Secrets;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::status::ExitReason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// `subtype` is `start`, `init`, `notice`, `approval`, `warning` or `end`.
    System {
        subtype: String,
        content: String,
    },
    Assistant {
        content: String,
    },
    ToolUse {
        tool_name: String,
        tool_use_id: String,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        result: String,
        success: bool,
    },
    /// The last line of a job that did not complete.
    Error {
        code: ExitReason,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    #[serde(flatten)]
    pub event: Event,
    pub timestamp: Timestamp,
    /// The tool call that started the subagent whose event this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_tool_use_id: Option<String>,
}

/// A line of the log that has not been written yet.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Entry {
    pub event: Event,
    pub parent_tool_use_id: Option<String>,
}

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self { event, parent_tool_use_id: None }
    }
}

impl Event {
    /// The line that a job's log ends with.
    pub(crate) fn last(failure: Option<(ExitReason, String)>) -> Self {
        failure.map_or(Self::system("end", "completed"), |(code, message)| Self::Error { code, message })
    }

    /// Whether this is the line that a job's log ends with.
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Error { .. }) || matches!(self, Self::System { subtype, .. } if subtype == "end")
    }

    pub(crate) fn system(subtype: &str, content: impl Into<String>) -> Self {
        Self::System { subtype: subtype.to_owned(), content: content.into() }
    }

    pub(crate) fn notice(content: impl Into<String>) -> Self {
        Self::system("notice", content)
    }

    pub(crate) fn warning(content: impl Into<String>) -> Self {
        Self::system("warning", content)
    }

    pub(crate) fn redact(&mut self, secrets: &Secrets) {
        match self {
            Self::System { content: text, .. }
            | Self::Assistant { content: text }
            | Self::Error { message: text, .. } => secrets.redact_in_place(text),
            Self::ToolResult { result, tool_use_id, .. } => {
                [result, tool_use_id].into_iter().for_each(|text| secrets.redact_in_place(text));
            }
            Self::ToolUse { input, tool_name, tool_use_id } => {
                [tool_name, tool_use_id].into_iter().for_each(|text| secrets.redact_in_place(text));
                secrets.redact_json(input);
            }
        }
    }
}
