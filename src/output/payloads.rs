//! The JSON that both `--json` and the HTTP API give.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use drover_actors::{
    AgentStatus, Backup, Cost, CostFilter, Costs, History, Job, JobId, JobList, JobStatus, LogLine, Refusal,
    RefusalCode, Restored, Run, SessionSummary, Status,
};
use serde_json::{Value, json};

use super::{event, outcome};

/// The most of a patch that goes into JSON.
const MAX_DIFF_BYTES: u64 = 16 << 20;

pub fn agent(status: &Status, agent: &AgentStatus) -> Value {
    json!({"fleet": status.fleet, "agents": [agent], "approvals": status.approvals, "agent": agent})
}

/// The list in pieces of one job each, which are read as they are asked for. Each step blocks.
pub fn jobs(
    history: History,
    list: JobList,
    limit: u32,
) -> impl Iterator<Item = anyhow::Result<String>> + Send {
    let next = list.next.map(|id| format!(r#","next":"{id}""#)).unwrap_or_default();
    let end = format!(r#"],"total":{},"limit":{limit}{next}}}"#, list.total);
    // A job may have been pruned since it was found.
    let jobs = list.ids.into_iter().filter_map(move |id| history.job(&id).transpose());
    let pieces = jobs.enumerate().map(|(index, job)| {
        Ok(format!("{}{}", if index == 0 { "" } else { "," }, serde_json::to_string(&job?)?))
    });
    [Ok(r#"{"jobs":["#.into())].into_iter().chain(pieces).chain([Ok(end)])
}

/// The answer to a cancel, or a refusal if the job ended by itself meanwhile.
pub fn cancelled(job: &Job, force: bool) -> Result<Value, Refusal> {
    if job.status != JobStatus::Cancelled {
        let message = format!("{} ended before it could be cancelled: it is {}", job.id, outcome(job));
        return Err(RefusalCode::JobNotRunning.because(message));
    }
    let how = if force { "forced" } else { "graceful" };
    Ok(
        json!({"success": true, "jobId": job.id, "terminationType": how, "canceledAt": job.finished_at, "job": job}),
    )
}

pub fn run_cancelled(run: &Run) -> Value {
    json!({"success": true, "runId": run.id, "run": run})
}

pub fn sent(job: &JobId) -> Value {
    json!({"success": true, "jobId": job})
}

/// A job's changes, with its patch unless only the `stat` is wanted. Blocks.
pub fn diff(job: &Job, patch: Option<File>, stat: bool) -> io::Result<Value> {
    let mut payload = json!({"jobId": job.id, "changes": job.changes});
    if !stat {
        let mut bytes = Vec::new();
        patch.map(|patch| patch.take(MAX_DIFF_BYTES).read_to_end(&mut bytes)).transpose()?;
        payload["diff"] = String::from_utf8_lossy(&bytes).into();
        payload["truncated"] = (bytes.len() as u64 == MAX_DIFF_BYTES).into();
    }
    Ok(payload)
}

pub fn log_entry(job: &Job, line: &LogLine) -> Value {
    let mut data = json!(line.event);
    data["outputType"] = data["type"].clone();
    line.parent_tool_use_id.iter().for_each(|call| data["parent_tool_use_id"] = call.as_str().into());
    json!({
        "timestamp": line.timestamp,
        "level": event::level(&line.event),
        "source": "job",
        "agentName": job.agent,
        "jobId": job.id,
        "message": event::message(&line.event),
        "data": data,
    })
}

pub fn sessions(sessions: &[SessionSummary]) -> Value {
    let row = |session: &SessionSummary| {
        let mut row = json!(session);
        row["mode"] = "autonomous".into();
        row["resumeCommand"] = format!("drover sessions resume {}", session.session_id).into();
        row
    };
    json!({"sessions": sessions.iter().map(row).collect::<Vec<_>>()})
}

pub fn costs(costs: &Costs, filter: &CostFilter) -> Value {
    let rows = |key: &str, group: &BTreeMap<String, Cost>| -> Value {
        let row = |(name, cost): (&String, &Cost)| {
            let mut row = json!(cost);
            row[key] = name.as_str().into();
            row
        };
        group.iter().map(row).collect()
    };
    json!({
        "since": filter.since,
        "totalUsd": costs.total.cost_usd,
        "total": costs.total,
        "byAgent": rows("agent", &costs.by_agent),
        "byDay": rows("day", &costs.by_day),
        "byModel": rows("model", &costs.by_model),
    })
}

pub fn backup(backup: &Backup) -> Value {
    json!({"success": backup.left_out.is_empty(), "backup": backup})
}

pub fn restored(restored: &Restored) -> Value {
    json!({"success": true, "restored": restored})
}
