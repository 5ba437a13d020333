//! What a connector tells the FleetSupervisor, and asks of it.

use crate::actor::Reporter;
use crate::ask::{Answer, ask};
use crate::forge::ForgeError;
use crate::job::{Assignment, JobId};
use crate::refusal::Refusal;
use crate::status::PollStatus;
use crate::store::{QueryResult, Store, StoreError, Tables};

pub(crate) enum ConnectorEvent {
    /// Asks whether the agent could start a job now.
    CheckRoom(Answer<()>),
    /// Asks to store an assignment, with its new job in the same transaction. False if it is out of date.
    Save(Box<Assignment>, Option<IssueJob>, Answer<bool>),
    /// Asks to cancel a run, for this reason.
    Cancel(JobId, String),
    /// A poll has ended, which began after the wake-up with this number.
    Polled(u64, Box<PollStatus>),
}

pub(crate) struct IssueJob {
    pub id: JobId,
    pub prompt: String,
    /// The text from the forge, and the name of the tags that it is put between.
    pub outside_text: (&'static str, String),
    /// The words by which its pull request names the issue.
    pub reference: String,
}

/// Why a poll, or its step for one issue, has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum PollError {
    #[error(transparent)]
    Forge(#[from] ForgeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Config(String),
    #[error("another agent has taken it")]
    Outdated,
}

impl PollError {
    /// Its text, which ends in what the user can do.
    pub fn with_advice(&self) -> String {
        match self {
            Self::Forge(ForgeError::Transient { why, wait: None }) => {
                format!("{why}; check that the forge is up, and that `work_source.url` leads to it")
            }
            Self::Forge(ForgeError::Transient { why, .. }) => {
                format!("{why}; drover waits as it is asked to, and a longer `poll` makes fewer requests")
            }
            other => other.to_string(),
        }
    }
}

/// A poll's way to the store and to the FleetSupervisor.
#[derive(Clone)]
pub(super) struct Link {
    pub store: Store,
    pub events: Reporter<ConnectorEvent>,
}

impl Link {
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Tables) -> QueryResult<T> + Send + 'static,
    ) -> Result<T, PollError> {
        Ok(self.store.transact(query).await?)
    }

    /// Those of the jobs that have not ended, or whose retry has not.
    pub async fn unfinished(&self, ids: Vec<JobId>) -> Result<Vec<JobId>, PollError> {
        let read = move |tables: &Tables| ids.iter().map(|id| tables.latest_attempt(id)).collect();
        let jobs: Vec<_> = self.read(read).await?;
        Ok(jobs.into_iter().flatten().filter(|job| !job.status.is_final()).map(|job| job.run_id).collect())
    }

    pub async fn check_room(&self) -> Result<(), Refusal> {
        self.ask(ConnectorEvent::CheckRoom).await
    }

    pub async fn save(&self, assignment: &mut Assignment, job: Option<IssueJob>) -> Result<(), PollError> {
        let next = Box::new(Assignment { version: assignment.version + 1, ..assignment.clone() });
        let is_saved = self.ask(|answer| ConnectorEvent::Save(next, job, answer)).await?;
        is_saved.then(|| assignment.version += 1).ok_or(PollError::Outdated)
    }

    pub fn cancel(&self, run: JobId, why: String) {
        self.events.report(ConnectorEvent::Cancel(run, why));
    }

    async fn ask<T>(&self, event: impl FnOnce(Answer<T>) -> ConnectorEvent) -> Result<T, Refusal> {
        ask(&self.events, event).await
    }
}
