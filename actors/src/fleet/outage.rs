//! While the store cannot be written, nothing is launched. Running jobs go on, and what they report is
//! kept in memory until it can be stored.

use std::sync::Arc;
use std::time::Duration;

use drover_config::{Agent, AgentName, Fleet};

use super::{FleetMsg, State};
use crate::actor::Task;
use crate::agent::ScheduledRun;
use crate::hooks::{Attempt, payload};
use crate::job::{Approval, JobId, Progress};
use crate::store::{Delivery, QueryResult, StoreError, Tables};
use crate::workspace::Workspace;

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct StoreOutage {
    pub why: String,
    /// The slots that could not be settled.
    pub slots: Vec<(AgentName, ScheduledRun)>,
    _retry: Task,
}

/// A write that nobody waits for.
#[derive(Clone)]
pub(super) enum Write {
    Progress(JobId, Progress),
    Attempt(Attempt),
    ApprovalHooks(Arc<Agent>, Workspace, Approval),
}

impl State {
    pub(super) fn note_outage(&mut self, error: &StoreError) -> &mut StoreOutage {
        let me = &self.me;
        self.outage.get_or_insert_with(|| {
            tracing::error!("job launches are paused: {error}");
            StoreOutage {
                why: error.to_string(),
                slots: Vec::new(),
                _retry: Task::timer(me, RETRY, FleetMsg::RetryStore),
            }
        })
    }

    /// Stores it now, or else behind the others that have to wait.
    pub(super) async fn write(&mut self, write: Write) {
        let is_first = self.backlog.is_empty();
        if let Write::Progress(job, Progress::Metered(_)) = &write {
            self.backlog.retain(
                |older| !matches!(older, Write::Progress(other, Progress::Metered(_)) if other == job),
            );
        }
        self.backlog.push_back(write);
        if is_first && let Err(error) = self.store_backlog().await {
            self.note_outage(&error);
        }
    }

    pub(super) async fn retry_store(&mut self) {
        let Some(outage) = self.outage.take() else { return };
        match self.catch_up().await {
            Ok(()) => outage.slots.into_iter().for_each(|(agent, slot)| self.note_slot(agent, slot)),
            Err(error) => {
                let _retry = Task::timer(&self.me, RETRY, FleetMsg::RetryStore);
                self.outage = Some(StoreOutage { why: error.to_string(), _retry, ..outage });
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        self.state.free_reserve_if_full();
        self.store_backlog().await?;
        let unsaved: Vec<_> =
            self.running.iter().filter_map(|(id, job)| Some((id.clone(), job.unsaved.clone()?))).collect();
        for (job, outcome) in unsaved {
            self.store_outcome(&job, &outcome).await?;
        }
        self.state.check_room().map_err(|error| StoreError::unwritable(&self.state, error))
    }

    async fn store_backlog(&mut self) -> Result<(), StoreError> {
        while let Some(write) = self.backlog.front().cloned() {
            let fleet = self.config.clone();
            let hooks = self.store.transact(move |tables| write.apply(tables, &fleet)).await?;
            self.backlog.pop_front();
            self.post(hooks);
        }
        Ok(())
    }
}

impl Write {
    /// Returns the hooks that it has set off.
    fn apply(&self, tables: &Tables, fleet: &Fleet) -> QueryResult<Vec<Delivery>> {
        match self {
            Self::Progress(job, progress) => tables.record_progress(job, progress)?,
            Self::Attempt(Attempt { id, status, detail }) => tables.record_attempt(*id, *status, detail)?,
            Self::ApprovalHooks(agent, workspace, approval) => {
                if let Some(job) = tables.job(&approval.job_id)? {
                    return tables.add_hooks(
                        &job.id,
                        payload::for_approval(agent, workspace, &job, approval, &fleet.secrets),
                    );
                }
            }
        }
        Ok(Vec::new())
    }
}
