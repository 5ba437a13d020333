//! The store's side of a launch: the budget, the session, the log, and the mark that the job has run.

use std::sync::Arc;
use std::time::Instant;

use drover_config::Agent;

use super::active::Launch;
use super::past::Past;
use super::table::JobTable;
use super::work::Work;
use crate::fleet::budgets;
use crate::fleet::context::Context;
use crate::job::{
    ChatOrigin, Event, ExitReason, Failure, JobStatus, QueuedJob, SessionChoice, SessionOfJob, SessionPlan,
    SessionScope, Subject,
};
use crate::policy::budget::{self, Allowance};
use crate::policy::session;
use crate::runtime::RunSpec;
use crate::store::StoreError;
use crate::support::clock::now;
use crate::workspace::Workspace;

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
    let past = Past::read(context, &job).await?;
    let used = past.used(&job);
    let allowance = budget::for_job(budgets::left_today(context, &agent).await?, &agent, used.cost_usd);
    let allowance = allowance.filter(|_| !job.options.only_publishes);
    check_allowance(allowance)?;
    let earlier = past.work(context, &job).await?;
    let backend = context.backend(&agent, job.options.no_sandbox);
    let workspace = Workspace::of(&agent);
    let scope = workspace.session_scope(&agent, backend.place());
    let (session, notice) =
        plan_session(context, jobs, job.options.session, job.subject.clone(), &agent, scope).await?;

    let start = match job.options.only_publishes {
        true => Event::notice("drover ended after the change had passed its check; publishing it now"),
        false => Event::system("start", format!("{} runtime, {}", agent.runtime, backend.place())),
    };
    let retry = past.attempts().first().map(|before| Event::notice(format!("a retry of {}", before.id)));
    let sender = job.options.chat.as_deref().map(|ChatOrigin { user, address, .. }| {
        Event::system(
            "start",
            format!("a message on {}, from {user} in {}", address.service.title(), address.channel),
        )
    });
    let first_lines = [start].into_iter().chain(sender).chain(retry).chain(notice).collect();
    let log = context.store().open_log(job.id.clone(), context.config().secrets.clone(), first_lines).await?;

    let (id, runtime, day) = (job.id.clone(), agent.runtime, budgets::today(context));
    let fork_of = if let SessionPlan::Fork(parent) = session { Some(parent) } else { None };
    let (prompt, started_at) = context
        .store()
        .transact(move |tables| tables.launch_job(&id, runtime, fork_of, (now(), day)))
        .await?;
    tracing::info!(agent = %job.agent, job = %job.id, schedule = job.schedule, "job started");

    let work = past.prompt(context, &job, session, &prompt).map(|prompt| {
        let run = RunSpec { session, prompt, used, earlier, messages: past.messages(context) };
        Box::new(Work {
            agent: agent.clone(),
            workspace: workspace.clone(),
            subject: job.subject.clone(),
            issue: job.options.issue.clone(),
            chat: job.options.chat.clone(),
            first_attempt: job.options.retry.as_ref().map(|retry| retry.first.clone()),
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
        SessionChoice::Continue(id) | SessionChoice::Resume(id) | SessionChoice::Fork(id) => {
            tables.session(&id.to_string())
        }
    });
    let session = match (found.await?, choice.required()) {
        (Some(session), _) => session,
        (None, None) => return Ok((SessionPlan::Fresh, None)),
        (None, Some(id)) => {
            let why = format!("session {id} has been pruned; start a new one with --fresh");
            return Err(ExitReason::Error.because(why).into());
        }
    };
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
