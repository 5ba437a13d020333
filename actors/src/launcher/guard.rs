//! The guard that keeps a job from ending, and the events that go through it.

use std::sync::{Arc, OnceLock};

use drover_config::Login;
use tokio::sync::{mpsc, oneshot};

use crate::actor::Reporter;
use crate::gateway::Pass;
use crate::job::{Approval, Failure, JobId, Outcome, Progress, SignedAnswer, UserMessage};
use crate::usage::Meter;

/// What a job or a standby reports to the FleetSupervisor.
pub(crate) enum JobEvent {
    Progress(Progress),
    /// The standby takes the job that it was offered.
    Accepted,
    /// What it waits for although it has been launched, or that it waits no longer.
    Waiting(Option<String>),
    /// Its meter has moved.
    Metered(Meter),
    /// The host's login, as the job found it when it chose its credential.
    Login(Option<Login>),
    /// The broker has refused it a call, for want of budget.
    OverBudget,
    /// Its pass, for the GatewayActor to serve.
    Pass(Arc<Pass>),
    ApprovalRequested(Box<Approval>, oneshot::Sender<SignedAnswer>),
    /// The approval with this id has been answered, has run out or was withdrawn.
    ApprovalClosed(String),
    /// Its `claude` takes messages through this, until it has answered.
    Listening(mpsc::UnboundedSender<UserMessage>),
    /// Nothing of the job is left. There is no outcome if a crash took it along.
    Ended(Option<Box<Outcome>>),
}

/// Keeps a job from ending. Everything that acts for the job holds a clone, and the last one to drop reports
/// `Ended`.
#[derive(Clone)]
pub(crate) struct JobGuard(Arc<GuardState>);

struct GuardState {
    id: JobId,
    /// What the job says of itself. `None` if it has left that to a supervisor.
    outcome: OnceLock<Option<Outcome>>,
    crash: OnceLock<Failure>,
    reporter: Reporter<JobEvent>,
}

impl JobGuard {
    pub fn new(id: JobId, reporter: Reporter<JobEvent>) -> Self {
        Self(Arc::new(GuardState { id, outcome: OnceLock::new(), crash: OnceLock::new(), reporter }))
    }

    pub fn id(&self) -> &JobId {
        &self.0.id
    }

    pub fn reporter(&self) -> Reporter<JobEvent> {
        self.0.reporter.clone()
    }

    /// Sets the outcome. The first one stands.
    pub fn conclude(&self, outcome: Outcome) {
        self.0.outcome.get_or_init(|| Some(outcome));
    }

    /// Leaves the outcome to a supervisor, since the job's ContainerActor is gone. The job sees only the symptom, and
    /// may see it before the supervisor hears of the crash.
    pub fn leave_to_supervisor(&self) {
        self.0.outcome.get_or_init(|| None);
    }

    /// Names a crash of one of the job's actors. It is the outcome of a job that gives none.
    pub fn note_crash(&self, crash: Failure) {
        self.0.crash.get_or_init(|| crash);
    }
}

impl Drop for GuardState {
    fn drop(&mut self) {
        let outcome = self.outcome.take().flatten().or(self.crash.take().map(Outcome::from));
        self.reporter.report(JobEvent::Ended(outcome.map(Box::new)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::job::ExitReason;

    fn fail(guard: &JobGuard) {
        guard.conclude(ExitReason::Error.because("claude was lost").into());
    }

    fn crash(guard: &JobGuard) {
        guard.note_crash(ExitReason::Sandbox.because("an actor crashed"));
    }

    fn reason_after(steps: &[fn(&JobGuard)]) -> Option<ExitReason> {
        let (sender, events) = mpsc::channel();
        let guard = JobGuard::new(JobId::mint(), Reporter::new(move |event| drop(sender.send(event))));
        steps.iter().for_each(|step| step(&guard));
        drop(guard);
        let Ok(JobEvent::Ended(outcome)) = events.try_recv() else { panic!("the job has not ended") };
        outcome.map(|outcome| outcome.reason())
    }

    #[test]
    fn a_crash_is_the_outcome_whether_it_is_heard_of_before_or_after_its_symptom() {
        let leave = JobGuard::leave_to_supervisor;
        for steps in [[crash, leave, fail], [leave, crash, fail], [leave, fail, crash]] {
            assert_eq!(reason_after(&steps), Some(ExitReason::Sandbox));
        }
        assert_eq!(reason_after(&[leave, fail]), None, "the fleet names an AgentActor's crash");
    }

    #[test]
    fn a_crash_does_not_hide_a_failure_of_the_jobs_own() {
        assert_eq!(reason_after(&[fail, crash]), Some(ExitReason::Error));
        assert_eq!(reason_after(&[crash, fail]), Some(ExitReason::Error));
    }
}
