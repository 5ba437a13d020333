//! Stores and announces how a job has ended.

use std::sync::Arc;

use drover_config::{Agent, AgentName, Fleet};

use super::runs;
use crate::hooks::{HookFacts, payload};
use crate::job::{Event, ExitReason, Job, JobId, JobStatus, MESSAGE_UNREAD, Outcome, Progress, QueuedJob};
use crate::store::{Delivery, QueryResult, Store, Tables};
use crate::support::clock::now;
use crate::workspace::Workspace;

/// A job's end, with all that was stored together with it.
pub(crate) struct Committed {
    pub job: Job,
    pub hooks: Vec<Delivery>,
    /// Its retry, or the jobs of the next stage.
    pub queued: Vec<QueuedJob>,
    /// The agent whose schedule began the run, if this has ended that in a later stage.
    pub frees: Option<AgentName>,
}

/// Stores an outcome together with its hooks and the jobs that follow from it. `None` if the job has one already.
///
/// The hooks are those of the agent that the job `ran_with`, if that is known, and else of today's config.
pub(crate) fn commit(
    tables: &Tables,
    fleet: &Fleet,
    id: &JobId,
    ran_with: Option<(Arc<Agent>, Workspace)>,
    mut outcome: Outcome,
    mut facts: HookFacts,
) -> QueryResult<Option<Committed>> {
    if let Some(output) = &outcome.output
        && let Some(misfit) = runs::misfit(tables, fleet, id, output)?
    {
        // The output stays, for whoever looks into it.
        (outcome.failure, outcome.summary) = (Some(misfit), None);
    }
    let Some(job) = tables.finish_job(id, &outcome, now())? else { return Ok(None) };
    // A job that a crash has ended could not say so itself.
    if outcome.reason() == ExitReason::Interrupted && !tables.messages(id)?.is_empty() {
        tables.record_progress(id, &Progress::Warning(MESSAGE_UNREAD.into()))?;
    }
    let queued = runs::advance(tables, fleet, &job, outcome.failure.as_ref())?;
    facts.will_retry = queued.iter().any(|next| next.options.retry.is_some());
    facts.chat = tables.chat_origin(id)?;
    let configured = || fleet.agents.get(&job.agent).map(|agent| (agent.clone(), Workspace::of(agent)));
    let hooks = match ran_with.or_else(configured) {
        Some((agent, workspace)) => payload::after_job(&agent, &workspace, &job, &facts, fleet),
        None => Vec::new(),
    };
    let hooks = tables.add_hooks(id, hooks)?;
    let has_ended_run = job.stage > 0 && !tables.has_unfinished_job(&job.run_id)?;
    let frees = if has_ended_run { tables.job(&job.run_id)?.map(|first| first.agent) } else { None };
    Ok(Some(Committed { job: tables.existing_job(id)?, hooks, queued, frees }))
}

/// Writes a committed outcome to the job's log, as its last line, and to drover's own.
pub(crate) async fn announce(store: &Store, job: &Job) {
    let failure = job.exit_reason.zip(job.error.as_deref());
    let last_line = Event::last(job.exit_reason.zip(job.error.clone()));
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
