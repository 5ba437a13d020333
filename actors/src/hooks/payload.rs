//! Which of an agent's hooks an event sets off, and what they are told. The payload is herdctl's.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::{Agent, Fleet, Hook, HookAction, HookEvent, SealedText};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::metadata::{self, Metadata};
use crate::job::{Approval, ChatOrigin, ExitReason, Job, JobStatus};
use crate::store::{HookTarget, NewHook};
use crate::support::condition;
use crate::workspace::Workspace;

/// What bears on a job's hooks, beside the job.
#[derive(Clone, Debug, Default)]
pub(crate) struct HookFacts {
    pub metadata: Option<Arc<Metadata>>,
    /// The `on_error` actions that have already told of the cause of this failure.
    pub alerted: Vec<SealedText>,
    /// Whether another attempt has been queued.
    pub will_retry: bool,
    /// The message that the job has answered.
    pub chat: Option<Box<ChatOrigin>>,
}

#[derive(Serialize)]
struct Payload<'a> {
    #[serde(flatten)]
    facts: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a RawValue>,
}

pub(crate) fn after_job(
    agent: &Agent,
    workspace: &Workspace,
    job: &Job,
    extra: &HookFacts,
    fleet: &Fleet,
) -> Vec<NewHook> {
    let event = match job.exit_reason {
        Some(ExitReason::Success) => HookEvent::Completed,
        Some(ExitReason::Cancelled) => HookEvent::Cancelled,
        Some(ExitReason::Timeout | ExitReason::Stalled) => HookEvent::Timeout,
        _ => HookEvent::Failed,
    };
    let on_error = if job.status == JobStatus::Failed { &agent.hooks.on_error[..] } else { &[] };
    hooks_for(
        event,
        &[("after_run", &agent.hooks.after_run), ("on_error", on_error)],
        agent,
        workspace,
        extra,
        fleet,
        || {
            let mut payload = base_payload(event, agent, job, fleet);
            payload["job"]["completedAt"] = job.finished_at.map(iso).into();
            payload["job"]["durationMs"] =
                ((job.duration_seconds.unwrap_or(0.0) * 1000.0).round() as u64).into();
            payload["job"]["transient"] = job.transient.into();
            payload["job"]["willRetry"] = extra.will_retry.into();
            payload["result"] = json!({"success": event == HookEvent::Completed, "output": job.summary.as_deref().unwrap_or_default()});
            job.error.iter().for_each(|error| payload["result"]["error"] = error.as_str().into());
            payload
        },
    )
}

pub(crate) fn for_approval(
    agent: &Agent,
    workspace: &Workspace,
    job: &Job,
    approval: &Approval,
    fleet: &Fleet,
) -> Vec<NewHook> {
    hooks_for(
        HookEvent::Approval,
        &[("on_approval", &agent.hooks.on_approval)],
        agent,
        workspace,
        &HookFacts::default(),
        fleet,
        || {
            let mut payload = base_payload(HookEvent::Approval, agent, job, fleet);
            payload["approval"] = json!(approval);
            payload
        },
    )
}

/// Parses a payload, and leaves out its metadata.
pub(super) fn without_metadata(payload: &str) -> Value {
    let fields: HashMap<&str, &RawValue> = serde_json::from_str(payload).unwrap_or_default();
    let facts = fields.into_iter().filter(|(key, _)| *key != "metadata");
    facts.map(|(key, json)| (key, json.get().parse::<Value>().unwrap_or_default())).collect()
}

