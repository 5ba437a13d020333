//! Supervises the AgentActors: one for each agent, restarted with backoff, quarantined in a crash loop.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use drover_config::AgentName;
use ractor::{ActorId, ActorRef};

use crate::actor::{Handled, Reporter, Task, tell};
use crate::agent::{AgentActor, AgentMsg, Config, IdleContainer, IdleReport, Setup};
use crate::fleet::handle::Mode;
use crate::fleet::{FleetMsg, State};
use crate::job::ExitReason;
use crate::policy::admission::IdleMemory;
use crate::policy::restart::{self, Decision};
use crate::runtime::JobSpec;

#[derive(Default)]
pub(crate) struct Agents {
    pub all: HashMap<AgentName, Supervised>,
    /// Only agents that have any are listed.
    pub idle: HashMap<AgentName, IdleReport>,
    by_actor: HashMap<ActorId, AgentName>,
    /// Agents that wait for their last jobs to end, to be restarted or to be removed.
    draining: HashSet<AgentName>,
}

pub(crate) struct Supervised {
    pub phase: AgentPhase,
    /// The jobs that its present actor has been sent.
    jobs_sent: u64,
    pub restarts: u32,
    pub last_crash: Option<String>,
    recent_crashes: Vec<Instant>,
}

pub(crate) enum AgentPhase {
    Up(ActorRef<AgentMsg>),
    BackingOff {
        _timer: Task,
    },
    /// Starts as soon as none of its jobs is left.
    Due,
    Quarantined,
}

impl Agents {
    pub fn actor(&self, name: &str) -> Option<&ActorRef<AgentMsg>> {
        match &self.all.get(name)?.phase {
            AgentPhase::Up(actor) => Some(actor),
            _ => None,
        }
    }

    pub fn tell(&self, name: &str, message: AgentMsg) {
        if let Some(actor) = self.actor(name) {
            tell(actor, message);
        }
    }

    /// A report from an actor that has since crashed is out of date: its containers went with it.
    pub fn set_idle(&mut self, name: AgentName, idle: IdleReport) {
        if idle.containers.is_empty() || self.actor(&name).is_none() {
            self.idle.remove(&name);
        } else {
            self.idle.insert(name, idle);
        }
    }

    pub fn start_job(&mut self, spec: JobSpec) {
        if let Some(Supervised { phase: AgentPhase::Up(actor), jobs_sent, .. }) =
            self.all.get_mut(&spec.context.agent.name)
        {
            *jobs_sent += 1;
            tell(actor, AgentMsg::Run(Box::new(spec)));
        }
    }

