//! Collects what only the FleetSupervisor knows, for the status.

use std::collections::HashMap;

use drover_config::AgentName;

use super::State;
use super::handle::Mode;
use super::supervision::AgentPhase;
use crate::status::{AgentState, JobInFlight, Live, LiveAgent};

impl State {
    pub(super) fn live(&self) -> Live {
        let mut agents: HashMap<AgentName, LiveAgent> = HashMap::new();
        for (id, job) in &self.running {
            let agent = agents.entry(job.claim.agent.clone()).or_default();
            let (schedule, container_id) = (job.queued.schedule.clone(), job.container.clone());
            agent.running.push(JobInFlight { job_id: id.clone(), schedule, container_id, reason: None });
            agent.state = AgentState::Running;
        }
        for (name, idle) in &self.agents.idle {
            agents.entry(name.clone()).or_default().idle_containers =
                idle.containers.iter().map(|one| one.id.clone()).collect();
        }
        for spare in self.standbys.spares() {
            agents.entry(spare.agent).or_default().standby = spare.is_available;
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
            agent.state = match supervised.phase {
                AgentPhase::Up(_) => agent.state,
                AgentPhase::BackingOff { .. } | AgentPhase::Due => AgentState::Restarting,
                AgentPhase::Quarantined => AgentState::Quarantined,
            };
        }
        Live {
            config: self.config.clone(),
            no_sandbox: self.no_sandbox,
            supervising_since: (self.mode == Mode::Supervisor).then_some(self.started_at),
            stopping: self.shutdown.is_some(),
            scheduled_jobs: self.scheduled_jobs,
            outage: self.outage.as_ref().map(|outage| outage.why.clone()),
            services: self.services(),
            approvals: self.approvals(),
            agents,
        }
    }
}
