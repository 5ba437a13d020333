//! What a stage is told of the stage before it.

use serde_json::{Value, json};

use crate::job::{Job, RunJob};
use crate::store::{QueryResult, Tables};
use crate::support::text::shorten;

/// About the most that the jobs' own texts take together. Each job has an equal share, so none crowds out another.
const MAX_TEXT_BYTES: usize = 2 << 20;

/// A JSON list with a line for each job, in the order of `items`.
pub(super) fn of(tables: &Tables, mut jobs: Vec<RunJob>, items: &[Value]) -> QueryResult<String> {
    jobs.sort_by_key(|job| job.item);
    let share = MAX_TEXT_BYTES / jobs.len().max(1);
    let line = |job: &RunJob| {
        let item = job.item.and_then(|at| items.get(at as usize));
        Ok(result(tables.existing_job(&job.id)?, item, share).to_string())
    };
    Ok(format!("[\n{}\n]", jobs.iter().map(line).collect::<QueryResult<Vec<_>>>()?.join(",\n")))
}

fn result(job: Job, item: Option<&Value>, share: usize) -> Value {
    // A job with no change names a branch only if an earlier one has pushed it.
    let branch = job
        .changes
        .filter(|changes| changes.published || changes.is_empty())
        .and_then(|changes| changes.branch);
    let mut result = json!({
        "id": job.id, "agent": job.agent, "status": job.status, "exitReason": job.exit_reason,
        "branch": branch, "pullRequestUrl": job.pull_request_url,
    });
    let answer = match (job.error, job.output) {
        (Some(error), _) => ("error", error.into()),
        (None, Some(output)) => ("output", output),
        (None, None) => ("summary", job.summary.into()),
    };
    for (key, value) in [("item", item.cloned().into()), answer] {
        let mut text = Value::to_string(&value);
        result[key] = if shorten(&mut text, share / 2) {
            result["truncated"] = true.into();
            text.into()
        } else {
            value
        };
    }
    result.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    result
}
