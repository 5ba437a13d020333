//! herdctl's files, as of its version 1.5.

use std::collections::BTreeMap;

use drover_config::{AgentName, RuntimeKind};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use crate::job::{Event, ExitReason, JobId, JobStatus, LogLine, Place, TriggerType};
use crate::usage::{Spending, Usage};

#[derive(Deserialize)]
pub(super) struct JobFile {
    pub id: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub trigger_type: TriggerType,
    status: JobStatus,
    exit_reason: Option<ExitReason>,
    #[serde(default, deserialize_with = "if_a_session")]
    pub session_id: Option<Uuid>,
    #[serde(default, deserialize_with = "if_a_session")]
    pub forked_from: Option<Uuid>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub prompt: Option<String>,
    pub summary: Option<String>,
    usage: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct SessionFile {
    pub agent_name: AgentName,
    pub session_id: Uuid,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
    #[serde(default)]
    pub job_count: u32,
    pub working_directory: Option<String>,
    pub runtime_type: Option<RuntimeKind>,
    #[serde(default)]
    pub docker_enabled: bool,
}

#[derive(Deserialize)]
pub(super) struct StateFile {
    #[serde(default)]
    pub agents: BTreeMap<String, AgentEntry>,
}

#[derive(Deserialize)]
pub(super) struct AgentEntry {
    pub schedules: Option<BTreeMap<String, ScheduleEntry>>,
}

#[derive(Deserialize)]
pub(super) struct ScheduleEntry {
    pub status: Option<String>,
    pub last_run_at: Option<Timestamp>,
}

/// Reads a session's id. `forked_from` can name a job instead, which gives `None`.
fn if_a_session<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Uuid>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|id| id.parse().ok()))
}

impl JobFile {
    pub fn reason(&self) -> ExitReason {
        match self.status {
            JobStatus::Completed => ExitReason::Success,
            JobStatus::Cancelled => ExitReason::Cancelled,
            JobStatus::Pending | JobStatus::Running => ExitReason::Interrupted,
            JobStatus::Failed => self
                .exit_reason
                .filter(|reason| reason.status() == JobStatus::Failed)
                .unwrap_or(ExitReason::Error),
        }
    }

    pub fn usage(&self) -> Option<Usage> {
        let usage = self.usage.as_ref()?;
        let count = |of: &Value, key: &str| of[key].as_u64().unwrap_or(0);
        let models = usage["per_model"].as_object().into_iter().flatten().map(|(model, tokens)| {
            let tokens = Spending {
                input_tokens: count(tokens, "input_tokens"),
                output_tokens: count(tokens, "output_tokens"),
                cache_read_input_tokens: count(tokens, "cache_read_input_tokens"),
                cache_creation_input_tokens: count(tokens, "cache_creation_input_tokens"),
                cost_usd: 0.0,
            };
            (model.as_str(), tokens)
        });
        Some(Usage {
            num_turns: count(usage, "num_turns"),
            ..Usage::priced(models, usage["total_cost_usd"].as_f64())
        })
    }
}

impl SessionFile {
    pub fn place(&self) -> Place {
        if self.docker_enabled { Place::Docker } else { Place::Host }
    }
}

/// Translates a line of a log. `None` if it says nothing.
pub(super) fn log_line(line: Value, fallback_time: Timestamp) -> Option<LogLine> {
    let text = |key: &str| match &line[key] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    };
    let tool_use_id = text("tool_use_id").unwrap_or_default();
    let event = match line["type"].as_str()? {
        "system" if line["subtype"] == "unknown_type" => return None,
        "system" => {
            Event::system(if line["subtype"] == "init" { "init" } else { "notice" }, text("content")?)
        }
        "assistant" if line["partial"] == true => return None,
        "assistant" => Event::Assistant { content: text("content")? },
        "tool_use" => {
            Event::ToolUse { tool_name: text("tool_name")?, tool_use_id, input: line["input"].clone() }
        }
        "tool_result" => Event::ToolResult {
            tool_use_id,
            result: text("result").or(text("error"))?,
            success: line["success"] != false,
        },
        "error" => Event::Error { code: ExitReason::Error, message: text("message")? },
        _ => return None,
    };
    Some(LogLine {
        parent_tool_use_id: None,
        event,
        timestamp: text("timestamp").and_then(|time| time.parse().ok()).unwrap_or(fallback_time),
    })
}
