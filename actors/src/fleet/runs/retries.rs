//! Another attempt at a job's step.

use drover_config::Fleet;

use crate::job::{Failure, Job, JobId, LaunchOptions, Lineage, QueuedJob, RetryState, SessionChoice};
use crate::policy::retry;
use crate::store::{NewJob, QueryResult, Tables};
use crate::support::clock::now;

/// The retry of a job that has ended, if its agent's `retry` asks for one.
pub(super) fn after(
    tables: &Tables,
    fleet: &Fleet,
    job: &Job,
    failure: Option<&Failure>,
) -> QueryResult<Option<NewJob>> {
    let spec = fleet.agents.get(&job.agent).and_then(|agent| agent.retry.as_deref());
    let Some((spec, failure)) = spec.zip(failure) else { return Ok(None) };
    let mut next = another_attempt(tables, job)?;
    let options = &mut next.queued.options;
    let (first, failures) =
        options.retry.take().map_or((job.id.clone(), 1), |retry| (retry.first, retry.failures + 1));
    let Some(wait) = retry::backoff(spec, failure, failures, fastrand::f64()) else { return Ok(None) };

    *options = LaunchOptions {
        retry: Some(Box::new(RetryState {
            first,
            failures,
            backoff: next.created_at..next.created_at + wait.max(failure.lingers),
        })),
        waited: None,
        only_publishes: false,
        ..options.clone()
    };
    // A job that named its session must not give way to a fresh one.
    let is_named = matches!(options.as_requested().session, SessionChoice::Resume(_));
    if let Some(session) = job.session_id {
        options.switch_session(if is_named {
            SessionChoice::Resume(session)
        } else {
            SessionChoice::Continue(session)
        });
    }
    Ok(Some(next))
}

/// A new job for the same step, with the same prompt and options.
pub(crate) fn another_attempt(tables: &Tables, job: &Job) -> QueryResult<NewJob> {
    let (mut options, prompt) = tables.request_of(&job.id)?;
    // The session that it had to wait for is known by now.
    if let Some(session) = job.forked_from.or(job.session_id)
        && let Some(followed) = options.follows.take()
    {
        options.session = SessionChoice::for_session(session, followed.forks);
    }
    Ok(NewJob {
        queued: QueuedJob {
            id: JobId::mint(),
            run: job.run_id.clone(),
            agent: job.agent.clone(),
            schedule: job.schedule.clone(),
            subject: job.subject.clone().and_then(|subject| subject.try_into().ok()),
            options,
        },
        trigger_type: job.trigger_type,
        created_at: now(),
        due_at: None,
        delivery: None,
        runtime: job.runtime,
        prompt,
        idempotency_key: None,
        lineage: Some(Lineage { parent: job.id.clone(), stage: job.stage, item: job.item }),
        stages: None,
    })
}
