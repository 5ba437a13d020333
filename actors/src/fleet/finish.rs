//! How jobs end: cancels, outcomes, and the answers to those who wait for them.

use std::sync::Arc;

use drover_config::OnUsageLimit;

use super::pauses::Pause;
use super::reply::{Reply, answer};
use super::{FleetMsg, Running, State, outcomes};
use crate::actor::{Panicked, Task};
use crate::agent::AgentMsg;
use crate::hooks::{HookFacts, Metadata};
use crate::job::{
    Event, ExitReason, Failure, Job, JobId, JobStatus, Outcome, Progress, SessionChoice, UsageLimit,
};
use crate::policy::usage_limit::UsagePause;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{StoreError, Tables};
use crate::support::clock::now;

impl State {
    pub(super) async fn await_job(&mut self, id: JobId, reply: Reply<Job>) {
        if self.holds(&id) {
            self.waiters.entry(id).or_default().push(reply);
        } else {
            answer(reply, self.job(id).await);
        }
    }

    /// Answers once nothing of the job is left.
    pub(super) async fn cancel(&mut self, id: JobId, force: bool, reply: Reply<Job>) {
        let why = ExitReason::Cancelled.because("cancelled on request");
        if let Some(outage) =
            self.writer.outage().filter(|_| self.running.get(&id).is_some_and(|job| job.unsaved.is_some()))
        {
            let why = format!("{id} has ended, but its outcome is not saved yet: {outage}");
            return answer(reply, Err(RefusalCode::StoreError.because(why)));
        }
        if self.running.contains_key(&id) {
            self.stop_job(&id, why, force);
            return self.waiters.entry(id).or_default().push(reply);
        }
        let cancelled = async {
            match self.job(id.clone()).await?.status {
                JobStatus::Pending => self.finish(id.clone(), why.into()).await?,
                status => {
                    return Err(
                        RefusalCode::JobNotRunning.because(format!("{id} has already ended: it is {status}"))
                    );
                }
            }
            self.job(id).await
        };
        answer(reply, cancelled.await);
    }

    pub(super) fn stop_job(&mut self, id: &JobId, why: Failure, force: bool) {
        if let Some(job) = self.running.get_mut(id) {
            job.fallback.get_or_insert(why.clone().into());
            self.agents.tell(&job.claim.agent, AgentMsg::Stop { job: job.run.clone(), why, force });
        }
    }

    /// The job keeps its slot while its metadata is read, so that the next one cannot overwrite that.
    pub(super) async fn job_ended(&mut self, id: JobId, outcome: Option<Box<Outcome>>) {
        let Some(job) = self.running.get_mut(&id).filter(|job| Metadata::is_wanted_by(&job.agent)) else {
            return self.conclude(id, outcome, Ok(None)).await;
        };
        let (agent, since, fleet) = (job.agent.clone(), job.started_at, self.context.config().clone());
        let workspace = job.workspace.clone();
        let read = async move {
            let read = tokio::task::spawn_blocking(move || {
                Metadata::read(&agent, &workspace, since, &fleet.secrets)
            });
            read.await.unwrap_or_else(|error| Err(error.to_string()))
        };
        let report = move |read: Result<_, Panicked>| {
            FleetMsg::MetadataRead(id, outcome, read.unwrap_or_else(|panic| Err(panic.to_string())))
        };
        job.reading = Some(Task::run(&self.me, read, report));
    }

    pub(super) async fn conclude(
        &mut self,
        id: JobId,
        outcome: Option<Box<Outcome>>,
        metadata: Result<Option<Metadata>, String>,
    ) {
        let fallback = self.running.get_mut(&id).and_then(|job| job.fallback.take());
        // A job that was told to stop must not go on to wait.
        let outcome =
            outcome.map(|outcome| match fallback.clone().filter(|_| outcome.usage_limit.is_some()) {
                Some(stopped) => Outcome { failure: stopped.failure, ..*outcome },
                None => *outcome,
            });
        let lost = || ExitReason::Interrupted.because("the job's AgentActor crashed").into();
        let mut facts = HookFacts::default();
        let outcome = outcome.or(fallback).unwrap_or_else(lost);
        match metadata {
            Ok(metadata) => facts.metadata = metadata.map(Arc::new),
            Err(warning) => {
                self.context.store().append_to_log(id.clone(), Event::warning(&warning)).await;
                self.record_progress(id.clone(), Progress::Warning(warning)).await;
            }
        }
        self.commit_outcome(id, outcome, facts).await;
        self.writer.check(self.context.store().check_room().await);
    }

