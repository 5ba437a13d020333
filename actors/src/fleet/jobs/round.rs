//! One walk through the queue, which decides what happens to each job. It does no I/O.

use std::collections::HashSet;
use std::sync::Arc;

use bytesize::ByteSize;
use drover_config::{Agent, AgentName};

use super::table::JobTable;
use crate::fleet::pauses::Pause;
use crate::job::{ExitReason, Failure, JobId, QueuedJob, SessionOfJob, Subject};
use crate::policy::admission::{Admission, Capacity, Claim, Decision, IdleMemory, Wait};

pub(crate) struct Round {
    admission: Admission,
    capacity: Capacity,
    /// How many jobs at the head of the queue have been found to wait.
    waiting: usize,
    /// The job of the latest step, if that was a launch.
    launching: Option<(QueuedJob, Claim)>,
    /// The subjects of the active jobs, and of those that were found to wait. Later jobs must not overtake them.
    taken_subjects: HashSet<(AgentName, Subject)>,
}

/// How a queued job stands with the rest of the fleet, limits aside.
pub(super) enum Readiness {
    AgentRemoved,
    AgentDown,
    Paused(Pause),
    Ready { agent: Arc<Agent>, memory: u64 },
}

/// What is to be done for a queued job.
pub(super) enum Step {
    Launch(Arc<Agent>, Claim),
    /// Look up the session of the job that it follows, which has ended.
    FindSession(SessionOfJob),
    Fail(Failure),
}

/// What a queued job waits for.
pub(super) enum Obstacle {
    AgentDown,
    Follows(JobId),
    SubjectTaken(Subject),
    Paused(Pause),
    Limit(Wait),
}

impl Round {
    pub(super) fn new(jobs: &JobTable, capacity: Capacity, idle_memory: Vec<IdleMemory>) -> Self {
        let admission = Admission::new(capacity, jobs.claims(), idle_memory);
        let taken_subjects = jobs.all_active().filter_map(|job| subject_of(&job.launch().queued)).collect();
        Self { admission, capacity, waiting: 0, launching: None, taken_subjects }
    }

    /// The oldest job that need not wait, and its step. The caller carries that out before it asks again.
    pub(super) fn next(
        &mut self,
        jobs: &JobTable,
        readiness: impl Fn(&QueuedJob) -> Readiness,
    ) -> Option<(QueuedJob, Step)> {
        self.count_launch(jobs);
        while !self.admission.is_full() {
            let job = jobs.queue().get(self.waiting)?;
            let Ok(step) = self.consider(jobs, job, readiness(job)) else {
                self.waiting += 1;
                continue;
            };
            if let Step::Launch(_, claim) = &step {
                self.launching = Some((job.clone(), claim.clone()));
            }
            return Some((job.clone(), step));
        }
        None
    }

    /// A job's step, or what it waits for. A launch is counted against the limits.
    pub(super) fn consider(
        &mut self,
        jobs: &JobTable,
        job: &QueuedJob,
        readiness: Readiness,
    ) -> Result<Step, Obstacle> {
        let subject = subject_of(job);
        let step = match subject.clone().filter(|subject| self.taken_subjects.contains(subject)) {
            Some((_, subject)) => Err(Obstacle::SubjectTaken(subject)),
            None => self.step(jobs, job, readiness),
        };
        if matches!(step, Ok(Step::Launch(..)) | Err(_)) {
            self.taken_subjects.extend(subject);
        }
        step
    }

    fn step(&mut self, jobs: &JobTable, job: &QueuedJob, readiness: Readiness) -> Result<Step, Obstacle> {
        match (readiness, job.options.follows.clone()) {
            (Readiness::AgentRemoved, _) => Ok(Step::Fail(agent_removed())),
            (Readiness::AgentDown, _) => Err(Obstacle::AgentDown),
            (_, Some(follows)) if jobs.contains(&follows.job) => Err(Obstacle::Follows(follows.job)),
            (_, Some(follows)) => Ok(Step::FindSession(follows)),
            (Readiness::Paused(pause), None) => Err(Obstacle::Paused(pause)),
            (Readiness::Ready { agent, memory }, None) => {
                let claim = Claim { agent: job.agent.clone(), memory, session: job.options.session.named() };
                self.admit(agent, claim)
            }
        }
    }

    /// What the round has left over, and the evictions that it asks for.
    pub(super) fn leftover(&mut self, jobs: &JobTable) -> &mut Admission {
        self.count_launch(jobs);
        &mut self.admission
    }

    /// Goes on through the jobs that have joined the queue since the round ended. False if a new round could do
    /// anything for them: launch one, or free memory for it.
    pub(super) fn leaves_new_jobs_waiting(
        &mut self,
        jobs: &JobTable,
        readiness: impl Fn(&QueuedJob) -> Readiness,
    ) -> bool {
        let was_short = self.admission.is_short_of_memory();
        self.next(jobs, readiness).is_none() && self.admission.is_short_of_memory() == was_short
    }

    fn admit(&mut self, agent: Arc<Agent>, claim: Claim) -> Result<Step, Obstacle> {
        match self.admission.consider(&claim, agent.instances.max_concurrent.get()) {
            Decision::Start => Ok(Step::Launch(agent, claim)),
            Decision::Wait(limit) => Err(Obstacle::Limit(limit)),
            Decision::Never => Ok(Step::Fail(ExitReason::Sandbox.because(format!(
                "the job needs {} of memory, but the whole fleet may use {}; \
                 lower `docker.memory`, or raise `limits.memory`",
                ByteSize(claim.memory),
                ByteSize(self.capacity.memory)
            )))),
        }
    }

    /// Corrects the count for the latest launch. It may have failed, or have taken a session that was not known.
    fn count_launch(&mut self, jobs: &JobTable) {
        let Some((job, claim)) = self.launching.take() else { return };
        match jobs.active(&job.id) {
            Some(job) => self.admission.add_session(job.claim()),
            None => {
                self.admission.release(&claim);
                subject_of(&job).inspect(|subject| _ = self.taken_subjects.remove(subject));
            }
        }
    }
}

fn subject_of(job: &QueuedJob) -> Option<(AgentName, Subject)> {
    job.subject.clone().map(|subject| (job.agent.clone(), subject))
}

/// The end of a queued job whose agent is no longer in the config.
pub(super) fn agent_removed() -> Failure {
    ExitReason::Cancelled.because("its agent was removed from the fleet")
}
