//! Supervises the AgentActors: one for each agent, restarted with backoff, quarantined in a crash loop.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use drover_config::AgentName;
use ractor::{ActorCell, ActorId, ActorRef};

use crate::actor::{Handled, Reporter, Task, tell};
use crate::agent::{AgentActor, AgentEvent, AgentMsg, Config, GateLimit, IdleContainer, IdleReport, Setup};
use crate::fleet::context::Context;
use crate::policy::admission::IdleMemory;
use crate::policy::restart::{self, Decision};
use crate::runtime::JobSpec;
use crate::status::{AgentState, LiveAgent};

const STARTED_AT_ONCE: usize = 16;

pub(crate) struct Agents {
    parent: ActorCell,
    events: Reporter<(AgentName, AgentEvent)>,
    backoff_over: Reporter<AgentName>,
    gates: GateLimit,
    all: HashMap<AgentName, Phase>,
    /// The agents that have ever crashed.
    crashes: HashMap<AgentName, Crashes>,
    by_actor: HashMap<ActorId, AgentName>,
    /// The latest report of each agent that has idle containers.
    idle: HashMap<AgentName, IdleReport>,
    /// The agents that are started or removed as soon as nothing of theirs runs.
    draining: HashSet<AgentName>,
    is_shutting_down: bool,
}

#[derive(Default)]
struct Crashes {
    restarts: u32,
    last_error: String,
    recent: Vec<Instant>,
}

#[derive(Default)]
enum Phase {
    /// Starts as soon as none of its jobs is left.
    #[default]
    Due,
    Up {
        actor: ActorRef<AgentMsg>,
        jobs_sent: u64,
    },
    BackingOff {
        _timer: Task,
    },
    Quarantined,
}

impl Agents {
    pub fn new(
        context: &Context,
        parent: ActorCell,
        events: Reporter<(AgentName, AgentEvent)>,
        backoff_over: Reporter<AgentName>,
    ) -> Self {
        Self {
            parent,
            events,
            backoff_over,
            gates: GateLimit::new(context.config().settings.limits.max_jobs),
            all: HashMap::new(),
            crashes: HashMap::new(),
            by_actor: HashMap::new(),
            idle: HashMap::new(),
            draining: HashSet::new(),
            is_shutting_down: false,
        }
    }

    pub fn is_up(&self, name: &str) -> bool {
        matches!(self.phase(name), Some(Phase::Up { .. }))
    }

    /// Why the agent is quarantined, if it is.
    pub fn quarantine(&self, name: &str) -> Option<String> {
        let is_quarantined = matches!(self.phase(name), Some(Phase::Quarantined));
        let crash = &self.crashes.get(name).filter(|_| is_quarantined)?.last_error;
        Some(format!("{name} is quarantined after a crash loop ({crash}); `drover reload` starts it again"))
    }

    pub fn tell(&self, name: &str, message: AgentMsg) {
        if let Some(Phase::Up { actor, .. }) = self.phase(name) {
            tell(actor, message);
        }
    }

    /// Hands a job to its agent. If that is down, the job's guard is dropped, which ends the job.
    pub fn start_job(&mut self, spec: JobSpec) {
        if let Some(Phase::Up { actor, jobs_sent }) = self.all.get_mut(&spec.context.agent.name) {
            *jobs_sent += 1;
            tell(actor, AgentMsg::Run(Box::new(spec)));
        }
    }

    /// Keeps an agent's report. One from an actor that has since crashed is void: its containers went with it.
    pub fn on_idle_report(&mut self, name: AgentName, report: IdleReport) {
        if report.containers.is_empty() || !self.is_up(&name) {
            self.idle.remove(&name);
        } else {
            self.idle.insert(name, report);
        }
    }

    pub fn has_idle_containers(&self) -> bool {
        !self.idle.is_empty()
    }

    /// The idle containers, longest idle first. Those of an agent whose report is older than its latest job
    /// are not available until its next report.
    pub fn idle_memory(&self) -> Vec<IdleMemory> {
        let mut all = Vec::new();
        for (name, report) in &self.idle {
            let is_current = matches!(self.phase(name), Some(Phase::Up { jobs_sent, .. }) if *jobs_sent == report.jobs_received);
            for IdleContainer { id, memory, since, is_reusable } in &report.containers {
                let is_available = is_current && *is_reusable;
                all.push((
                    since,
                    IdleMemory { agent: name.clone(), id: id.clone(), memory: *memory, is_available },
                ));
            }
        }
        all.sort_by_key(|(since, _)| *since);
        all.into_iter().map(|(_, idle)| idle).collect()
    }

    /// Marks the agents that are new or quarantined to be started and the removed ones to be stopped, and
    /// reconfigures all.
    pub fn apply_config(&mut self, context: &Context) {
        let fleet = context.config();
        for name in fleet.agents.keys() {
            let phase = self.all.entry(name.clone()).or_default();
            if matches!(phase, Phase::Quarantined) {
                *phase = Phase::Due;
                self.crashes.entry(name.clone()).or_default().recent.clear();
            }
            if matches!(phase, Phase::Due) {
                self.draining.insert(name.clone());
            }
        }
        self.draining.extend(self.all.keys().filter(|name| !fleet.agents.contains_key(*name)).cloned());
        self.gates.resize(fleet.settings.limits.max_jobs);
        self.all.keys().for_each(|name| self.configure(context, name));
    }

