//! What a connector's tasks share, and what they tell the FleetSupervisor or ask of it.

use std::sync::Arc;
use std::time::Duration;

use drover_config::ChatService;
use tokio::sync::{Notify, watch};

use super::api::{Api, ApiError};
use super::connection::Connection;
use super::status::StatusChange;
use crate::actor::Reporter;
use crate::ask::{Answer, ask};
use crate::job::{ChatOrigin, JobId, SignedAnswer, Subject};
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{ChatWrite, InboxEntry, QueryResult, Store, Tables};

/// How long a task waits for a store that fails. The status says why.
const STORE_RETRY: Duration = Duration::from_secs(1);

pub(crate) enum ChatEvent {
    /// Asks to queue a job, unless its message is known.
    Submit(Box<ChatJob>, Answer<()>),
    /// Asks to store these in one transaction.
    Save(Vec<ChatWrite>, Answer<()>),
    /// Asks to cancel a run, for this reason.
    Cancel(JobId, String, Answer<()>),
    /// Asks to answer the approval with this id.
    Decide(String, SignedAnswer, Answer<()>),
    Status(StatusChange),
    /// All that was there to be shown at the wake-up with this number is sent, or cannot be for now.
    CaughtUp(u64),
}

#[derive(Clone)]
pub(crate) struct ChatJob {
    pub prompt: String,
    pub subject: Subject,
    pub origin: ChatOrigin,
    pub entry: InboxEntry,
    /// What is stored together with it.
    pub writes: Vec<ChatWrite>,
}

#[derive(Clone)]
pub(super) struct Link {
    pub api: Arc<dyn Api>,
    pub service: ChatService,
    pub config: watch::Receiver<Arc<Connection>>,
    pub store: Store,
    pub events: Reporter<ChatEvent>,
    /// Wakes the courier.
    pub courier: Arc<Notify>,
}

impl Link {
    /// The config that is in force.
    pub fn connection(&self) -> Arc<Connection> {
        self.config.borrow().clone()
    }

    /// The name under which the connection is stored. It outlasts a change of the token.
    pub async fn key(&self) -> Result<String, ApiError> {
        Ok(format!("{}:{}", self.service, self.api.identity().await?.id))
    }

    /// Waits for as long as the store fails.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Tables) -> QueryResult<T> + Clone + Send + 'static,
    ) -> T {
        loop {
            match self.store.transact(query.clone()).await {
                Ok(found) => return found,
                Err(error) => tracing::debug!("a chat connector cannot read the store: {error}"),
            }
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    /// Returns once they are stored.
    pub async fn save(&self, writes: Vec<ChatWrite>) {
        while !writes.is_empty() && self.ask(|answer| ChatEvent::Save(writes.clone(), answer)).await.is_err()
        {
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    /// Returns once the job is stored, or is refused for another reason than the store.
    pub async fn submit(&self, job: ChatJob) -> Result<(), Refusal> {
        loop {
            let result = self.ask(|answer| ChatEvent::Submit(Box::new(job.clone()), answer)).await;
            let outage = result.as_ref().err().filter(|refusal| refusal.code == RefusalCode::StoreError);
            self.report(StatusChange::Warning(
                "store".into(),
                outage.map(|why| format!("a chat message waits: {why}")),
            ));
            if outage.is_none() {
                return result;
            }
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    pub async fn ask<T>(&self, event: impl FnOnce(Answer<T>) -> ChatEvent) -> Result<T, Refusal> {
        ask(&self.events, event).await
    }

    pub fn report(&self, change: StatusChange) {
        self.events.report(ChatEvent::Status(change));
    }

    /// Shows why `action` has failed, or takes that back once it has worked.
    pub fn report_result<T>(&self, action: &str, result: &Result<T, ApiError>) {
        let warning = result.as_ref().err().map(|error| format!("cannot {action}: {error}"));
        self.report(StatusChange::Warning(action.to_owned(), warning));
    }
}