    /// An outcome that the store will not take is held, with its slot, until it does. It comes after
    /// whatever else the job has reported.
    async fn commit_outcome(&mut self, id: JobId, outcome: Outcome, facts: HookFacts) {
        if !self.writer.has_backlog() {
            match self.store_outcome(&id, &outcome, &facts).await {
                Ok(()) => return,
                Err(error) => self.writer.check(Err(error)),
            }
        }
        self.running.entry(id).and_modify(|job| job.unsaved = Some((outcome, facts)));
    }

    pub(super) async fn store_outcome(
        &mut self,
        id: &JobId,
        outcome: &Outcome,
        facts: &HookFacts,
    ) -> Result<(), StoreError> {
        match outcome.usage_limit.clone() {
            Some(limit) if self.wait_out(id, outcome, limit.clone()).await? => Ok(()),
            _ => self.finish_with(id.clone(), outcome.clone(), facts.clone()).await,
        }
    }

    /// Records the limit. Returns whether the job waits it out, or else is to fail.
    async fn wait_out(
        &mut self,
        id: &JobId,
        outcome: &Outcome,
        limit: UsageLimit,
    ) -> Result<bool, StoreError> {
        let Some(job) = self.running.get(id) else { return Ok(false) };
        let mut queued = job.queued.clone();
        let waited = queued.options.waited.get_or_insert_default();
        let pause = UsagePause::new(limit, waited.times, now());
        waited.model.clone_from(&pause.model);
        waited.times += 1;
        waited.seconds_run += job.launched.elapsed().as_secs();
        if let Some(session) = job.claim.session {
            (waited.has_begun, queued.options.session) = (true, SessionChoice::Resume(session));
        }
        let waits =
            job.agent.on_usage_limit == OnUsageLimit::Wait && outcome.reason() == ExitReason::UsageLimit;
        let (stored, requeued, outcome) = (pause.clone(), waits.then(|| queued.clone()), outcome.clone());
        let commit = move |tables: &Tables| {
            tables.add_usage_pause(&stored)?;
            requeued.map_or(Ok(()), |job| tables.requeue_job(&job, &outcome, now()))
        };
        self.context.store().transact(commit).await?;
        let why = Pause::UsageLimit(pause.until).describe(self.context.config());
        self.pauses.add_usage_limit(&self.context, pause);
        if waits {
            tracing::warn!(agent = %queued.agent, job = %id, "{why}");
            let notice = Event::notice(format!("{why}; the job will then carry on in its session"));
            self.context.store().append_to_log(id.clone(), notice).await;
            self.running.remove(id);
            self.queue.push_front(queued);
        }
        Ok(waits)
    }

    pub(super) async fn finish(&mut self, id: JobId, outcome: Outcome) -> Result<(), StoreError> {
        self.finish_with(id, outcome, HookFacts::default()).await
    }

    async fn finish_with(
        &mut self,
        id: JobId,
        mut outcome: Outcome,
        mut facts: HookFacts,
    ) -> Result<(), StoreError> {
        outcome.redact(&self.context.config().secrets);
        self.context.store().free_reserve_if_full().await;
        let (finished, fleet) = (id.clone(), self.context.config().clone());
        let agent = self.running.get(&id).map(|job| (job.agent.clone(), job.workspace.clone()));
        let rejected = outcome.rejected.clone();
        if let Some(Running { agent, queued, probes, .. }) = self.running.get(&id) {
            if let Some(account) = rejected.as_ref().filter(|_| queued.options.unattended) {
                facts.alerted = self.pauses.alerted(account, &agent.name);
            }
            if let Some(account) = probes.as_ref().filter(|_| outcome.failure.is_none()) {
                self.pauses.on_accepted(account, &agent.name);
            }
        }
        let job = self
            .context
            .store()
            .transact(move |tables| outcomes::commit(tables, &fleet, &finished, agent, &outcome, &facts))
            .await?;
        if self.running.remove(&id).is_none() {
            self.dequeue(&id);
        }
        let Some((job, hooks)) = job else { return Ok(()) };
        outcomes::announce(self.context.store(), &job).await;
        if let Some(account) = rejected {
            self.pauses.on_rejected(&self.context, account, &job.agent, &hooks);
        }
        self.outbox.add(hooks);
        self.pruner.run_soon(&self.context);
        self.want_standby(&job.agent);
        self.waiters.remove(&id).into_iter().flatten().for_each(|reply| answer(reply, Ok(job.clone())));
        self.agents.tell(&job.agent, AgentMsg::Review);
        Ok(())
    }

    async fn job(&self, id: JobId) -> Result<Job, Refusal> {
        let missing = RefusalCode::JobNotFound.because(format!("there is no job {id}"));
        self.context.store().transact(move |tables| tables.job(&id)).await?.ok_or(missing)
    }
}