fn base_payload(event: HookEvent, agent: &Agent, job: &Job, fleet: &Fleet) -> Value {
    let mut payload = json!({
        "event": event,
        "job": {"id": job.id, "agentId": agent.name, "startedAt": iso(job.started_at.unwrap_or(job.created_at))},
        "agent": {"id": agent.name, "name": agent.identity.get("name").unwrap_or(&agent.local_name)},
    });
    let optional = [
        ("url", json!(fleet.settings.web.job_url(job.id.as_str()))),
        ("scheduleName", json!(job.schedule)),
        ("subject", json!(job.subject)),
        ("runId", json!(job.run_id)),
        ("parentId", json!(job.parent_id)),
        ("attempt", json!(job.attempt)),
        ("output", json!(job.output)),
        ("changes", json!(job.changes)),
        ("verification", json!(job.verification)),
        ("node", json!(job.node)),
        ("pullRequestUrl", json!(job.pull_request_url)),
    ];
    for (key, value) in optional.into_iter().filter(|(_, value)| !value.is_null()) {
        payload["job"][key] = value;
    }
    payload
}

/// Why a hook is not to repeat in a channel what its job has said in a chat.
fn clash(list: &str, action: &HookAction, chat: &ChatOrigin) -> Option<&'static str> {
    let (HookAction::Slack { channel_id, .. } | HookAction::Discord { channel_id, .. }) = action else {
        return None;
    };
    if chat.is_direct && list == "after_run" {
        return Some("the job answers a direct message");
    }
    (*channel_id == chat.address.channel).then_some("the job has answered in that channel")
}

fn iso(time: Timestamp) -> String {
    format!("{time:.3}")
}

fn hooks_for(
    event: HookEvent,
    lists: &[(&str, &[Hook])],
    agent: &Agent,
    workspace: &Workspace,
    extra: &HookFacts,
    fleet: &Fleet,
    facts: impl FnOnce() -> Value,
) -> Vec<NewHook> {
    if lists.iter().all(|(_, hooks)| hooks.is_empty()) {
        return Vec::new();
    }
    let (mut facts, metadata) = (facts(), extra.metadata.as_deref());
    fleet.secrets.redact_json(&mut facts);
    let payload = Payload { facts: &facts, metadata: metadata.map(|metadata| &*metadata.json) };
    let payload: Arc<str> = serde_json::to_string(&payload).unwrap_or_default().into();
    let unmet = |path: &str| {
        let is_true = match (metadata::keys_within(path), metadata) {
            (None, _) => condition::is_true(&facts.to_string(), path.trim().split('.')),
            (Some(_), Some(metadata)) => metadata.conditions_met.contains(path),
            (Some(_), None) => {
                let file = &agent.metadata_file;
                return Some(format!("`{path}` is not true: the job wrote no valid JSON object to {file}"));
            }
        };
        (!is_true).then(|| format!("`{path}` is not true"))
    };
    let target = |list: &str, hook: &Hook| {
        let action = fleet.secrets.seal(&json!(hook.action).to_string());
        if !hook.on_events.is_empty() && !hook.on_events.contains(&event) {
            Err(format!("`on_events` does not list {event}"))
        } else if let Some(why) = hook.when.as_deref().and_then(unmet) {
            Err(why)
        } else if let Some(why) = extra.chat.as_deref().and_then(|chat| clash(list, &hook.action, chat)) {
            Err(why.into())
        } else if list == "on_error" && extra.will_retry {
            Err("the job is retried".into())
        } else if list == "on_error" && extra.alerted.contains(&action) {
            Err("it has already told of this credential's failure".into())
        } else {
            Ok((HookTarget { directory: workspace.path().to_owned(), action }, payload.clone()))
        }
    };
    let prepare = |list: &str, index: usize, hook: &Hook| NewHook {
        name: hook.name.clone().unwrap_or_else(|| format!("{list}[{index}]")),
        kind: match hook.action {
            HookAction::Shell { .. } => "shell",
            HookAction::Webhook { .. } => "webhook",
            HookAction::Discord { .. } => "discord",
            HookAction::Slack { .. } => "slack",
        },
        event,
        required: !hook.continue_on_error,
        target: target(list, hook),
    };
    lists
        .iter()
        .flat_map(|(list, hooks)| hooks.iter().enumerate().map(|(index, hook)| prepare(list, index, hook)))
        .collect()
}
