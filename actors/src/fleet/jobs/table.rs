//! The `JobTable`: every job that this owner has accepted and not finished, and the callers who wait for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_config::AgentName;
use uuid::Uuid;

use super::active::{ActiveJob, Launch, MetadataResult, Start};
use super::effect::{Effect, Effects};
use super::queue::Queue;
use crate::fleet::reply::{Reply, answer};
use crate::gateway::Pass;
use crate::job::{Approval, Failure, Job, JobId, QueuedJob, Run, SessionChoice, SignedAnswer, UserMessage};
use crate::launcher::JobEvent;
use crate::policy::admission::Claim;
use crate::refusal::Refusal;

/// The unfinished jobs, each queued or active. One enters, moves or leaves only after the store has committed that.
#[derive(Default)]
pub(crate) struct JobTable {
    queue: Queue,
    active: HashMap<JobId, ActiveJob>,
    waiters: HashMap<JobId, Vec<Reply<Job>>>,
    run_waiters: HashMap<JobId, Vec<Reply<(Run, Job)>>>,
    /// The runs that a one-off owner has been asked for. It leaves the retries and stages of others in the store.
    runs: HashSet<JobId>,
    effects: Effects,
}

impl JobTable {
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Whether the job is queued or active. It is mostly asked of a new job, so the search starts at the end.
    pub fn contains(&self, id: &JobId) -> bool {
        self.active.contains_key(id) || self.queue.iter().rev().any(|job| job.id == *id)
    }

