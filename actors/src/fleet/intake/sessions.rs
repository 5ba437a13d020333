//! Finds the session that a request names.

use super::submission::WantedSession;
use crate::fleet::context::Context;
use crate::job::{Job, JobId, Session, SessionChoice, SessionOfJob, SessionRequest, SessionScope, Subject};
use crate::policy::session;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{QueryResult, Tables};

enum Found {
    Session(Session),
    /// A job that has no session yet.
    StartingJob(JobId, Option<Subject>),
    Nothing,
}

/// The session for a job that would run in `scope`, and its subject. A job that resumes a subject's session takes on
/// that subject.
pub(super) async fn resolve(
    context: &Context,
    request: SessionRequest,
    subject: Option<Subject>,
    scope: SessionScope,
) -> Result<(WantedSession, Option<Subject>), Refusal> {
    let (name, forks) = match request {
        SessionRequest::Latest => return Ok((WantedSession::Choice(SessionChoice::Latest), subject)),
        SessionRequest::Fresh => return Ok((WantedSession::Choice(SessionChoice::Fresh), subject)),
        SessionRequest::Resume(name) => (Some(name), false),
        SessionRequest::Fork(name) => (name, true),
    };
    let missing = RefusalCode::SessionNotFound.because(match &name {
        Some(name) => {
            format!("`{name}` names no session of this fleet; `drover job ID` shows a job's session")
        }
        None => format!("{} has no session to fork yet", scope.agent),
    });
    let unusable = |why| RefusalCode::SessionUnusable.because(format!("{why}; start a new one with --fresh"));
    let (agent, own) = (scope.agent.clone(), subject.clone());
    let found = context.store().transact(move |tables| find(tables, &agent, own.as_ref(), name.as_deref()));
    let (wanted, of_session) = match found.await? {
        Found::Nothing => return Err(missing),
        Found::StartingJob(job, subject) => (WantedSession::OfJob(SessionOfJob { job, forks }), subject),
        Found::Session(session) => match session::mismatch(&session, &scope) {
            Some(why) => return Err(unusable(why)),
            None => (WantedSession::Choice(SessionChoice::for_session(session.id, forks)), session.subject),
        },
    };
    match (subject, of_session.filter(|_| !forks)) {
        (Some(own), Some(other)) if own != other => {
            Err(unusable(format!("that session has the subject `{other}`")))
        }
        (own, other) => Ok((wanted, own.or(other))),
    }
}

/// Looks up the id of a job or of a session. Without a `name`, finds the agent's latest session.
fn find(tables: &Tables, agent: &str, subject: Option<&Subject>, name: Option<&str>) -> QueryResult<Found> {
    let session = match name {
        None => tables.latest_session(agent, subject)?,
        Some(name) => match &tables.jobs_named(name)?[..] {
            [Job { session_id: Some(id), .. }] => tables.session(&id.to_string())?,
            [job] if !job.status.is_final() && *job.agent == *agent => {
                let subject = job.subject.clone().and_then(|subject| subject.try_into().ok());
                return Ok(Found::StartingJob(job.id.clone(), subject));
            }
            _ => tables.session(name)?,
        },
    };
    Ok(session.map_or(Found::Nothing, Found::Session))
}
