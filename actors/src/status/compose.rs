//! Puts the status together.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::{Agent, AgentName, Fleet, Timing};

use super::facts::Facts;
use super::host::{Host, Prospect};
use super::live::{Live, LiveAgent};
use super::report::{
    AgentState, AgentStatus, Counts, FleetState, FleetStatus, JobInFlight, MemoryAdvice, Payment,
    ScheduleState, ScheduleStatus, Scheduler, Status,
};
use super::survey::SurveyCache;
use super::view::{Pages, View};
use super::work_source::WorkSourceStatus;
use crate::chat::{ChatStatus, Connection, ConnectionState};
use crate::job::JobStatus;
use crate::policy::budget::{self, Allowance};
use crate::policy::memory::recommended_memory;
use crate::policy::schedule::next_run;
use crate::policy::usage_limit;
use crate::refusal::Refusal;
use crate::store::{History, QueryResult, StateDir, StoreError, Tables};
use crate::support::clock::now;
use crate::usage::Account;

impl Status {
    /// The status of a fleet that nothing is running.
    pub async fn of_stopped_fleet(
        fleet: &Fleet,
        no_sandbox: bool,
        state: &StateDir,
    ) -> Result<Self, StoreError> {
        let (host, fleet) = (Host::read(fleet, no_sandbox), Arc::new(fleet.clone()));
        Self::compose(&fleet, None, &host, &SurveyCache::default(), state, &View::Whole)
    }

    /// A part of [`Self::of_stopped_fleet`].
    pub fn view_of_stopped_fleet(
        fleet: Fleet,
        no_sandbox: bool,
        state: &StateDir,
        view: &View,
    ) -> Result<Self, Refusal> {
        check_agent(&fleet, view)?;
        let host = Host::read(&fleet, no_sandbox);
        Ok(Self::compose(&Arc::new(fleet), None, &host, &SurveyCache::default(), state, view)?)
    }

    pub(crate) fn of_running_fleet(
        live: &Live,
        surveys: &SurveyCache,
        state: &StateDir,
        view: &View,
    ) -> Result<Self, Refusal> {
        check_agent(&live.config, view)?;
        let host = Host::read(&live.config, live.no_sandbox);
        Ok(Self::compose(&live.config, Some(live), &host, surveys, state, view)?)
    }

    fn compose(
        fleet: &Arc<Fleet>,
        live: Option<&Live>,
        host: &Host,
        surveys: &SurveyCache,
        state: &StateDir,
        view: &View,
    ) -> Result<Self, StoreError> {
        let (now, approvals) = (now(), live.map(|live| live.approvals.clone()).unwrap_or_default());
        let chat = match live.filter(|live| live.supervising_since.is_some()) {
            Some(live) => live.chat.clone(),
            None => Connection::all(fleet)
                .iter()
                .map(|one| ChatStatus::new(one, ConnectionState::Stopped))
                .collect(),
        };
        let (agents, summary, counts, spent_today_usd) = History::open(state)?.read(|tables| {
            let stopped = if live.is_none() { queue_of_stopped_fleet(tables)? } else { HashMap::new() };
            let facts = Facts {
                agents: live.map_or(&stopped, |live| &live.agents),
                approvals: &approvals,
                chat: &chat,
                spent: tables.spent_by_agent(budget::day(fleet, now))?,
                pauses: tables.usage_pauses(now)?,
                fleet,
                host,
                tables,
                now,
            };
            let (summary, places) = match view {
                View::Whole => {
                    let (summary, _) = facts.summarize(&Pages::all(), surveys)?;
                    (Some(summary), (0..fleet.agents.len()).collect())
                }
                View::Agent(name) => (None, Vec::from_iter(fleet.agents.get_index_of(name.as_str()))),
                View::Pages(pages) => {
                    facts.summarize(pages, surveys).map(|(summary, page)| (Some(summary), page))?
                }
            };
            let agents = places.into_iter().map(|place| AgentStatus::new(&fleet.agents[place], &facts));
            Ok((agents.collect::<QueryResult<_>>()?, summary, Counts::new(&facts)?, facts.spent.by_fleet))
        })?;
        let started_at = live.and_then(|live| live.supervising_since);
        let state = if started_at.is_some() { FleetState::Running } else { FleetState::Stopped };
        let fleet = FleetStatus {
            name: fleet.settings.name.clone(),
            state,
            pid: started_at.map(|_| std::process::id()),
            stopping: started_at.is_some() && live.is_some_and(|live| live.stopping),
            uptime_seconds: started_at.map(|start| now.duration_since(start).as_secs().max(0)),
            started_at,
            initialized_at: started_at,
            stopped_at: (),
            counts,
            scheduler: Scheduler {
                status: state,
                trigger_count: live.map_or(0, |live| live.scheduled_jobs),
                check_count: (),
                last_check_at: (),
                check_interval_ms: (),
            },
            spent_today_usd,
            tasks: live.map(|_| tokio::runtime::Handle::current().metrics().num_alive_tasks()),
            daily_budget_usd: fleet.settings.limits.per_day_usd,
            services: live.map(|live| live.services.clone()).unwrap_or_default(),
            overridden_variables: fleet.overridden_variables.clone(),
            last_error: live.and_then(|live| live.outage.clone()),
        };
        Ok(Self { fleet, agents, approvals, chat, summary })
    }
}

