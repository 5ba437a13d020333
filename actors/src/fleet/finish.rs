//! How jobs end: cancels, outcomes, and the answers to those who wait for them.

use std::sync::Arc;

use drover_config::{Agent, Fleet};

use super::{FleetMsg, Reply, Running, State, answer};
use crate::actor::{Panicked, Task};
use crate::agent::AgentMsg;
use crate::hooks::{Metadata, payload};
use crate::job::{Event, ExitReason, Failure, Job, JobId, JobStatus, Outcome, Progress};
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{Delivery, JobLog, QueryResult, StateDir, StoreError, Tables};
use crate::support::clock::now;
use crate::workspace::Workspace;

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
            self.outage.as_ref().filter(|_| self.running.get(&id).is_some_and(|job| job.unsaved.is_some()))
        {
            let why = format!("{id} has ended, but its outcome is not saved yet: {}", outage.why);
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
        let (agent, since, fleet) = (job.agent.clone(), job.started_at, self.config.clone());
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
        let outcome = outcome.map(|outcome| match fallback.clone().filter(|_| outcome.hold.is_some()) {
            Some(stopped) => Outcome { failure: stopped.failure, ..*outcome },
            None => *outcome,
        });
        let lost = || ExitReason::Interrupted.because("the job's AgentActor crashed").into();
        let mut outcome = outcome.or(fallback).unwrap_or_else(lost);
        match metadata {
            Ok(metadata) => outcome.for_hooks.metadata = metadata.map(Arc::new),
            Err(warning) => {
                let _ = JobLog::open(&self.state, &id, Default::default())
                    .and_then(|log| log.append([Event::warning(&warning)]));
                self.record_progress(id.clone(), Progress::Warning(warning)).await;
            }
        }
        self.commit_outcome(id, outcome).await;
        if let Err(error) = self.state.check_room() {
            self.note_outage(&StoreError::unwritable(&self.state, error));
        }
    }

    /// An outcome that the store will not take is held, with its slot, until it does. It comes after
    /// whatever else the job has reported.
    async fn commit_outcome(&mut self, id: JobId, outcome: Outcome) {
        if self.backlog.is_empty() {
            match self.store_outcome(&id, &outcome).await {
                Ok(()) => return,
                Err(error) => _ = self.note_outage(&error),
            }
        }
        self.running.entry(id).and_modify(|job| job.unsaved = Some(outcome));
    }

    pub(super) async fn store_outcome(&mut self, id: &JobId, outcome: &Outcome) -> Result<(), StoreError> {
        match outcome.hold.clone() {
            Some(hold) if self.wait_out(id, outcome, hold.clone()).await? => Ok(()),
            _ => self.finish(id.clone(), outcome.clone()).await,
        }
    }

    pub(super) async fn finish(&mut self, id: JobId, mut outcome: Outcome) -> Result<(), StoreError> {
        outcome.redact(&self.config.secrets);
        self.state.free_reserve_if_full();
        let (finished, fleet) = (id.clone(), self.config.clone());
        let agent = self.running.get(&id).map(|job| (job.agent.clone(), job.workspace.clone()));
        let rejected = outcome.rejected.clone();
        if let Some(Running { agent, queued, probes, .. }) = self.running.get(&id) {
            if let Some(account) = rejected.as_ref().filter(|_| queued.options.unattended) {
                outcome.for_hooks.alerted = self.rejections.alerted(account, &agent.name);
            }
            if let Some(account) = probes.as_ref().filter(|_| outcome.failure.is_none()) {
                self.rejections.lift(account, &agent.name);
            }
        }
        let job =
            self.store.transact(move |tables| commit(tables, &fleet, agent, &finished, &outcome)).await?;
        if self.running.remove(&id).is_none() {
            self.dequeue(&id);
        }
        let Some((job, hooks)) = job else { return Ok(()) };
        announce_end(&self.state, &job);
        if let Some(account) = rejected {
            self.rejections.add(account, &job.agent, &hooks);
            self.rejections.review(&self.config, &self.me);
        }
        self.post(hooks);
        self.prune_soon();
        self.want_standby(&job.agent);
        self.waiters.remove(&id).into_iter().flatten().for_each(|reply| answer(reply, Ok(job.clone())));
        self.agents.tell(&job.agent, AgentMsg::Review);
        Ok(())
    }

    async fn job(&self, id: JobId) -> Result<Job, Refusal> {
        let missing = RefusalCode::JobNotFound.because(format!("there is no job {id}"));
        self.store.transact(move |tables| tables.job(&id)).await?.ok_or(missing)
    }
}

/// Stores an outcome together with its hooks. They are those of the spec that it ran with, if that is known.
pub(super) fn commit(
    tables: &Tables,
    fleet: &Fleet,
    ran_with: Option<(Arc<Agent>, Workspace)>,
    id: &JobId,
    outcome: &Outcome,
) -> QueryResult<Option<(Job, Vec<Delivery>)>> {
    let Some(job) = tables.finish_job(id, outcome, now())? else { return Ok(None) };
    let agent = ran_with.or(fleet.agents.get(&job.agent).map(|agent| (agent.clone(), Workspace::of(agent))));
    let hooks = agent
        .map(|(agent, workspace)| {
            payload::after_job(&agent, &workspace, &job, &outcome.for_hooks, &fleet.secrets)
        })
        .unwrap_or_default();
    let batch = tables.add_hooks(id, hooks)?;
    Ok(Some((tables.job(id)?.unwrap_or(job), batch)))
}

/// Writes a committed outcome to the job's log and to drover's own.
pub(super) fn announce_end(state: &StateDir, job: &Job) {
    JobLog::close(state, job);
    let (agent, id, status) = (&job.agent, &job.id, job.status);
    match job.exit_reason.zip(job.error.as_deref()).filter(|_| status == JobStatus::Failed) {
        Some((reason, error)) => tracing::warn!(%agent, job = %id, %reason, error, "job failed"),
        None => {
            tracing::info!(%agent, job = %id, seconds = job.duration_seconds, cost_usd = job.cost_usd, "job {status}")
        }
    }
}
