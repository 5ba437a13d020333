//! The store's side of a launch: the budget, the session, the log, and the mark that the job has run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_config::{Agent, SealedText};

use super::active::Launch;
use super::table::JobTable;
use super::work::Work;
use crate::checkout::{Earlier, EarlierWork};
use crate::fleet::budgets;
use crate::fleet::context::Context;
use crate::job::{
    Event, ExitReason, Failure, Job, JobStatus, QueuedJob, SessionChoice, SessionOfJob, SessionPlan,
    SessionScope, Subject,
};
use crate::policy::budget::{self, Allowance};
use crate::policy::session;
use crate::runtime::{Prompt, PromptSource, RunSpec, UsedBeforeWait};
use crate::store::StoreError;
use crate::support::clock::now;
use crate::workspace::Workspace;

/// The prompt for a job whose session already holds its own.
const CARRY_ON: &str = "You were stopped by a usage limit, which should now be over. Carry on with the task from where you left off.";

/// Why a queued job was not launched.
#[derive(Debug, thiserror::Error)]
pub(super) enum LaunchError {
    /// The job stays queued.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The job is to end for this.
    #[error(transparent)]
    Job(#[from] Failure),
}

/// A job that the store has marked as running, so that it is never launched again.
pub(super) struct Committed {
    pub launch: Launch,
    pub session: SessionPlan,
    /// A failure if its prompt cannot be restored.
    pub work: Result<Box<Work>, Failure>,
}

pub(super) async fn commit(
    context: &Context,
    jobs: &JobTable,
    job: QueuedJob,
    agent: Arc<Agent>,
) -> Result<Committed, LaunchError> {
    let before_wait = record_before_wait(context, &job).await?;
    let used = used_before_wait(&job, before_wait.as_ref());
    let allowance = budget::for_job(budgets::left_today(context, &agent).await?, &agent, used.cost_usd);
    let allowance = allowance.filter(|_| !job.options.only_publishes);
    check_allowance(allowance)?;
    let earlier = earlier_work(context, &job, before_wait).await?;
    let backend = context.backend(&agent, job.options.no_sandbox);
    let workspace = Workspace::of(&agent);
    let scope = workspace.session_scope(&agent, backend.place());
    let (session, notice) =
        plan_session(context, jobs, job.options.session, job.subject.clone(), &agent, scope).await?;

    let start = match job.options.only_publishes {
        true => Event::notice("drover ended after the change had passed its check; publishing it now"),
        false => Event::system("start", format!("{} runtime, {}", agent.runtime, backend.place())),
    };
    let first_lines = [start].into_iter().chain(notice).collect();
    let log = context.store().open_log(job.id.clone(), context.config().secrets.clone(), first_lines).await?;

    let (id, runtime, day) = (job.id.clone(), agent.runtime, budgets::today(context));
    let fork_of = if let SessionPlan::Fork(parent) = session { Some(parent) } else { None };
    let (prompt, started_at) = context
        .store()
        .transact(move |tables| tables.launch_job(&id, runtime, fork_of, (now(), day)))
        .await?;
    tracing::info!(agent = %job.agent, job = %job.id, schedule = job.schedule, "job started");

    let work = prompt_source(context, &job, &prompt).map(|prompt| {
        let run = RunSpec { session, prompt, used, earlier };
        Box::new(Work {
            agent: agent.clone(),
            workspace: workspace.clone(),
            subject: job.subject.clone(),
            issue: job.options.issue.clone(),
            log,
            backend,
            allowance,
            run,
        })
    });
    let launched = Instant::now();
    let launch = Launch { queued: job, agent, workspace, started_at, launched, day, allowance, probes: None };
    Ok(Committed { launch, session, work })
}

pub(super) fn check_allowance(allowance: Option<Allowance>) -> Result<(), Failure> {
    match allowance {
        Some(allowance) if allowance.is_spent() => Err(ExitReason::Budget.because(allowance.to_string())),
        _ => Ok(()),
    }
}

/// The session for a job that follows another, which has ended.
pub(super) async fn find_session(
    context: &Context,
    SessionOfJob { job, forks }: SessionOfJob,
) -> Result<SessionChoice, LaunchError> {
    let id = job.clone();
    let followed = context.store().transact(move |tables| tables.job(&id)).await?;
    let why = match &followed {
        // A one-off owner leaves an earlier owner's queue alone.
        Some(followed) if followed.status == JobStatus::Pending => {
            format!("{job} has no session yet, as it waits for a supervisor; run `drover start` first")
        }
        _ => format!("{job} has no session to carry on in; start a new one with --fresh"),
    };
    let session = followed.and_then(|job| job.session_id).ok_or(ExitReason::Error.because(why))?;
    Ok(SessionChoice::for_session(session, forks))
}

/// The session that a job gets, with a notice for its log if it has to start fresh.
pub(super) async fn plan_session(
    context: &Context,
    jobs: &JobTable,
    choice: SessionChoice,
    subject: Option<Subject>,
    agent: &Agent,
    scope: SessionScope,
) -> Result<(SessionPlan, Option<Event>), LaunchError> {
    let name = agent.name.clone();
    let found = context.store().transact(move |tables| match choice {
        SessionChoice::Fresh => Ok(None),
        SessionChoice::Latest => tables.latest_session(&name, subject.as_ref()),
        SessionChoice::Resume(id) | SessionChoice::Fork(id) => tables.session(&id.to_string()),
    });
    let Some(session) = found.await? else { return Ok((SessionPlan::Fresh, None)) };
    // A reload may have changed the agent while the job waited.
    if choice.required().is_some()
        && let Some(why) = session::mismatch(&session, &scope)
    {
        return Err(ExitReason::Error.because(why).into());
    }
    let is_busy = jobs.uses_session(session.id);
    let reason_to_start_fresh =
        session::reason_to_start_fresh(&session, &scope, is_busy, agent.session.timeout, now());
    Ok(match (choice, reason_to_start_fresh) {
        (SessionChoice::Resume(id), _) => (SessionPlan::Resume(id), None),
        (SessionChoice::Fork(id), _) => (SessionPlan::Fork(id), None),
        (_, None) => (SessionPlan::Continue(session.id), None),
        (_, Some(why)) => {
            (SessionPlan::Fresh, Some(Event::notice(format!("starting a fresh session: {why}"))))
        }
    })
}

/// The job's record, if it has had to wait out a usage limit.
async fn record_before_wait(context: &Context, job: &QueuedJob) -> Result<Option<Job>, StoreError> {
    if job.options.waited.is_none() {
        return Ok(None);
    }
    let id = job.id.clone();
    context.store().transact(move |tables| tables.job(&id)).await
}

fn used_before_wait(job: &QueuedJob, record: Option<&Job>) -> UsedBeforeWait {
    let Some((waited, record)) = job.options.waited.as_ref().zip(record) else {
        return UsedBeforeWait::default();
    };
    UsedBeforeWait {
        time: Duration::from_secs(waited.seconds_run),
        // Each call that met the limit was counted as a turn.
        turns: record.usage.as_ref().map_or(0, |usage| usage.num_turns).saturating_sub(waited.times.into()),
        cost_usd: record.cost_usd.unwrap_or_default(),
        attempts: record.verification.as_ref().map_or(0, |result| result.attempts),
    }
}

/// What the job has left before its wait, or else what its subject's jobs have.
async fn earlier_work(
    context: &Context,
    job: &QueuedJob,
    before_wait: Option<Job>,
) -> Result<Earlier, StoreError> {
    let work = |job: Job| Some(EarlierWork { job: job.id, changes: job.changes? });
    let own = before_wait.and_then(work).filter(|own| !own.changes.is_empty());
    let (None, agent, Some(subject)) = (&own, job.agent.clone(), job.subject.clone()) else {
        return Ok(Earlier { work: own, dropped: None });
    };
    let (completed, last) = (context.store())
        .transact(move |tables| {
            Ok((tables.last_change_of(&agent, &subject)?, tables.last_job_of(&agent, &subject)?))
        })
        .await?;
    let failed = last.filter(|last| last.status != JobStatus::Completed).and_then(work);
    let dropped = failed.filter(|failed| !failed.changes.is_empty() && !failed.changes.published);
    Ok(Earlier { work: completed.and_then(work), dropped: dropped.map(|dropped| dropped.job) })
}

fn prompt_source(context: &Context, job: &QueuedJob, prompt: &SealedText) -> Result<PromptSource, Failure> {
    let text = if job.options.only_publishes {
        return Ok(PromptSource::Answered);
    } else if job.options.waited.as_ref().is_some_and(|waited| waited.has_begun) {
        CARRY_ON.to_owned()
    } else {
        context.config().secrets.unseal(prompt).map_err(|name| {
            ExitReason::Error
                .because(format!("its prompt holds the secret {name}, which has changed or is no longer set"))
        })?
    };
    Ok(PromptSource::Given(Prompt { text, verbatim: job.options.verbatim }))
}
