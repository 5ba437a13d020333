//! `drover sessions resume`: opens one of an agent's sessions for a person.

use std::sync::Arc;

use drover_config::{Agent, Fleet, Login};

use super::clone::check_out;
use crate::job::{Failure, SessionPlan};
use crate::launcher::{Attended, LaunchContext, Launcher, attend, backends};
use crate::runtime::claude::{Conversation, invocation};
use crate::store::{SessionSummary, StateDir};
use crate::support::clock::now;

/// Runs `claude` where the session's jobs ran, with the agent's settings and credential.
pub async fn resume_session(
    (fleet, agent, state): (Arc<Fleet>, Arc<Agent>, StateDir),
    session: &SessionSummary,
    terminal: Option<&str>,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Attended, String> {
    let subject = session.subject.clone().and_then(|subject| subject.try_into().ok());
    let context = Arc::new(LaunchContext { subject, ..LaunchContext::interactive(fleet, agent, state) });
    resume(context, session, terminal, progress).await.map_err(|failure| failure.message)
}

async fn resume(
    context: Arc<LaunchContext>,
    session: &SessionSummary,
    terminal: Option<&str>,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Attended, Failure> {
    let LaunchContext { fleet, agent, .. } = &*context;
    let (backend, login) = (backends::at(session.sandbox), Login::read(&fleet.environment));
    let credential = backend.credential(fleet, agent, login.as_ref());
    backend.check_credential(&credential, agent, now())?;
    let conversation = Conversation::new(SessionPlan::Resume(session.session_id));
    let build = async |launcher: &dyn Launcher| {
        check_out(&context, launcher, progress).await?;
        backend.check_settings(fleet, agent, launcher.workspace(), &credential)?;
        invocation::command(&context, launcher, credential, conversation, None)
    };
    attend(session.sandbox, context.clone(), build, terminal, progress).await
}
