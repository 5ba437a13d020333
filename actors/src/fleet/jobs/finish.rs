//! Stores how a job has ended, and takes it out of the table or back to the queue.

use drover_config::OnUsageLimit;

use super::active::{ActiveJob, Ending};
use super::table::JobTable;
use crate::fleet::context::Context;
use crate::fleet::outbox::Outbox;
use crate::fleet::outcomes::{self, Committed};
use crate::fleet::pauses::{Pause, Pauses};
use crate::fleet::reply::{Reply, answer};
use crate::hooks::HookFacts;
use crate::job::{Event, Failure, Job, JobId, Outcome, QueuedJob, Run, SessionChoice};
use crate::policy::usage_limit::UsagePause;
use crate::refusal::Refusal;
use crate::store::{StoreError, Tables};
use crate::support::clock::now;

/// The parts that a job's end changes. If the store fails, the job stays where it is in the table.
pub(super) struct Finisher<'a> {
    pub context: &'a Context,
    pub jobs: &'a mut JobTable,
    pub pauses: &'a mut Pauses,
    pub outbox: &'a mut Outbox,
}

impl Finisher<'_> {
    /// Ends a job that is still queued.
    pub async fn fail(&mut self, id: JobId, failure: Failure) -> Result<(), StoreError> {
        self.commit(id, failure.into(), HookFacts::default()).await
    }

    /// Stores the outcome of an active job that has ended.
    pub async fn save(&mut self, id: JobId) -> Result<(), StoreError> {
        let Some(job) = self.jobs.active(&id) else { return Ok(()) };
        let Some(Ending { outcome, metadata }) = job.ending().cloned() else { return Ok(()) };
        let launch = job.launch();
        if job.goes_back_to_queue() {
            let queued = launch.queued.clone();
            let stored = queued.clone();
            self.context.store().transact(move |tables| tables.requeue_job(&stored, &outcome, now())).await?;
            self.context.store().append_to_log(id, Event::notice("the job has gone back to the queue")).await;
            self.jobs.requeue(queued);
            return Ok(());
        }
        if let Some(limit) = outcome.usage_limit.clone() {
            let earlier_waits = launch.queued.options.waited.as_ref().map_or(0, |waited| waited.times);
            let pause = UsagePause::new(limit, earlier_waits, now());
            if launch.agent.on_usage_limit == OnUsageLimit::Wait && outcome.could_wait() {
                let queued = after_wait(job, &pause);
                return self.requeue(queued, outcome, pause).await;
            }
            let stored = pause.clone();
            self.context.store().transact(move |tables| tables.add_usage_pause(&stored)).await?;
            self.pauses.add_usage_limit(self.context, pause);
        }
        let mut facts = HookFacts { metadata, ..HookFacts::default() };
        if let Some(account) = &outcome.rejected
            && launch.queued.options.unattended
        {
            facts.alerted = self.pauses.alerted(account, &launch.agent.name);
        }
        if let Some(account) = &launch.probes
            && outcome.failure.is_none()
        {
            self.pauses.on_accepted(account, &launch.agent.name);
        }
        self.commit(id, outcome, facts).await
    }

    async fn commit(&mut self, id: JobId, mut outcome: Outcome, facts: HookFacts) -> Result<(), StoreError> {
        let (store, fleet) = (self.context.store(), self.context.config().clone());
        outcome.redact(&fleet.secrets);
        let rejected = outcome.rejected.clone();
        let launch = self.jobs.active(&id).map(ActiveJob::launch);
        let ran_with = launch.map(|launch| (launch.agent.clone(), launch.workspace.clone()));
        let job = id.clone();
        store.free_reserve_if_full().await;
        let committed = store
            .transact(move |tables| outcomes::commit(tables, &fleet, &job, ran_with, outcome, facts))
            .await?;

        let Some(committed) = committed else {
            self.jobs.finish(&id);
            return Ok(());
        };
        if let Some(account) = rejected {
            self.pauses.on_rejected(self.context, account, &committed.job.agent, &committed.hooks);
        }
        self.follow_up(committed).await;
        Ok(())
    }

    /// Brings the table, the logs and those who wait up to date with an end that is stored.
    pub async fn follow_up(&mut self, Committed { job, hooks, queued, frees }: Committed) {
        let waiters = self.jobs.finish(&job.id);
        outcomes::announce(self.context.store(), &job).await;
        self.outbox.add(hooks);
        if self.context.is_supervisor() || self.jobs.has_taken_on(&job.run_id) {
            self.jobs.enqueue(queued);
        }
        frees.into_iter().for_each(|agent| self.jobs.note_end_of_run(agent));
        for reply in waiters {
            answer(reply, Ok(job.clone()));
        }
        for reply in self.jobs.take_run_waiters(&job.run_id) {
            self.wait_for_run(job.run_id.clone(), reply).await;
        }
    }

    /// Answers with the run and its last job, once that has ended.
    pub async fn wait_for_run(&mut self, id: JobId, reply: Reply<(Run, Job)>) {
        if self.jobs.has_job_of(&id) {
            return self.jobs.add_run_waiter(id, reply);
        }
        let read = move |tables: &Tables| {
            let Some(run) = tables.run(&id)? else { return Ok(Err(Refusal::job_was_forgotten(&id))) };
            let last = tables.existing_job(run.jobs.last().map_or(&id, |last| &last.id))?;
            Ok(match run.jobs.iter().find(|job| !job.status.is_final()) {
                Some(left) => Err(Refusal::waits_for_supervisor(&left.id)),
                None => Ok((run, last)),
            })
        };
        answer(reply, self.context.store().transact(read).await.unwrap_or_else(|error| Err(error.into())));
    }

    /// Puts a job back into the queue, together with the pause that it waits out.
    async fn requeue(
        &mut self,
        job: QueuedJob,
        outcome: Outcome,
        pause: UsagePause,
    ) -> Result<(), StoreError> {
        let (stored_job, stored_pause) = (job.clone(), pause.clone());
        let commit = move |tables: &Tables| {
            tables.add_usage_pause(&stored_pause)?;
            tables.requeue_job(&stored_job, &outcome, now())
        };
        self.context.store().transact(commit).await?;

        let why = Pause::UsageLimit(pause.until).describe(self.context.config());
        tracing::warn!(agent = %job.agent, job = %job.id, "{why}");
        let notice = Event::notice(format!("{why}; the job will then carry on in its session"));
        self.context.store().append_to_log(job.id.clone(), notice).await;
        self.pauses.add_usage_limit(self.context, pause);
        self.jobs.requeue(job);
        Ok(())
    }
}

/// The job as it is to be launched again, once `pause` is over.
fn after_wait(job: &ActiveJob, pause: &UsagePause) -> QueuedJob {
    let mut queued = job.launch().queued.clone();
    let waited = queued.options.waited.get_or_insert_default();
    waited.model.clone_from(&pause.model);
    waited.times += 1;
    waited.seconds_run += job.launch().launched.elapsed().as_secs();
    if let Some(session) = job.claim().session {
        waited.has_begun = true;
        queued.options.switch_session(SessionChoice::Resume(session));
    }
    queued
}