fn check_agent(fleet: &Fleet, view: &View) -> Result<(), Refusal> {
    match view {
        View::Agent(name) if !fleet.agents.contains_key(name.as_str()) => {
            Err(Refusal::no_such_agent(name, fleet.agents.keys()))
        }
        _ => Ok(()),
    }
}

fn queue_of_stopped_fleet(tables: &Tables) -> QueryResult<HashMap<AgentName, LiveAgent>> {
    let mut agents: HashMap<AgentName, LiveAgent> = HashMap::new();
    for job in tables.queue(None)? {
        let reason = Some("no supervisor is running".to_owned());
        let waiting = JobInFlight { reason, ..JobInFlight::new(job.id, job.schedule) };
        agents.entry(job.agent).or_default().waiting.push(waiting);
    }
    Ok(agents)
}

impl Counts {
    fn new(Facts { fleet, agents, tables, .. }: &Facts) -> QueryResult<Self> {
        let live =
            || agents.iter().filter(|(name, _)| fleet.agents.contains_key(*name)).map(|(_, live)| live);
        let in_state = |states: &[AgentState]| live().filter(|agent| states.contains(&agent.state)).count();
        let running_agents = in_state(&[AgentState::Running]);
        let error_agents = in_state(&[AgentState::Restarting, AgentState::Quarantined]);
        let mut running_schedules = 0;
        for (agent, name) in tables.busy_schedules()? {
            let schedule = fleet.agents.get(agent.as_str()).and_then(|agent| agent.schedules.get(&name));
            let is_enabled = schedule.is_some_and(|schedule| schedule.enabled);
            running_schedules += usize::from(is_enabled && !tables.is_paused(&agent, &name)?);
        }
        Ok(Self {
            total_agents: fleet.agents.len(),
            idle_agents: fleet.agents.len() - running_agents - error_agents,
            running_agents,
            error_agents,
            total_schedules: fleet.agents.values().map(|agent| agent.schedules.len()).sum(),
            running_schedules,
            running_jobs: live().map(|agent| agent.running.len()).sum(),
            queued_jobs: live().map(|agent| agent.waiting.len()).sum(),
        })
    }
}

impl Payment {
    fn new(agent: &Agent, Prospect { sandbox, credential, obstacle, .. }: &Prospect, facts: &Facts) -> Self {
        let spent = facts.spent.of(&agent.name);
        let spent_budget = budget::for_today(facts.fleet, agent, spent).filter(Allowance::is_spent);
        Self {
            billing: credential.billing(),
            billing_note: credential.billing().map(|billing| billing.note().to_owned()),
            credential: credential.to_string(),
            auth: sandbox.auth,
            auth_reason: sandbox.auth_reason.clone(),
            spent_today_usd: spent.by_agent,
            daily_budget_usd: agent.budget.per_day_usd,
            usage_limit_until: usage_limit::paused_until(
                &facts.pauses,
                agent,
                &Account::of(credential),
                None,
            ),
            obstacle: spent_budget.map(|spent| spent.to_string()).or(obstacle.clone()),
        }
    }
}

