//! Stores and announces how a job has ended.

use std::sync::Arc;

use drover_config::{Agent, Fleet};

use crate::hooks::{HookFacts, payload};
use crate::job::{Event, Job, JobId, JobStatus, Outcome};
use crate::store::{Delivery, QueryResult, Store, Tables};
use crate::support::clock::now;
use crate::workspace::Workspace;

/// Stores an outcome together with its hooks, and returns both. `None` if the job has one already.
///
/// The hooks are those of the agent that the job `ran_with`, if that is known, and else of today's config.
pub(crate) fn commit(
    tables: &Tables,
    fleet: &Fleet,
    id: &JobId,
    ran_with: Option<(Arc<Agent>, Workspace)>,
    outcome: &Outcome,
    facts: &HookFacts,
) -> QueryResult<Option<(Job, Vec<Delivery>)>> {
    let Some(job) = tables.finish_job(id, outcome, now())? else { return Ok(None) };
    let configured = || fleet.agents.get(&job.agent).map(|agent| (agent.clone(), Workspace::of(agent)));
    let hooks = match ran_with.or_else(configured) {
        Some((agent, workspace)) => payload::after_job(&agent, &workspace, &job, facts, &fleet.secrets),
        None => Vec::new(),
    };
    let deliveries = tables.add_hooks(id, hooks)?;
    Ok(Some((tables.existing_job(id)?, deliveries)))
}

/// Writes a committed outcome to the job's log, as its last line, and to drover's own.
pub(crate) async fn announce(store: &Store, job: &Job) {
    let failure = job.exit_reason.zip(job.error.as_deref());
    let last_line = match failure {
        Some((code, message)) => Event::Error { code, message: message.to_owned() },
        None => Event::system("end", "completed"),
    };
    store.append_to_log(job.id.clone(), last_line).await;
    let (agent, id, status) = (&job.agent, &job.id, job.status);
    match failure {
        Some((reason, error)) if status == JobStatus::Failed => {
            tracing::warn!(%agent, job = %id, %reason, error, "job failed")
        }
        _ => {
            tracing::info!(%agent, job = %id, seconds = job.duration_seconds, cost_usd = job.cost_usd, "job {status}")
        }
    }
}