    /// Has every agent drop its schedules and its idle containers.
    pub fn wind_down(&mut self, context: &Context) {
        self.is_shutting_down = true;
        self.all.keys().for_each(|name| self.configure(context, name));
    }

    /// Starts or removes the draining agents that have nothing left. `is_busy` says whether one has a job or a
    /// standby.
    pub async fn start_and_remove(
        &mut self,
        context: &Context,
        is_busy: impl Fn(&AgentName) -> bool,
    ) -> Handled {
        let is_drained = |name: &AgentName| !self.idle.contains_key(name) && !is_busy(name);
        for (index, name) in (1..).zip(self.draining.extract_if(is_drained).collect::<Vec<_>>()) {
            // Each new agent first reads the store. If all waited for it at once, the memory for that wait would
            // be left as gaps between them.
            if index % STARTED_AT_ONCE == 0 {
                context.store().wait_for_turn().await;
            }
            if !context.config().agents.contains_key(&name) {
                self.remove(&name);
            } else if let Some(Phase::Due) = self.phase(&name) {
                self.start(context, name).await?;
            }
        }
        self.draining.shrink_to_fit();
        Ok(())
    }

    /// Begins a backoff or a quarantine, if the child that has ended is an AgentActor, and returns its name.
    /// ractor has killed its children, and their jobs end as their processes do.
    pub fn on_crash(&mut self, context: &Context, child: ActorId, error: &str) -> Option<AgentName> {
        let name = self.by_actor.remove(&child)?;
        self.idle.remove(&name);
        let phase = self.all.get_mut(&name)?;
        let crashes = self.crashes.entry(name.clone()).or_default();
        let budget = context.config().settings.restart;
        *phase = match restart::decide(&mut crashes.recent, budget, Instant::now()) {
            Decision::RestartAfter(delay) => {
                tracing::error!(agent = %name, "its actor crashed, and restarts in {delay:?}: {error}");
                Phase::BackingOff { _timer: Task::timer(&self.backoff_over, delay, name.clone()) }
            }
            Decision::Quarantine => {
                tracing::error!(agent = %name, "quarantined until a reload, as its restart budget is spent: {error}");
                Phase::Quarantined
            }
        };
        crashes.last_error = error.to_owned();
        Some(name)
    }

    pub fn end_backoff(&mut self, name: AgentName) {
        if let Some(phase @ Phase::BackingOff { .. }) = self.all.get_mut(&name) {
            *phase = Phase::Due;
            self.crashes.entry(name.clone()).or_default().restarts += 1;
            self.draining.insert(name);
        }
    }

    /// Adds the agents' idle containers and crashes to their status.
    pub fn describe(&self, live: &mut HashMap<AgentName, LiveAgent>) {
        for (name, report) in &self.idle {
            let ids = report.containers.iter().map(|container| container.id.clone());
            live.entry(name.clone()).or_default().idle_containers = ids.collect();
        }
        for (name, crashes) in &self.crashes {
            let agent = live.entry(name.clone()).or_default();
            agent.restarts = crashes.restarts;
            agent.last_crash = Some(crashes.last_error.clone());
            agent.quarantine = self.quarantine(name);
            agent.state = match self.phase(name) {
                Some(Phase::Up { .. }) | None => agent.state,
                Some(Phase::BackingOff { .. } | Phase::Due) => AgentState::Restarting,
                Some(Phase::Quarantined) => AgentState::Quarantined,
            };
        }
    }

    fn phase(&self, name: &str) -> Option<&Phase> {
        self.all.get(name)
    }

    async fn start(&mut self, context: &Context, name: AgentName) -> Handled {
        let own_name = name.clone();
        let setup = Setup {
            name: name.clone(),
            store: context.store().clone(),
            alarms: context.alarms().clone(),
            is_supervisor: context.is_supervisor(),
            parent: self.events.map(move |event| (own_name.clone(), event)),
        };
        let (actor, _) = self.parent.spawn_linked(None, AgentActor, setup).await?;
        self.by_actor.insert(actor.get_id(), name.clone());
        self.all.insert(name.clone(), Phase::Up { actor, jobs_sent: 0 });
        self.configure(context, &name);
        Ok(())
    }

    fn remove(&mut self, name: &AgentName) {
        self.crashes.remove(name);
        if let Some(Phase::Up { actor, .. }) = self.all.remove(name) {
            self.by_actor.remove(&actor.get_id());
            actor.stop(None);
        }
    }

    fn configure(&self, context: &Context, name: &AgentName) {
        let fleet = context.config();
        let message = match fleet.agents.get(name) {
            Some(agent) if !self.is_shutting_down => AgentMsg::Configure(Config {
                fleet: fleet.clone(),
                agent: agent.clone(),
                gates: self.gates.clone(),
            }),
            _ => AgentMsg::WindDown,
        };
        self.tell(name, message);
    }
}
