//! What every part of the FleetSupervisor may read.

use std::sync::Arc;

use drover_config::{Agent, Fleet, Schedule};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::actor::{AlarmClock, Task};
use crate::launcher::{Backend, backends};
use crate::policy::admission::Capacity;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::Store;
use crate::support::clock::now;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    Supervisor,
    /// Runs only the jobs that are submitted to it: no schedules, and nothing from an earlier queue.
    OneOff,
}

pub(crate) struct Context {
    config: Arc<Fleet>,
    store: Store,
    alarms: AlarmClock,
    mode: Mode,
    no_sandbox: bool,
    started_at: Timestamp,
    host_memory: u64,
    /// What the backends keep running for this config.
    _backends: Vec<Task>,
}

impl Context {
    pub fn new(config: Fleet, store: Store, mode: Mode, no_sandbox: bool) -> Self {
        let config = Arc::new(config);
        Self {
            _backends: serve_backends(&config, &store, mode),
            config,
            store,
            alarms: AlarmClock::start(),
            mode,
            no_sandbox,
            started_at: now(),
            host_memory: host_memory(),
        }
    }

    /// The config that is in force.
    pub fn config(&self) -> &Arc<Fleet> {
        &self.config
    }

    pub fn set_config(&mut self, config: Fleet) {
        self.config = Arc::new(config);
        self._backends = serve_backends(&self.config, &self.store, self.mode);
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn alarms(&self) -> &AlarmClock {
        &self.alarms
    }

    /// Whether this owner is a supervisor, and not a one-off one.
    pub fn is_supervisor(&self) -> bool {
        self.mode == Mode::Supervisor
    }

    /// Whether the sandbox is switched off for all jobs.
    pub fn no_sandbox(&self) -> bool {
        self.no_sandbox
    }

    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    pub fn agent(&self, name: &str) -> Result<&Arc<Agent>, Refusal> {
        self.config.agents.get(name).ok_or_else(|| Refusal::no_such_agent(name, self.config.agents.keys()))
    }

    /// The agent as it is configured now, or as it was if it has been removed.
    pub fn current<'a>(&'a self, agent: &'a Arc<Agent>) -> &'a Arc<Agent> {
        self.config.agents.get(&agent.name).unwrap_or(agent)
    }

    /// The backend for a job of `agent`. `no_sandbox` is what that job has asked for.
    pub fn backend(&self, agent: &Agent, no_sandbox: bool) -> &'static dyn Backend {
        backends::for_agent(agent, no_sandbox || self.no_sandbox)
    }

    pub fn capacity(&self) -> Capacity {
        let limits = self.config.settings.limits;
        Capacity {
            jobs: limits.max_jobs,
            memory: limits.memory.map_or(self.host_memory / 5 * 4, |size| size.0),
        }
    }
}

pub(crate) fn find_schedule<'a>(agent: &'a Agent, name: &str) -> Result<&'a Schedule, Refusal> {
    agent.schedules.get(name).ok_or_else(|| {
        let known: Vec<_> = agent.schedules.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        RefusalCode::ScheduleNotFound
            .because(format!("{} has no schedule `{name}`; it has {known}", agent.name))
    })
}

fn serve_backends(config: &Arc<Fleet>, store: &Store, mode: Mode) -> Vec<Task> {
    let backends = backends::ALL.iter().filter(|_| mode == Mode::Supervisor);
    backends.filter_map(|backend| backend.serve(config, store.state())).collect()
}

fn host_memory() -> u64 {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    system.ok().map(|system| system.total_memory()).filter(|bytes| *bytes > 0).unwrap_or(u64::MAX)
}