    /// The idle containers, longest idle first. Those of an agent whose report is older than its latest job
    /// are not available until its next report.
    pub fn idle_memory(&self) -> Vec<IdleMemory> {
        let mut all = Vec::new();
        for (name, report) in &self.idle {
            let is_current = self.all.get(name).is_some_and(|agent| agent.jobs_sent == report.jobs_received);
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

    /// Why the agent is quarantined, if it is.
    pub fn quarantine(&self, name: &str) -> Option<String> {
        let agent = self.all.get(name).filter(|agent| matches!(agent.phase, AgentPhase::Quarantined))?;
        let crash = agent.last_crash.as_deref().unwrap_or_default();
        Some(format!("{name} is quarantined after a crash loop ({crash}); `drover reload` starts it again"))
    }
}

impl State {
    /// Starts the agents that are new or quarantined, reconfigures the rest, and drains the removed.
    pub(crate) fn match_agents_to_config(&mut self) {
        for name in self.config.agents.keys() {
            let fresh = || Supervised {
                phase: AgentPhase::Due,
                jobs_sent: 0,
                restarts: 0,
                last_crash: None,
                recent_crashes: Vec::new(),
            };
            let agent = self.agents.all.entry(name.clone()).or_insert_with(fresh);
            if matches!(agent.phase, AgentPhase::Quarantined) {
                agent.phase = AgentPhase::Due;
                agent.recent_crashes.clear();
            }
            if matches!(agent.phase, AgentPhase::Due) {
                self.agents.draining.insert(name.clone());
            }
        }
        let removed = self.agents.all.keys().filter(|name| !self.config.agents.contains_key(*name));
        self.agents.draining.extend(removed.cloned());
        self.gates.resize(self.config.settings.limits.max_jobs);
        self.configure_agents();
        self.renew_standbys();
    }

    pub(crate) fn configure_agents(&self) {
        self.agents.all.keys().for_each(|name| self.configure(name));
    }

    fn configure(&self, name: &AgentName) {
        let agent = self.config.agents.get(name).filter(|_| self.shutdown.is_none());
        let config = agent.cloned().map(|agent| Config {
            fleet: self.config.clone(),
            agent,
            gates: self.gates.clone(),
        });
        self.agents.tell(name, AgentMsg::Configure(config));
    }

    /// Starts or removes the draining agents that have no job left.
    pub(crate) async fn tend_agents(&mut self) -> Handled {
        let idle = |name: &AgentName| {
            !self.agents.idle.contains_key(name)
                && !self.standbys.has(name)
                && self.running.values().all(|job| job.claim.agent != *name)
        };
        for name in self.agents.draining.extract_if(idle).collect::<Vec<_>>() {
            if !self.config.agents.contains_key(&name) {
                if let Some(Supervised { phase: AgentPhase::Up(actor), .. }) = self.agents.all.remove(&name) {
                    self.agents.by_actor.remove(&actor.get_id());
                    actor.stop(None);
                }
            } else if let Some(agent) =
                self.agents.all.get_mut(&name).filter(|agent| matches!(agent.phase, AgentPhase::Due))
            {
                let reported = name.clone();
                let parent = Reporter::to(&self.me, move |event| FleetMsg::Agent(reported.clone(), event));
                let is_supervisor = self.mode == Mode::Supervisor;
                let setup = Setup { name: name.clone(), store: self.store.clone(), is_supervisor, parent };
                let (actor, _) = self.me.spawn_linked(None, AgentActor, setup).await?;
                self.agents.by_actor.insert(actor.get_id(), name.clone());
                agent.phase = AgentPhase::Up(actor);
                agent.jobs_sent = 0;
                self.configure(&name);
            }
        }
        Ok(())
    }

    /// ractor has killed its children, and their tickets come back as their processes end.
    pub(crate) fn agent_crashed(&mut self, actor: ActorId, error: String) {
        let Some(name) = self.agents.by_actor.remove(&actor) else { return };
        self.agents.idle.remove(&name);
        let Some(agent) = self.agents.all.get_mut(&name) else { return };
        for job in self.running.values_mut().filter(|job| job.claim.agent == name) {
            job.fallback.get_or_insert(
                ExitReason::Interrupted.because(format!("the job's AgentActor crashed: {error}")).into(),
            );
        }
        agent.phase = match restart::decide(
            &mut agent.recent_crashes,
            self.config.settings.restart,
            Instant::now(),
        ) {
            Decision::RestartAfter(delay) => {
                tracing::error!(agent = %name, "its actor crashed, and restarts in {delay:?}: {error}");
                AgentPhase::BackingOff { _timer: Task::timer(&self.me, delay, FleetMsg::RestartAgent(name)) }
            }
            Decision::Quarantine => {
                tracing::error!(agent = %name, "quarantined until a reload, as its restart budget is spent: {error}");
                AgentPhase::Quarantined
            }
        };
        agent.last_crash = Some(error);
    }

    pub(crate) fn end_backoff(&mut self, name: AgentName) {
        if let Some(agent) = self
            .agents
            .all
            .get_mut(&name)
            .filter(|agent| matches!(agent.phase, AgentPhase::BackingOff { .. }))
        {
            agent.phase = AgentPhase::Due;
            agent.restarts += 1;
            self.agents.draining.insert(name);
        }
    }
}
