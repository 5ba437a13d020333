//! Jobs that schedules start.

use std::sync::Arc;

use drover_config::{Agent, AgentName, Login, Schedule};

use super::batch::Batch;
use super::submission::{OutsideText, Source, Submission, WantedSession};
use crate::actor::{Panicked, Reporter, Task};
use crate::agent::{AgentMsg, DueAction, ScheduledRun};
use crate::fleet::context::{Context, find_schedule};
use crate::fleet::jobs::JobTable;
use crate::fleet::supervision::Agents;
use crate::job::{JobId, SessionChoice, configured_prompt};
use crate::refusal::Refusal;
use crate::store::{CursorMove, PauseScope, Skip, StoreError};
use crate::support::clock::now;

/// The scheduled runs that agents have reported, until the store has taken them.
///
/// Those that come while the login is read are settled together, so they share one write to the disk.
pub(crate) struct ScheduledRuns {
    /// Told, with the host's login, when it is time for [`Self::settle`].
    ready: Reporter<Option<Login>>,
    due: Vec<(AgentName, ScheduledRun)>,
    /// Those that wait for the end of a store outage.
    deferred: Vec<(AgentName, ScheduledRun)>,
    jobs_queued: usize,
}

impl ScheduledRuns {
    pub fn new(ready: Reporter<Option<Login>>) -> Self {
        Self { ready, due: Vec::new(), deferred: Vec::new(), jobs_queued: 0 }
    }

    /// How many jobs they have queued since drover started.
    pub fn jobs_queued(&self) -> usize {
        self.jobs_queued
    }

    pub fn add(&mut self, context: &Context, agent: AgentName, run: ScheduledRun) {
        if self.due.is_empty() {
            let fleet = context.config().clone();
            let read = move || Login::read(&fleet.environment);
            Task::blocking(&self.ready, read, |login: Result<_, Panicked>| login.unwrap_or_default())
                .detach();
        }
        self.due.push((agent, run));
    }

    pub fn retry_deferred(&mut self, context: &Context) {
        for (agent, run) in std::mem::take(&mut self.deferred) {
            self.add(context, agent, run);
        }
    }

    /// Moves the schedules' cursors and queues the runs' jobs, in one transaction.
    pub async fn settle(
        &mut self,
        context: &Context,
        jobs: &mut JobTable,
        agents: &Agents,
        login: Option<&Login>,
    ) -> Result<(), StoreError> {
        let runs = std::mem::take(&mut self.due);
        match enqueue_runs(context, jobs, &runs, login).await {
            Ok(count) => self.jobs_queued += count,
            Err(error) => {
                self.deferred.extend(runs);
                return Err(error);
            }
        }
        for (agent, run) in runs {
            agents.tell(&agent, AgentMsg::Settled(run.schedule));
        }
        Ok(())
    }
}

/// Pauses or resumes schedules, and has their agents look at them again.
pub(crate) async fn set_paused(
    context: &Context,
    agents: &Agents,
    scope: PauseScope,
    paused: bool,
) -> Result<(), Refusal> {
    let affected = match &scope {
        PauseScope::Fleet => context.config().agents.keys().collect(),
        PauseScope::Agent(agent) => vec![&context.agent(agent)?.name],
        PauseScope::Schedule(agent, schedule) => {
            let agent = context.agent(agent)?;
            find_schedule(agent, schedule)?;
            vec![&agent.name]
        }
    };
    context.store().transact(move |tables| tables.set_paused(&scope, paused)).await?;
    for agent in affected {
        agents.tell(agent, AgentMsg::Review);
    }
    Ok(())
}

/// Returns how many jobs were queued.
async fn enqueue_runs(
    context: &Context,
    jobs: &mut JobTable,
    runs: &[(AgentName, ScheduledRun)],
    login: Option<&Login>,
) -> Result<usize, StoreError> {
    let mut batch = Batch::new(context, jobs);
    let mut skipped = Vec::new();
    for (name, run) in runs {
        let Some(agent) = context.config().agents.get(name) else { continue };
        let Some(schedule) = agent.schedules.get(&run.schedule).filter(|schedule| schedule.enabled) else {
            continue;
        };
        let cursor = |skip| CursorMove { schedule: run.schedule.clone(), to: run.cursor.clone(), skip };
        let skip = match &run.action {
            DueAction::Run { gate_output } => match reason_to_skip(context, &batch, agent, login).await? {
                Some(why) => Some(Skip::because(why)),
                None => {
                    batch.add(submission(agent, schedule, cursor(None), gate_output));
                    continue;
                }
            },
            DueAction::Skip(skip) => Some(skip.clone()),
            DueAction::OnlyMoveCursor => None,
        };
        skipped.extend(skip.clone().map(|skip| (name, run, skip)));
        batch.move_cursor(name.clone(), cursor(skip));
    }
    let queued = batch.commit().await?;
    for (agent, ScheduledRun { schedule, action, .. }, Skip { why, gate_is_broken }) in skipped {
        let was_refused = matches!(action, DueAction::Run { .. });
        if was_refused || gate_is_broken {
            tracing::warn!(%agent, schedule, "skipped a run: {why:?}");
        } else {
            tracing::info!(%agent, schedule, "skipped a run: {why:?}");
        }
    }
    Ok(queued.len())
}

async fn reason_to_skip(
    context: &Context,
    batch: &Batch<'_>,
    agent: &Agent,
    login: Option<&Login>,
) -> Result<Option<String>, StoreError> {
    if let Some(refusal) = batch.refusal(agent).await? {
        return Ok(Some(refusal.message));
    }
    let backend = context.backend(agent, false);
    let credential = backend.credential(context.config(), agent, login);
    let Err(problem) = backend.check_credential(&credential, agent, now()) else { return Ok(None) };
    // One job fails with it, so that its hooks raise the alarm.
    let name = agent.name.clone();
    let last = context.store().transact(move |tables| tables.last_credential_problem(&name)).await?;
    Ok((last == Some(problem)).then(|| problem.to_string()))
}

fn submission(agent: &Arc<Agent>, schedule: &Schedule, cursor: CursorMove, gate_output: &str) -> Submission {
    let outside_text = OutsideText { tag: "gate-output", text: gate_output.to_owned() };
    Submission {
        id: JobId::mint(),
        created_at: now(),
        agent: agent.clone(),
        schedule: Some(cursor.schedule.clone()),
        subject: None,
        source: Source::Schedule(cursor),
        prompt: configured_prompt(agent, schedule.prompt.as_deref()).to_owned(),
        outside_text: (!gate_output.is_empty()).then_some(outside_text),
        session: WantedSession::Choice(SessionChoice::of(schedule)),
        no_sandbox: false,
        idempotency_key: None,
    }
}
