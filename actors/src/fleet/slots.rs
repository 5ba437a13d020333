//! How the slots of schedules get into the queue.

use drover_config::{Agent, AgentName, Login, Schedule};

use super::intake::{configured_prompt, with_outside_text};
use super::{FleetMsg, State};
use crate::actor::tell;
use crate::agent::{AgentMsg, DueAction, ScheduledRun};
use crate::job::{JobId, LaunchOptions, QueuedJob, SessionChoice, TriggerType};
use crate::store::{CursorMove, NewJob, QueryResult, Skip, StoreError, Tables};
use crate::support::clock::now;

impl State {
    /// It is settled along with all that reach the mailbox meanwhile, so they share one write to the disk.
    pub(super) fn note_slot(&mut self, agent: AgentName, slot: ScheduledRun) {
        if self.due.is_empty() {
            tell(&self.me, FleetMsg::SettleSlots);
        }
        self.due.push((agent, slot));
    }

    /// Moves the schedules' cursors and queues the slots' jobs, in one transaction.
    pub(super) async fn settle_slots(&mut self) {
        let (mut slots, mut entries, mut ahead) = (std::mem::take(&mut self.due), Vec::new(), Vec::new());
        for (name, slot) in &mut slots {
            let Some(agent) = self.context.config().agents.get(name).filter(|_| !self.shutdown.has_begun())
            else {
                continue;
            };
            let Some(schedule) = agent.schedules.get(&slot.schedule).filter(|one| one.enabled) else {
                continue;
            };
            if matches!(slot.action, DueAction::Run { .. })
                && let Ok(Some(why)) = self.reason_to_skip(agent, &ahead).await
            {
                tracing::warn!(agent = %name, schedule = slot.schedule, "skipped a run: {why:?}");
                slot.action = DueAction::Skip(Skip::because(why));
            }
            let (job, skip) = match &slot.action {
                DueAction::Run { gate_output } => {
                    (Some(self.scheduled_job(agent, schedule, slot, gate_output)), None)
                }
                DueAction::Skip(skip) => (None, Some(skip.clone())),
                DueAction::OnlyMoveCursor => (None, None),
            };
            ahead.extend(job.is_some().then(|| name.clone()));
            entries.push((
                name.clone(),
                CursorMove { schedule: slot.schedule.clone(), to: slot.cursor.clone(), skip },
                job,
            ));
        }
        let commit = |tables: &Tables| {
            entries
                .into_iter()
                .map(|(agent, advance, job)| enqueue_scheduled(tables, &agent, &advance, job))
                .collect()
        };
        match self.context.store().transact::<Vec<_>>(commit).await {
            Ok(queued) => {
                self.scheduled_jobs += queued.iter().flatten().count();
                self.queue.extend(queued.into_iter().flatten());
            }
            Err(error) => {
                return {
                    self.deferred.append(&mut slots);
                    self.writer.check(Err(error))
                };
            }
        }
        for (name, ScheduledRun { schedule, action, .. }) in slots {
            match action {
                DueAction::Skip(Skip { why, gate_is_broken: true }) => {
                    tracing::warn!(agent = %name, schedule, "skipped a run: {why:?}")
                }
                DueAction::Skip(Skip { why, .. }) => {
                    tracing::info!(agent = %name, schedule, "skipped a run: {why:?}")
                }
                _ => {}
            }
            self.agents.tell(&name, AgentMsg::Settled(schedule));
        }
    }

    async fn reason_to_skip(&self, agent: &Agent, ahead: &[AgentName]) -> Result<Option<String>, StoreError> {
        if let Some(why) =
            self.budget_is_spent(agent).await?.or_else(|| self.queue_is_full(&agent.name, ahead))
        {
            return Ok(Some(why));
        }
        let (backend, environment) = (self.context.backend(agent, false), &self.context.config().environment);
        let chosen = backend.credential(self.context.config(), agent, Login::read(environment).as_ref());
        let Err(flaw) = backend.check_credential(&chosen, agent, now()) else { return Ok(None) };
        // One job fails with it, so that its hooks raise the alarm.
        let name = agent.name.clone();
        let last = self.context.store().transact(move |tables| tables.last_finished_job(&name)).await?;
        Ok(last.is_some_and(|job| flaw.has_failed(&job, &chosen)).then(|| flaw.to_string()))
    }

    fn scheduled_job(
        &self,
        agent: &Agent,
        schedule: &Schedule,
        slot: &ScheduledRun,
        gate_output: &str,
    ) -> NewJob {
        let verbatim = !gate_output.is_empty();
        let mut prompt = configured_prompt(agent, Some(schedule)).to_owned();
        if verbatim {
            prompt = with_outside_text(&prompt, "gate-output", gate_output);
        }
        let options =
            LaunchOptions { verbatim, unattended: true, ..LaunchOptions::new(SessionChoice::of(schedule)) };
        let schedule = Some(slot.schedule.clone());
        NewJob {
            queued: QueuedJob { id: JobId::mint(), agent: agent.name.clone(), schedule, options },
            trigger_type: TriggerType::Schedule,
            created_at: now(),
            due_at: Some(slot.cursor.position),
            delivery: None,
            runtime: agent.runtime,
            prompt: self.context.config().secrets.seal(&prompt),
        }
    }
}

fn enqueue_scheduled(
    tables: &Tables,
    agent: &AgentName,
    advance: &CursorMove,
    job: Option<NewJob>,
) -> QueryResult<Option<QueuedJob>> {
    // Things may have moved on while a gate ran, or while the agent restarted.
    let record = tables.schedule(agent, &advance.schedule)?;
    if record.paused || record.busy {
        return Ok(None);
    }
    tables.advance(agent, advance)?;
    let Some(mut job) = job else { return Ok(None) };
    while tables.job(&job.queued.id)?.is_some() {
        job.queued.id = JobId::mint();
    }
    Ok(tables.insert_job(&job)?.then_some(job.queued))
}
