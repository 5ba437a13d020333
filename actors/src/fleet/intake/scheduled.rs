//! Jobs that schedules start.

use drover_config::{Agent, AgentName, Login, Schedule};

use super::limits;
use super::prompt::{configured_prompt, with_outside_text};
use crate::actor::{Panicked, Reporter, Task};
use crate::agent::{AgentMsg, DueAction, ScheduledRun};
use crate::fleet::context::{Context, find_schedule};
use crate::fleet::jobs::JobTable;
use crate::fleet::supervision::Agents;
use crate::job::{JobId, LaunchOptions, QueuedJob, SessionChoice, TriggerType};
use crate::refusal::Refusal;
use crate::store::{CursorMove, NewJob, PauseScope, QueryResult, Skip, StoreError, Tables};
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
    let (mut entries, mut ahead, mut skips) = (Vec::new(), Vec::new(), Vec::new());
    for (name, run) in runs {
        let Some(agent) = context.config().agents.get(name) else { continue };
        let Some(schedule) = agent.schedules.get(&run.schedule).filter(|schedule| schedule.enabled) else {
            continue;
        };
        let (job, skip) = match &run.action {
            DueAction::Run { gate_output } => {
                match reason_to_skip(context, jobs, agent, &ahead, login).await? {
                    Some(why) => {
                        skips.push((name, &run.schedule, why.clone(), true));
                        (None, Some(Skip::because(why)))
                    }
                    None => (Some(scheduled_job(context, agent, schedule, run, gate_output)), None),
                }
            }
            DueAction::Skip(skip) => {
                skips.push((name, &run.schedule, skip.why.clone(), skip.gate_is_broken));
                (None, Some(skip.clone()))
            }
            DueAction::OnlyMoveCursor => (None, None),
        };
        ahead.extend(job.is_some().then(|| name.clone()));
        entries.push((
            name.clone(),
            CursorMove { schedule: run.schedule.clone(), to: run.cursor.clone(), skip },
            job,
        ));
    }
    let commit = |tables: &Tables| {
        entries
            .into_iter()
            .map(|(agent, advance, job)| enqueue_scheduled(tables, &agent, &advance, job))
            .collect()
    };
    let queued = context.store().transact::<Vec<_>>(commit).await?;
    let count = queued.iter().flatten().count();
    jobs.enqueue(queued.into_iter().flatten());
    for (agent, schedule, why, is_fault) in skips {
        if is_fault {
            tracing::warn!(%agent, schedule, "skipped a run: {why:?}");
        } else {
            tracing::info!(%agent, schedule, "skipped a run: {why:?}");
        }
    }
    Ok(count)
}

async fn reason_to_skip(
    context: &Context,
    jobs: &JobTable,
    agent: &Agent,
    ahead: &[AgentName],
    login: Option<&Login>,
) -> Result<Option<String>, StoreError> {
    if let Some(refusal) = limits::refusal(context, jobs, agent, ahead).await? {
        return Ok(Some(refusal.message));
    }
    let backend = context.backend(agent, false);
    let credential = backend.credential(context.config(), agent, login);
    let Err(problem) = backend.check_credential(&credential, agent, now()) else { return Ok(None) };
    // One job fails with it, so that its hooks raise the alarm.
    let name = agent.name.clone();
    let last = context.store().transact(move |tables| tables.last_finished_job(&name)).await?;
    Ok(last.is_some_and(|job| problem.has_failed(&job, &credential)).then(|| problem.to_string()))
}

fn scheduled_job(
    context: &Context,
    agent: &Agent,
    schedule: &Schedule,
    run: &ScheduledRun,
    gate_output: &str,
) -> NewJob {
    let verbatim = !gate_output.is_empty();
    let mut prompt = configured_prompt(agent, Some(schedule)).to_owned();
    if verbatim {
        prompt = with_outside_text(&prompt, "gate-output", gate_output);
    }
    let options =
        LaunchOptions { verbatim, unattended: true, ..LaunchOptions::new(SessionChoice::of(schedule)) };
    let schedule = Some(run.schedule.clone());
    NewJob {
        queued: QueuedJob { id: JobId::mint(), agent: agent.name.clone(), schedule, options },
        trigger_type: TriggerType::Schedule,
        created_at: now(),
        due_at: Some(run.cursor.position),
        delivery: None,
        runtime: agent.runtime,
        prompt: context.config().secrets.seal(&prompt),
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
