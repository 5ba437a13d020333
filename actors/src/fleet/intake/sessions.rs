//! Finds the session that a request names.

use super::submission::WantedSession;
use crate::fleet::context::Context;
use crate::job::{Job, JobId, Session, SessionChoice, SessionOfJob, SessionRequest, SessionScope};
use crate::policy::session;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{QueryResult, Tables};

enum Found {
    Session(Session),
    /// A job that has no session yet.
    StartingJob(JobId),
    Nothing,
}

/// The session for a job that would run in `scope`.
pub(super) async fn resolve(
    context: &Context,
    request: SessionRequest,
    scope: SessionScope,
) -> Result<WantedSession, Refusal> {
    let (name, forks) = match request {
        SessionRequest::Latest => return Ok(WantedSession::Choice(SessionChoice::Latest)),
        SessionRequest::Fresh => return Ok(WantedSession::Choice(SessionChoice::Fresh)),
        SessionRequest::Resume(name) => (Some(name), false),
        SessionRequest::Fork(name) => (name, true),
    };
    let missing = RefusalCode::SessionNotFound.because(match &name {
        Some(name) => {
            format!("`{name}` names no session of this fleet; `drover job ID` shows a job's session")
        }
        None => format!("{} has no session to fork yet", scope.agent),
    });
    let agent = scope.agent.clone();
    match context.store().transact(move |tables| find(tables, &agent, name.as_deref())).await? {
        Found::Nothing => Err(missing),
        Found::StartingJob(job) => Ok(WantedSession::OfJob(SessionOfJob { job, forks })),
        Found::Session(session) => match session::mismatch(&session, &scope) {
            Some(why) => {
                Err(RefusalCode::SessionUnusable.because(format!("{why}; start a new one with --fresh")))
            }
            None => Ok(WantedSession::Choice(SessionChoice::for_session(session.id, forks))),
        },
    }
}

/// Looks up the id of a job or of a session. Without a `name`, finds the agent's latest session.
fn find(tables: &Tables, agent: &str, name: Option<&str>) -> QueryResult<Found> {
    let session = match name {
        None => tables.latest_session(agent)?,
        Some(name) => match &tables.jobs_named(name)?[..] {
            [Job { session_id: Some(id), .. }] => tables.session(&id.to_string())?,
            [job] if !job.status.is_final() && *job.agent == *agent => {
                return Ok(Found::StartingJob(job.id.clone()));
            }
            _ => tables.session(name)?,
        },
    };
    Ok(session.map_or(Found::Nothing, Found::Session))
}
