//! The queue as the rest of the fleet bears on it: what a round starts from, and what the status shows.

use std::collections::HashMap;

use drover_config::AgentName;

use super::round::{Obstacle, Readiness, Round};
use super::standbys::Standbys;
use super::table::JobTable;
use crate::fleet::context::Context;
use crate::fleet::pauses::Pauses;
use crate::fleet::supervision::Agents;
use crate::job::QueuedJob;
use crate::status::{AgentState, JobInFlight, LiveAgent};

pub(crate) struct QueueView<'a> {
    pub context: &'a Context,
    pub jobs: &'a JobTable,
    pub standbys: &'a Standbys,
    pub agents: &'a Agents,
    pub pauses: &'a Pauses,
}

impl QueueView<'_> {
    /// Each agent's jobs and standby. `halt` is why nothing at all is launched, if that is so.
    pub fn describe(&self, halt: Option<&str>) -> HashMap<AgentName, LiveAgent> {
        let mut agents: HashMap<AgentName, LiveAgent> = HashMap::new();
        for job in self.jobs.all_active() {
            let (agent, job) =
                (agents.entry(job.launch().queued.agent.clone()).or_default(), job.in_flight());
            if job.reason.is_some() {
                agent.waiting.push(job);
            } else {
                agent.state = AgentState::Running;
                agent.running.push(job);
            }
        }
        for standby in self.standbys.idle_memory() {
            agents.entry(standby.agent).or_default().standby = standby.is_available;
        }
        let mut round = self.round();
        for job in self.jobs.queue().iter() {
            let reason = halt.map_or_else(|| self.reason_to_wait(job, &mut round), str::to_owned);
            let waiting = JobInFlight {
                reason: Some(reason),
                ..JobInFlight::new(job.id.clone(), job.schedule.clone())
            };
            agents.entry(job.agent.clone()).or_default().waiting.push(waiting);
        }
        agents
    }

    pub(super) fn round(&self) -> Round {
        let idle_memory = self.agents.idle_memory().into_iter().chain(self.standbys.idle_memory());
        Round::new(self.jobs, self.context.capacity(), idle_memory.collect())
    }

    pub(super) fn readiness(&self, job: &QueuedJob) -> Readiness {
        let Some(agent) = self.context.config().agents.get(&job.agent) else {
            return Readiness::AgentRemoved;
        };
        if !self.agents.is_up(&job.agent) {
            return Readiness::AgentDown;
        }
        if job.options.only_publishes {
            return Readiness::Ready { agent: agent.clone(), memory: 0 };
        }
        if let Some(pause) = self.pauses.of(self.context, agent, &job.options) {
            return Readiness::Paused(pause);
        }
        let memory = self.context.backend(agent, job.options.no_sandbox).job_memory(agent);
        Readiness::Ready { agent: agent.clone(), memory }
    }

    fn reason_to_wait(&self, job: &QueuedJob, round: &mut Round) -> String {
        match round.consider(self.jobs, job, self.readiness(job)) {
            Ok(_) => "it is next".to_owned(),
            Err(Obstacle::AgentDown) => {
                self.agents.quarantine(&job.agent).unwrap_or_else(|| "the agent is restarting".into())
            }
            Err(Obstacle::Follows(job)) => format!("it follows {job}, in that job's session"),
            Err(Obstacle::SubjectTaken(subject)) => format!("an earlier job has the subject `{subject}`"),
            Err(Obstacle::Paused(pause)) => pause.describe(self.context.config()),
            Err(Obstacle::Limit(limit)) => limit.to_string(),
        }
    }
}
