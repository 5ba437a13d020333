//! The guard that keeps a job from ending, and the events that go through it.

use std::sync::{Arc, OnceLock};

use drover_config::Login;
use tokio::sync::oneshot;

use crate::actor::Reporter;
use crate::gateway::Pass;
use crate::job::{Answer, Approval, JobId, Outcome, Progress};
use crate::usage::Meter;

/// What a job or a standby reports to the FleetSupervisor.
pub(crate) enum JobEvent {
    Progress(Progress),
    /// The standby takes the job that it was offered.
    Accepted,
    /// Its meter has moved.
    Metered(Meter),
    /// The host's login, as the job found it when it chose its credential.
    Login(Option<Login>),
    /// The broker has refused it a call, for want of budget.
    OverBudget,
    /// Its pass, for the GatewayActor to serve.
    Pass(Arc<Pass>),
    ApprovalRequested(Box<Approval>, oneshot::Sender<Answer>),
    /// The approval with this id has been answered, has run out or was withdrawn.
    ApprovalClosed(String),
    /// Nothing of the job is left. There is no outcome if a crash took it along.
    Ended(Option<Box<Outcome>>),
}

/// Keeps a job from ending. Everything that acts for the job holds a clone, and the last one to drop reports
/// `Ended`.
#[derive(Clone)]
pub(crate) struct JobGuard(Arc<GuardState>);

struct GuardState {
    id: JobId,
    outcome: OnceLock<Outcome>,
    reporter: Reporter<JobEvent>,
}

impl JobGuard {
    pub fn new(id: JobId, reporter: Reporter<JobEvent>) -> Self {
        Self(Arc::new(GuardState { id, outcome: OnceLock::new(), reporter }))
    }

    pub fn id(&self) -> &JobId {
        &self.0.id
    }

    pub fn reporter(&self) -> Reporter<JobEvent> {
        self.0.reporter.clone()
    }

    /// Sets the outcome. The first one stands.
    pub fn conclude(&self, outcome: impl Into<Outcome>) {
        self.0.outcome.get_or_init(|| outcome.into());
    }
}

impl Drop for GuardState {
    fn drop(&mut self) {
        self.reporter.report(JobEvent::Ended(self.outcome.take().map(Box::new)));
    }
}
