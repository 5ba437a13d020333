//! How long a listener waits before it opens the next socket.

use std::time::Duration;

use crate::policy::backoff::doubled;
use tokio::time::Instant;

/// A socket that has lasted this long was no failure.
const STABLE: Duration = Duration::from_secs(10);

const FIRST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::chat) struct Reconnects {
    failures: u32,
    connected_at: Option<Instant>,
}

impl Reconnects {
    pub fn on_connected(&mut self) {
        self.connected_at = Some(Instant::now());
    }

    /// How many sockets in a row have failed, or have not lasted.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn next_wait(&mut self) -> Duration {
        if self.connected_at.take().is_some_and(|since| since.elapsed() >= STABLE) {
            self.failures = 0;
            return Duration::ZERO;
        }
        self.failures += 1;
        doubled(FIRST, self.failures - 1).min(LONGEST).mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_socket_that_lasts_ends_the_backoff() {
        let mut reconnects = Reconnects::default();
        let mut flap = || {
            reconnects.on_connected();
            reconnects.next_wait()
        };
        let waits: Vec<_> = (0..20).map(|_| flap()).collect();
        assert!(waits[0] <= FIRST && (LONGEST / 2..=LONGEST).contains(&waits[19]));

        reconnects.on_connected();
        tokio::time::advance(STABLE).await;
        assert_eq!(reconnects.next_wait(), Duration::ZERO);
    }
}
