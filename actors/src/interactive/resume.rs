//! `drover sessions resume`: opens one of an agent's sessions for a person.

use std::sync::Arc;

use drover_config::{Agent, Fleet, Login};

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
    let context = Arc::new(LaunchContext::interactive(fleet, agent, state));
    resume(context, session, terminal, progress).await.map_err(|failure| failure.message)
}

async fn resume(
    context: Arc<LaunchContext>,
    session: &SessionSummary,
    terminal: Option<&str>,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Attended, Failure> {
    let LaunchContext { fleet, agent, workspace, .. } = &*context;
    let (backend, login) = (backends::at(session.sandbox), Login::read(&fleet.environment));
    let credential = backend.credential(fleet, agent, login.as_ref());
    backend.check_credential(&credential, agent, now())?;
    backend.check_settings(fleet, agent, workspace, &credential)?;
    let conversation = Conversation::new(SessionPlan::Resume(session.session_id));
    let build = |launcher: &dyn Launcher| invocation::command(&context, launcher, credential, conversation);
    attend(session.sandbox, context.clone(), build, terminal, progress).await
}