impl AgentStatus {
    fn new(agent: &Agent, facts: &Facts) -> QueryResult<Self> {
        let (live, tables) = (facts.agents.get(&agent.name).cloned().unwrap_or_default(), facts.tables);
        let prospect = facts.host.prospect(facts.fleet, agent);
        let payment = Payment::new(agent, &prospect, facts);
        let Prospect { place, sandbox, .. } = prospect;
        let schedules = agent.schedules.keys().map(|name| ScheduleStatus::new(agent, name, tables));
        let schedules = schedules.collect::<QueryResult<Vec<_>>>()?;
        let last_job = tables.last_finished_job(&agent.name)?;
        let last_failure =
            last_job.as_ref().filter(|job| job.status == JobStatus::Failed).and_then(|job| job.error.clone());
        let memory = match sandbox.memory_limit {
            Some(limit_bytes) => tables.peak_memory(&agent.name)?.map(|(peak_bytes, ran_out)| MemoryAdvice {
                peak_bytes,
                limit_bytes,
                recommended_bytes: recommended_memory(peak_bytes, ran_out).0,
            }),
            None => None,
        };
        let work_source = agent.work_source.as_ref();
        let work_source = work_source
            .map(|source| WorkSourceStatus::new(&agent.name, source, live.poll, tables))
            .transpose()?;
        Ok(Self {
            name: agent.local_name.clone(),
            qualified_name: agent.name.clone(),
            fleet_path: agent.fleet_path.clone(),
            description: agent.description.clone(),
            status: live.state,
            current_job_id: live.running.first().map(|job| job.job_id.clone()),
            last_job_status: last_job.as_ref().map(|job| job.status),
            last_job_id: last_job.map(|job| job.id),
            max_concurrent: agent.instances.max_concurrent.get(),
            running_count: live.running.len(),
            error_message: live.quarantine.or(last_failure),
            schedule_count: schedules.len(),
            next_run_at: schedules.iter().filter_map(|schedule| schedule.next_run_at).min(),
            schedules,
            working_directory: agent.working_directory.clone(),
            checkout: agent.checkout.as_ref().map(|checkout| checkout.repo.clone()),
            work_source,
            chat: facts.chat.iter().filter_map(|connection| connection.for_agent(agent)).collect(),
            runtime: agent.runtime,
            runtime_reason: agent.runtime_reason.map(Into::into),
            payment,
            sandbox: place,
            sandbox_warnings: sandbox.warnings,
            memory,
            idle_containers: live.idle_containers,
            standby: live.standby,
            restarts: live.restarts,
            last_crash: live.last_crash,
            running: live.running,
            waiting: live.waiting,
        })
    }
}

impl ScheduleStatus {
    fn new(agent: &Agent, name: &str, tables: &Tables) -> QueryResult<Self> {
        let (schedule, record) = (&agent.schedules[name], tables.schedule(&agent.name, name)?);
        let (kind, cron, timezone, interval) = match &schedule.timing {
            Timing::Interval { interval } => ("interval", None, None, Some(interval.to_string())),
            Timing::Cron { cron, timezone } => {
                ("cron", Some(cron.to_string()), Some(timezone.to_string()), None)
            }
            Timing::Webhook => ("webhook", None, None, None),
            Timing::Chat => ("chat", None, None, None),
        };
        let states = [
            (!schedule.enabled, ScheduleState::Disabled),
            (record.paused, ScheduleState::Paused),
            (record.busy, ScheduleState::Running),
        ];
        let status =
            states.into_iter().find(|(holds, _)| *holds).map_or(ScheduleState::Idle, |(_, status)| status);
        Ok(Self {
            name: name.to_owned(),
            agent_name: agent.name.clone(),
            kind: kind.to_owned(),
            cron,
            timezone,
            interval,
            status,
            last_run_at: record.last_job.as_ref().and_then(|job| job.started_at),
            next_run_at: next_run(schedule, record.cursor.as_ref(), now()).filter(|_| !record.paused),
            last_error: record.last_job.map(|job| tables.error_of_run(&job)).transpose()?.flatten(),
            gate_is_broken: record.skip.as_ref().is_some_and(|skip| skip.gate_is_broken),
            last_skip: record.skip.map(|skip| skip.why),
        })
    }
}
