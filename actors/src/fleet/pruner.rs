//! Applies `history.keep`.

use std::time::{Duration, Instant};

use drover_config::Retention;
use jiff::Timestamp;

use super::context::Context;
use crate::actor::{Reporter, Task};
use crate::policy::clock::SteadyClock;
use crate::store::{Pruned, Store, StoreError};
use crate::support::clock::now;

/// The most jobs that one transaction removes, so that no other work waits long for the store.
pub(super) const BATCH: u32 = 500;

/// The delay after a job's end, which lets the ends of many jobs share one run.
const SOON: Duration = Duration::from_secs(1);
const WHILE_BUSY: Duration = Duration::from_secs(10);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct Pruner {
    due: Reporter<()>,
    next_run: NextRun,
    /// What the age of history is told by. It is set at the first run.
    clock: Option<SteadyClock>,
}

enum NextRun {
    None,
    Soon { _timer: Task },
    Later { _timer: Task },
}

impl Pruner {
    /// `due` is told when it is time for [`Self::run`].
    pub fn new(due: Reporter<()>) -> Self {
        Self { due, next_run: NextRun::None, clock: None }
    }

    pub fn run_soon(&mut self, context: &Context) {
        let applies = context.is_supervisor() && context.config().settings.history.keep.is_some();
        if applies && !matches!(self.next_run, NextRun::Soon { .. }) {
            self.next_run = NextRun::Soon { _timer: Task::timer(&self.due, SOON, ()) };
        }
    }

    /// Prunes one batch, and sets the time of the next.
    pub async fn run(&mut self, context: &Context) {
        self.next_run = NextRun::None;
        let Some(keep) = context.config().settings.history.keep else { return };
        let pruned = async { prune(context.store(), keep, self.steady_now(context.store()).await?).await };
        let sleep = match (pruned.await, keep) {
            (Ok(pruned), _) if pruned.jobs.len() >= BATCH as usize => Duration::ZERO,
            (Ok(_), Retention::Age(age)) => (age.0 / 10).clamp(SOON, LONGEST_SLEEP),
            (Ok(_), Retention::Count(_)) => LONGEST_SLEEP,
            (Err(error), _) if error.is_busy() => WHILE_BUSY,
            (Err(error), _) => {
                tracing::warn!("cannot prune the history: {error}");
                LONGEST_SLEEP
            }
        };
        self.next_run = NextRun::Later { _timer: Task::timer(&self.due, sleep, ()) };
    }

    /// The time to prune by. It starts from the end of the newest job, since the wall clock may be wrong from the
    /// start.
    async fn steady_now(&mut self, store: &Store) -> Result<Timestamp, StoreError> {
        let clock = match &mut self.clock {
            Some(clock) => clock,
            None => {
                let latest = store.transact(|tables| tables.latest_finish()).await?;
                self.clock.insert(SteadyClock::new(latest.unwrap_or_else(now), Instant::now()))
            }
        };
        Ok(clock.read(now(), Instant::now()))
    }
}

/// Removes one batch of the history that `keep` does not cover.
pub(super) async fn prune(store: &Store, keep: Retention, now: Timestamp) -> Result<Pruned, StoreError> {
    let _no_backup = store.lock_for_pruning().await?;
    store.free_reserve_if_full().await;
    let pruned = store.transact(move |tables| tables.prune(keep, now, BATCH, false)).await?;
    store.empty_trash().await;
    Ok(pruned)
}
