//! The part of the status that is in no file.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::{AgentName, Fleet};
use jiff::Timestamp;

use super::{AgentState, JobInFlight, ServiceStatus};
use crate::fleet::State;
use crate::fleet::agents::Life;
use crate::fleet::handle::Mode;
use crate::job::Approval;

/// What only the FleetSupervisor knows.
pub(crate) struct Live {
    pub config: Arc<Fleet>,
    pub no_sandbox: bool,
    pub supervising_since: Option<Timestamp>,
    pub stopping: bool,
    pub scheduled_jobs: usize,
    pub trouble: Option<String>,
    pub services: Vec<ServiceStatus>,
    pub approvals: Vec<Approval>,
    pub agents: HashMap<AgentName, LiveAgent>,
}

#[derive(Clone, Default)]
pub(in crate::fleet) struct LiveAgent {
    pub state: AgentState,
    pub quarantine: Option<String>,
    pub idle_containers: Vec<String>,
    pub standby: bool,
    pub restarts: u32,
    pub last_crash: Option<String>,
    pub running: Vec<JobInFlight>,
    pub waiting: Vec<JobInFlight>,
}

impl State {
    pub(in crate::fleet) fn live(&self) -> Live {
        let mut agents: HashMap<AgentName, LiveAgent> = HashMap::new();
        for (id, job) in &self.running {
            let agent = agents.entry(job.claim.agent.clone()).or_default();
            let (schedule, container_id) = (job.queued.schedule.clone(), job.container.clone());
            agent.running.push(JobInFlight { job_id: id.clone(), schedule, container_id, reason: None });
            agent.state = AgentState::Running;
        }
        for (name, idle) in &self.agents.idle {
            agents.entry(name.clone()).or_default().idle_containers =
                idle.iter().map(|one| one.id.clone()).collect();
        }
        for spare in self.standbys.spares() {
            agents.entry(spare.agent).or_default().standby = !spare.retiring;
        }
        for (job, reason) in self.waiting() {
            let waiting = JobInFlight {
                job_id: job.id.clone(),
                schedule: job.schedule.clone(),
                container_id: None,
                reason: Some(reason),
            };
            agents.entry(job.agent.clone()).or_default().waiting.push(waiting);
        }
        for (name, supervised) in self.agents.all.iter().filter(|(_, agent)| agent.last_crash.is_some()) {
            let agent = agents.entry(name.clone()).or_default();
            (agent.restarts, agent.last_crash) = (supervised.restarts, supervised.last_crash.clone());
            agent.quarantine = self.agents.quarantine(name);
            agent.state = match supervised.life {
                Life::Up(_) => agent.state,
                Life::BackingOff { .. } | Life::Due => AgentState::Restarting,
                Life::Quarantined => AgentState::Quarantined,
            };
        }
        Live {
            config: self.config.clone(),
            no_sandbox: self.no_sandbox,
            supervising_since: (self.mode == Mode::Supervisor).then_some(self.started_at),
            stopping: self.shutdown.is_some(),
            scheduled_jobs: self.scheduled_jobs,
            trouble: self.trouble.as_ref().map(|trouble| trouble.why.clone()),
            services: self.services(),
            approvals: self.approvals(),
            agents,
        }
    }
}