    /// Whether a job of the run is queued or active.
    pub fn has_job_of(&self, run: &JobId) -> bool {
        let active = self.active.values().map(|job| &job.launch().queued);
        active.chain(self.queue.iter().rev()).any(|job| job.run == *run)
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    pub fn has_active_job(&self, agent: &AgentName) -> bool {
        self.claims().any(|claim| claim.agent == *agent)
    }

    /// How many of the agent's jobs are queued or active.
    pub fn count_of(&self, agent: &AgentName) -> usize {
        self.queue.counts_of(agent).all + self.claims().filter(|claim| claim.agent == *agent).count()
    }

    /// How many of the agent's jobs with a subject are queued, and how many are active.
    pub fn count_with_subject(&self, agent: &AgentName) -> (usize, usize) {
        let active = self.active.values().map(|job| &job.launch().queued);
        let active = active.filter(|job| job.agent == *agent && job.subject.is_some());
        (self.queue.counts_of(agent).with_subject, active.count())
    }

    /// Whether every active job has ended, and only waits for the store.
    pub fn is_drained(&self) -> bool {
        self.active.values().all(|job| job.ending().is_some())
    }

    pub fn passes(&self) -> impl Iterator<Item = &Arc<Pass>> {
        self.active.values().filter_map(ActiveJob::pass)
    }

    /// The tool calls that wait for a person, oldest first.
    pub fn approvals(&self) -> Vec<Approval> {
        let mut all: Vec<_> = self.active.values().flat_map(ActiveJob::approvals).cloned().collect();
        all.sort_by_key(|approval| approval.requested_at);
        all
    }

    pub fn answer_approval(&mut self, id: &str, answer: SignedAnswer) -> Result<Approval, Refusal> {
        if let Some((approval, reply)) = self.active.values_mut().find_map(|job| job.take_approval(id))
            && reply.send(answer).is_ok()
        {
            return Ok(approval);
        }
        Err(Refusal::no_such_approval(id))
    }

    /// A retry goes to the head of the queue, so that no later job of its subject overtakes it.
    pub fn enqueue(&mut self, jobs: impl IntoIterator<Item = QueuedJob>) {
        for job in jobs {
            if job.options.retry.is_some() { self.queue.push_front(job) } else { self.queue.push_back(job) }
        }
    }

    pub fn take_on_run(&mut self, run: JobId) {
        self.runs.insert(run);
    }

    pub(super) fn has_taken_on(&self, run: &JobId) -> bool {
        self.runs.contains(run)
    }

    /// Has the agent look at its schedules, one of whose runs has ended.
    pub(super) fn note_end_of_run(&mut self, agent: AgentName) {
        self.effects.push_back(Effect::Finished(agent));
    }

    pub(super) fn send(&mut self, id: &JobId, message: UserMessage) {
        if let Some(job) = self.active.get_mut(id) {
            job.send(message);
        }
    }

    pub fn stop_all(&mut self, why: &Failure) {
        for job in self.active.values_mut() {
            job.stop(why.clone(), false, &mut self.effects);
        }
    }

    /// Sends the launched jobs of these agents that still wait for a place back to the queue.
    pub fn recall(&mut self, is_meant: impl Fn(&AgentName) -> bool, why: &Failure) {
        for job in self.active.values_mut().filter(|job| is_meant(&job.claim().agent)) {
            job.recall(why, &mut self.effects);
        }
    }

    pub fn stop_jobs_of(&mut self, agent: &AgentName, why: &Failure) {
        for job in self.active.values_mut().filter(|job| job.claim().agent == *agent) {
            job.stop(why.clone(), false, &mut self.effects);
        }
    }

    /// Answers all who still wait, as drover exits. `refusal` is told whether the job has an unsaved outcome.
    pub fn refuse_waiters(&mut self, refusal: impl Fn(&JobId, bool) -> Refusal) {
        for (id, waiters) in self.waiters.drain() {
            let refusal = refusal(&id, self.active.contains_key(&id));
            for reply in waiters {
                answer(reply, Err(refusal.clone()));
            }
        }
        for (run, waiters) in self.run_waiters.drain() {
            let unsaved = self.active.values().map(|job| &job.launch().queued).find(|job| job.run == run);
            let Some(job) = unsaved.or(self.queue.iter().find(|job| job.run == run)) else { continue };
            waiters.into_iter().for_each(|reply| answer(reply, Err(refusal(&job.id, unsaved.is_some()))));
        }
    }

    pub(super) fn active(&self, id: &JobId) -> Option<&ActiveJob> {
        self.active.get(id)
    }

    pub(super) fn all_active(&self) -> impl Iterator<Item = &ActiveJob> {
        self.active.values()
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.active.values().map(ActiveJob::claim)
    }

    pub(super) fn uses_session(&self, session: Uuid) -> bool {
        self.claims().any(|claim| claim.session == Some(session))
    }

    /// The active job whose guard has the id `guard_id`.
    pub(super) fn job_of_guard(&self, guard_id: &JobId) -> Option<JobId> {
        self.active.values().find(|job| job.guard_id() == guard_id).map(|job| job.id().clone())
    }

    pub(super) fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Keeps `reply` until the job, which must be in the table, has finished.
    pub(super) fn add_waiter(&mut self, id: JobId, reply: Reply<Job>) {
        self.waiters.entry(id).or_default().push(reply);
    }

    /// Keeps `reply` until the table has no job of the run.
    pub(super) fn add_run_waiter(&mut self, run: JobId, reply: Reply<(Run, Job)>) {
        self.run_waiters.entry(run).or_default().push(reply);
    }

    /// Those who wait for the run, if the table has no job of it.
    pub(super) fn take_run_waiters(&mut self, run: &JobId) -> Vec<Reply<(Run, Job)>> {
        if !self.run_waiters.contains_key(run) || self.has_job_of(run) {
            return Vec::new();
        }
        self.run_waiters.remove(run).unwrap_or_default()
    }

    /// Gives a queued job the session of the job that it follows.
    pub(super) fn set_session(&mut self, id: &JobId, session: SessionChoice) {
        self.queue.set_session(id, session);
    }

    /// Makes a queued job active.
    pub(super) fn launch(&mut self, launch: Launch, claim: Claim, start: Start) {
        self.queue.remove(&launch.queued.id);
        let job = ActiveJob::new(launch, claim, start, &mut self.effects);
        self.active.insert(job.id().clone(), job);
    }

    pub(super) fn on_event(&mut self, id: &JobId, event: JobEvent) {
        if let Some(job) = self.active.get_mut(id) {
            job.on_event(event, &mut self.effects);
        }
    }

    pub(super) fn on_metadata(&mut self, id: &JobId, metadata: MetadataResult) {
        if let Some(job) = self.active.get_mut(id) {
            job.on_metadata(metadata, &mut self.effects);
        }
    }

    /// Tells an active job to stop. With `force`, its process is killed at once.
    pub(super) fn stop(&mut self, id: &JobId, why: Failure, force: bool) {
        if let Some(job) = self.active.get_mut(id) {
            job.forgo_queue();
            job.stop(why, force, &mut self.effects);
        }
    }

    /// Puts an active job that is to wait at the head of the queue.
    pub(super) fn requeue(&mut self, job: QueuedJob) {
        self.active.remove(&job.id);
        self.queue.push_front(job);
    }

    /// Removes a job whose outcome is stored. Returns those who wait for it.
    pub(super) fn finish(&mut self, id: &JobId) -> Vec<Reply<Job>> {
        let agent = match self.active.remove(id) {
            Some(job) => Some(job.claim().agent.clone()),
            None => self.queue.remove(id).map(|job| job.agent),
        };
        self.effects.extend(agent.map(Effect::Finished));
        self.waiters.remove(id).unwrap_or_default()
    }
}
