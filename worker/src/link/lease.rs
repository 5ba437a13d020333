//! The lease that both ends of a link hold.
//!
//! The supervisor's runs from the last thing that it has heard. The worker's runs from when it *sent* the last ping
//! that was answered. So the worker's always ends first, even if packets are lost in one direction only.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub(super) const PING_EVERY: Duration = Duration::from_secs(1);

/// The latest moment at which something has happened.
#[derive(Clone)]
pub struct Contact {
    epoch: Instant,
    millis: Arc<AtomicU64>,
}

impl Contact {
    pub(super) fn starting_now() -> Self {
        Self { epoch: Instant::now(), millis: Arc::default() }
    }

    /// Whether a ping is overdue.
    pub fn is_broken(&self) -> bool {
        self.latest().elapsed() > 2 * PING_EVERY
    }

    /// The present, as [`Self::note`] takes it.
    pub(super) fn now(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64
    }

    pub(super) fn note(&self, moment: u64) {
        self.millis.fetch_max(moment.min(self.now()), Ordering::Relaxed);
    }

    /// Returns once nothing has been noted for `period`.
    pub(super) async fn lapse(&self, period: Duration) {
        while self.latest().elapsed() < period {
            sleep_until(self.latest() + period).await;
        }
    }

    fn latest(&self) -> Instant {
        self.epoch + Duration::from_millis(self.millis.load(Ordering::Relaxed))
    }
}
