//! Writes that nobody waits for, and outages of the store.
//!
//! While the store cannot be written, nothing is launched. Running jobs go on, and what they report is
//! kept in memory until it can be stored.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use drover_config::Fleet;

use super::approvals::Announcement;
use super::context::Context;
use super::outbox::Outbox;
use crate::actor::{Reporter, Task};
use crate::hooks::Attempt;
use crate::job::{JobId, Progress};
use crate::store::{Delivery, QueryResult, StoreError, Tables};

const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    retry: Reporter<()>,
    outage: Option<StoreOutage>,
    /// What the store has yet to take, oldest first.
    backlog: VecDeque<Write>,
}

struct StoreOutage {
    why: String,
    _retry: Task,
}

#[derive(Clone)]
pub(crate) enum Write {
    Progress(JobId, Progress),
    /// If this is never stored, the hook is delivered again at the next start.
    Attempt(Attempt),
    Approval(Arc<Announcement>),
}

impl Writer {
    /// `retry` is told when it is time to try the store again.
    pub fn new(retry: Reporter<()>) -> Self {
        Self { retry, outage: None, backlog: VecDeque::new() }
    }

    /// Why the store cannot be written, if that is so.
    pub fn outage(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| outage.why.as_str())
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Begins an outage if `result` is an error.
    pub fn check(&mut self, result: Result<(), StoreError>) {
        if let Err(error) = &result
            && self.outage.is_none()
        {
            tracing::error!("job launches are paused: {error}");
            self.after_retry(result);
        }
    }

    /// Ends the outage, or sets the time of the next try.
    pub fn after_retry(&mut self, result: Result<(), StoreError>) {
        self.outage = result
            .err()
            .map(|error| StoreOutage { why: error.to_string(), _retry: Task::timer(&self.retry, RETRY, ()) });
    }

    /// Stores it now, or else behind the others that have to wait.
    pub async fn write(&mut self, context: &Context, outbox: &mut Outbox, write: Write) {
        let had_backlog = self.has_backlog();
        // A meter's reading replaces the one before.
        if let Write::Progress(job, Progress::Metered(_)) = &write {
            self.backlog.retain(
                |older| !matches!(older, Write::Progress(other, Progress::Metered(_)) if other == job),
            );
        }
        self.backlog.push_back(write);
        if !had_backlog {
            let result = self.flush(context, outbox).await;
            self.check(result);
        }
    }

    /// Stores the backlog, as far as the store takes it.
    pub async fn flush(&mut self, context: &Context, outbox: &mut Outbox) -> Result<(), StoreError> {
        while let Some(write) = self.backlog.front().cloned() {
            let fleet = context.config().clone();
            outbox.add(context.store().transact(move |tables| write.apply(tables, &fleet)).await?);
            self.backlog.pop_front();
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
            Self::Approval(announcement) => return announcement.store(tables, fleet),
        }
        Ok(Vec::new())
    }
}
