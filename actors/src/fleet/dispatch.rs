//! Takes jobs from the queue, as far as admission allows, and hands them to their agents.

use std::sync::Arc;

use bytesize::ByteSize;
use drover_config::Agent;

use super::State;
use super::pauses::Pause;
use crate::agent::AgentMsg;
use crate::job::{ExitReason, Failure, JobId, QueuedJob, SessionChoice, SessionOfJob};
use crate::policy::admission::{Admission, Claim, Decision, Wait};
use crate::store::StoreError;

enum Step {
    Launch(Arc<Agent>, Claim),
    /// The job that it follows has ended, so its session can be looked up.
    FindSession(SessionOfJob),
    Wait(Obstacle),
    Fail(Failure),
}

enum Obstacle {
    Agent,
    SessionOfJob(JobId),
    Paused(Pause),
    Limit(Wait),
}

impl State {
    pub(super) async fn dispatch(&mut self) {
        let (mut admission, mut index) = (self.admission(), 0);
        while !self.shutdown.has_begun()
            && self.writer.outage().is_none()
            && !admission.is_full()
            && let Some(job) = self.queue.get(index)
        {
            let done = match self.next_step(job, &mut admission) {
                Step::Wait(_) => {
                    index += 1;
                    continue;
                }
                Step::Launch(agent, claim) => {
                    let id = job.id.clone();
                    let launched = self.launch(job.clone(), agent, claim.clone()).await;
                    if !self.running.contains_key(&id) {
                        admission.release(&claim);
                    }
                    launched
                }
                Step::FindSession(follows) => self.find_session(index, follows).await,
                Step::Fail(failure) => self.finish(job.id.clone(), failure.into()).await,
            };
            if let Err(error) = done {
                self.writer.check(Err(error));
            }
            // A launch can claim a session that was not known beforehand.
            admission.add_sessions(self.running.values().map(|job| &job.claim));
        }
        if let Err(error) = self.tend_standbys(&mut admission).await {
            self.writer.check(Err(error));
        }
        for spare in admission.evictions {
            self.standbys.evict(&spare);
            self.agents.tell(&spare.agent, AgentMsg::Evict(spare.id));
        }
    }

    async fn find_session(
        &mut self,
        index: usize,
        SessionOfJob { job, forks }: SessionOfJob,
    ) -> Result<(), StoreError> {
        let why = format!("{job} has no session to carry on in; start a new one with --fresh");
        let session = self
            .context
            .store()
            .transact(move |tables| tables.job(&job))
            .await?
            .and_then(|job| job.session_id);
        let QueuedJob { id, options, .. } = &mut self.queue[index];
        let Some(session) = session else {
            let id = id.clone();
            return self.finish(id, ExitReason::Error.because(why).into()).await;
        };
        (options.session, options.follows) = (SessionChoice::for_session(session, forks), None);
        Ok(())
    }

    /// Each queued job, with what holds it up.
    pub(super) fn waiting(&self) -> Vec<(&QueuedJob, String)> {
        let mut admission = self.admission();
        let mut reason = |job: &QueuedJob| match (self.writer.outage(), self.next_step(job, &mut admission)) {
            _ if self.shutdown.has_begun() => "drover is shutting down; it runs at the next start".to_owned(),
            (Some(outage), _) => outage.to_owned(),
            (_, Step::Wait(Obstacle::Limit(limit))) => limit.to_string(),
            (_, Step::Wait(Obstacle::Paused(pause))) => pause.describe(self.context.config()),
            (_, Step::Wait(Obstacle::Agent)) => {
                self.agents.quarantine(&job.agent).unwrap_or_else(|| "the agent is restarting".into())
            }
            (_, Step::Wait(Obstacle::SessionOfJob(job))) => {
                format!("it follows {job}, in that job's session")
            }
            (_, Step::Launch(..) | Step::FindSession(_) | Step::Fail(_)) => "it is next".to_owned(),
        };
        self.queue.iter().map(|job| (job, reason(job))).collect()
    }

    fn admission(&self) -> Admission {
        let spares = self.agents.idle_memory().into_iter();
        Admission::new(
            self.context.capacity(),
            self.running.values().map(|job| &job.claim),
            spares.chain(self.standbys.spares()).collect(),
        )
    }

    fn next_step(&self, job: &QueuedJob, admission: &mut Admission) -> Step {
        let Some(agent) = self.context.config().agents.get(&job.agent) else {
            return Step::Fail(ExitReason::Cancelled.because("its agent was removed from the fleet"));
        };
        if !self.agents.is_up(&job.agent) {
            return Step::Wait(Obstacle::Agent);
        }
        match job.options.follows.clone() {
            Some(follows) if self.holds(&follows.job) => {
                return Step::Wait(Obstacle::SessionOfJob(follows.job));
            }
            Some(follows) => return Step::FindSession(follows),
            None => {}
        }
        let backend = self.context.backend(agent, job.options.no_sandbox);
        if let Some(pause) = self.pauses.of(&self.context, agent, &job.options) {
            return Step::Wait(Obstacle::Paused(pause));
        }
        let memory = backend.job_memory(agent);
        let claim = Claim { agent: job.agent.clone(), memory, session: job.options.session.required() };
        match admission.consider(&claim, agent.instances.max_concurrent.get()) {
            Decision::Start => Step::Launch(agent.clone(), claim),
            Decision::Wait(limit) => Step::Wait(Obstacle::Limit(limit)),
            Decision::Never => Step::Fail(ExitReason::Sandbox.because(format!(
                "the job needs {} of memory, but the whole fleet may use {}; \
                 lower `docker.memory`, or raise `limits.memory`",
                ByteSize(memory),
                ByteSize(self.context.capacity().memory)
            ))),
        }
    }

    pub(super) fn dequeue(&mut self, id: &JobId) {
        if let Some(index) = self.queue.iter().position(|job| job.id == *id) {
            self.queue.remove(index);
        }
    }

    /// Whether the job is queued or running here.
    pub(super) fn holds(&self, id: &JobId) -> bool {
        self.running.contains_key(id) || self.queue.iter().any(|job| job.id == *id)
    }
}
