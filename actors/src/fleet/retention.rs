//! Applies `history.keep`.

use std::time::{Duration, Instant};

use drover_config::Retention;
use jiff::Timestamp;

use super::handle::Mode;
use super::{FleetMsg, State};
use crate::actor::Task;
use crate::policy::clock::SteadyClock;
use crate::refusal::Refusal;
use crate::store::{Pruned, StoreError};
use crate::support::clock::now;

/// So that no other work waits long for the store.
pub(super) const BATCH: u32 = 500;

/// Lets the ends of many jobs share one round.
const SOON: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) enum Pruning {
    Off,
    Soon { _timer: Task },
    Later { _timer: Task },
}

impl State {
    pub(super) async fn prune(&self, keep: Retention) -> Result<Pruned, Refusal> {
        self.prune_at(keep, now()).await
    }

    /// It starts from the end of the newest job, since the wall clock may be wrong from the start.
    async fn steady_now(&mut self) -> Result<Timestamp, StoreError> {
        let clock = match &mut self.clock {
            Some(clock) => clock,
            None => {
                let latest = self.store.transact(|tables| tables.latest_finish()).await?;
                self.clock.insert(SteadyClock::new(latest.unwrap_or_else(now), Instant::now()))
            }
        };
        Ok(clock.read(now(), Instant::now()))
    }

    async fn prune_at(&self, keep: Retention, now: Timestamp) -> Result<Pruned, Refusal> {
        self.state.free_reserve_if_full();
        let pruned = self.store.transact(move |tables| tables.prune(keep, now, BATCH, false)).await?;
        self.state.empty_trash();
        Ok(pruned)
    }

    pub(super) fn prune_soon(&mut self) {
        let applies = self.mode == Mode::Supervisor && self.config.settings.history.keep.is_some();
        if applies && !matches!(self.pruning, Pruning::Soon { .. }) {
            self.pruning = Pruning::Soon { _timer: Task::timer(&self.me, SOON, FleetMsg::ApplyRetention) };
        }
    }

    pub(super) async fn apply_retention(&mut self) {
        self.pruning = Pruning::Off;
        let Some(keep) = self.config.settings.history.keep else { return };
        let prune = async {
            let now = self.steady_now().await?;
            self.prune_at(keep, now).await
        };
        let sleep = match (prune.await, keep) {
            (Ok(pruned), _) if pruned.jobs.len() == BATCH as usize => Duration::ZERO,
            (Ok(_), Retention::Age(age)) => (age.0 / 10).clamp(SOON, LONGEST_SLEEP),
            (Ok(_), Retention::Count(_)) => LONGEST_SLEEP,
            (Err(error), _) => {
                tracing::warn!("cannot prune the history: {error}");
                LONGEST_SLEEP
            }
        };
        self.pruning = Pruning::Later { _timer: Task::timer(&self.me, sleep, FleetMsg::ApplyRetention) };
    }
}
