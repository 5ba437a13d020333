//! Collects what only the FleetSupervisor knows, for the status.

use std::collections::HashMap;

use drover_config::AgentName;

use super::State;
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
        self.agents.describe(&mut agents);
        Live {
            config: self.context.config().clone(),
            no_sandbox: self.context.no_sandbox(),
            supervising_since: (self.context.is_supervisor()).then_some(self.context.started_at()),
            stopping: self.shutdown.has_begun(),
            scheduled_jobs: self.scheduled_jobs,
            outage: self.writer.outage().map(Into::into),
            services: self.services.status(),
            approvals: self.approvals(),
            agents,
        }
    }
}
