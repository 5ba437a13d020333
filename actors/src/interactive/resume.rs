//! Opens one of an agent's sessions for a person. It is no job, and needs no supervisor.

use std::process::ExitStatus;
use std::sync::Arc;

use drover_config::{Agent, Fleet, Login};

use crate::actor::Reporter;
use crate::job::{ExitReason, Failure, JobId, Place, SessionPlan};
use crate::launcher::docker::Shell;
use crate::launcher::{Command, HostLauncher, JobEvent, JobGuard, credential, settings};
use crate::runtime::claude::{Conversation, invocation};
use crate::runtime::{Order, Prompt, PromptSource, UsedBeforeWait};
use crate::store::{JobLog, SessionSummary, StateDir};
use crate::support::clock::now;
use crate::usage::Meter;
use crate::workspace::Workspace;

pub enum Attended {
    /// `claude` has run on this process's own terminal.
    Exited(ExitStatus),
    InContainer(Box<Shell>),
}

/// `claude` runs where the session's jobs ran, with the agent's settings and credential.
pub async fn resume_session(
    (fleet, agent, state): (Arc<Fleet>, Arc<Agent>, StateDir),
    session: &SessionSummary,
    terminal: Option<&str>,
    progress: &(dyn Fn(&str) + Sync),
) -> Result<Attended, String> {
    let broken = |error: std::io::Error| ExitReason::Error.because(error.to_string());
    let resume = async {
        let (place, login) = (session.sandbox, Login::read(&fleet.environment));
        let credential = credential::choose(&fleet, &agent, place, login.as_ref());
        credential::check(&credential, &agent, place, now())?;
        let workspace = Workspace::of(&agent);
        settings::check(&fleet, &agent, &workspace, place, &credential)?;
        let serve = |event| {
            if let JobEvent::Pass(pass) = event {
                tokio::spawn(pass.serve());
            }
        };
        let order = Arc::new(Order {
            guard: JobGuard::new(JobId::mint(), Reporter::new(serve)),
            log: JobLog::buffered(fleet.secrets.clone()),
            session: SessionPlan::Resume(session.session_id),
            prompt_source: PromptSource::Given(Prompt::default()),
            meter: Meter::new(Reporter::new(drop)),
            allowance: None,
            earlier: UsedBeforeWait::default(),
            warned: Default::default(),
            fleet,
            agent,
            state,
            workspace,
            place,
        });
        if place == Place::Docker {
            return Ok(Attended::InContainer(Box::new(
                Shell::with_claude(order, &credential, terminal, progress).await?,
            )));
        }
        let launcher = HostLauncher::new(order.clone())?;
        let mut args = invocation::arguments(&order, &launcher, &credential)?;
        args.extend(Conversation::new(order.session).arguments());
        let claude = launcher.attended(Command { args, variables: &[], credential: &credential });
        tokio::process::Command::from(claude).status().await.map(Attended::Exited).map_err(broken)
    };
    resume.await.map_err(|failure: Failure| failure.message)
}
