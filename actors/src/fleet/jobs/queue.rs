//! The queued jobs, with the counts that each submission asks for.

use std::collections::{HashMap, VecDeque};
use std::ops::Deref;

use drover_config::AgentName;

use crate::job::{JobId, QueuedJob, SessionChoice};

/// The jobs in the order in which they are served.
#[derive(Default)]
pub(crate) struct Queue {
    jobs: VecDeque<QueuedJob>,
    counts: HashMap<AgentName, Counts>,
}

/// How many jobs one agent has queued.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub all: usize,
    pub with_subject: usize,
}

impl Queue {
    pub fn counts_of(&self, agent: &AgentName) -> Counts {
        self.counts.get(agent).copied().unwrap_or_default()
    }

    pub(super) fn push_front(&mut self, job: QueuedJob) {
        self.count(&job);
        self.jobs.push_front(job);
    }

    pub(super) fn push_back(&mut self, job: QueuedJob) {
        self.count(&job);
        self.jobs.push_back(job);
    }

    pub(super) fn remove(&mut self, id: &JobId) -> Option<QueuedJob> {
        let job = self.jobs.remove(self.jobs.iter().position(|job| job.id == *id)?)?;
        self.counts.entry(job.agent.clone()).and_modify(|counts| {
            counts.all -= 1;
            counts.with_subject -= usize::from(job.subject.is_some());
        });
        Some(job)
    }

    /// Gives a job the session of the job that it follows.
    pub(super) fn set_session(&mut self, id: &JobId, session: SessionChoice) {
        if let Some(job) = self.jobs.iter_mut().find(|job| job.id == *id) {
            job.options.session = session;
            job.options.follows = None;
        }
    }

    fn count(&mut self, job: &QueuedJob) {
        let counts = self.counts.entry(job.agent.clone()).or_default();
        counts.all += 1;
        counts.with_subject += usize::from(job.subject.is_some());
    }
}

impl Deref for Queue {
    type Target = VecDeque<QueuedJob>;

    fn deref(&self) -> &Self::Target {
        &self.jobs
    }
}
