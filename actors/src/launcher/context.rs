//! What a launcher knows of the job that it serves.

use std::sync::Arc;

use drover_config::{Agent, Bot, Fleet};

use super::guard::{JobEvent, JobGuard};
use super::reporter::JobReporter;
use crate::actor::Reporter;
use crate::job::{ChatOrigin, JobId, Subject};
use crate::policy::budget::Allowance;
use crate::store::{JobLog, StateDir};
use crate::usage::Meter;
use crate::workspace::Workspace;

/// A job's surroundings. They stay as they were at its launch, whatever is reloaded meanwhile.
///
/// It holds the job's guard, so the job does not end while anything holds it.
pub(crate) struct LaunchContext {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub state: StateDir,
    pub workspace: Workspace,
    pub subject: Option<Subject>,
    /// The words by which its pull request names its issue.
    pub issue: Option<String>,
    /// The message that it answers.
    pub chat: Option<Box<ChatOrigin>>,
    /// The job that it is a retry of, or of whose retries it is one.
    pub first_attempt: Option<JobId>,
    pub budget: Budget,
    pub job: JobReporter,
}

/// What a job has spent, and what it may spend.
pub(crate) struct Budget {
    pub meter: Meter,
    pub allowance: Option<Allowance>,
}

impl LaunchContext {
    /// The message that the job answers, with the bot that has heard it.
    pub fn chat_bot(&self) -> Option<(&ChatOrigin, &Bot)> {
        let origin = self.chat.as_deref()?;
        Some((origin, self.agent.bot(origin.address.service)?))
    }

    /// The context of a person's program. It has no budget and no log, and serves its own gateway pass.
    pub fn interactive(fleet: Arc<Fleet>, agent: Arc<Agent>, state: StateDir) -> Self {
        let serve = |event| {
            if let JobEvent::Pass(pass) = event {
                tokio::spawn(pass.serve());
            }
        };
        let guard = JobGuard::new(JobId::mint(), Reporter::new(serve));
        Self {
            job: JobReporter::new(guard, agent.name.clone(), JobLog::buffered(fleet.secrets.clone())),
            budget: Budget { meter: Meter::new(Reporter::new(drop)), allowance: None },
            workspace: Workspace::of(&agent),
            subject: None,
            issue: None,
            chat: None,
            first_attempt: None,
            fleet,
            agent,
            state,
        }
    }
}
