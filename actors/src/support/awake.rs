//! Timers that count only the time in which drover could run. After a freeze, as by SIGSTOP, what has
//! happened meanwhile is read before any of them runs out.

use std::time::Duration;

/// The step of these timers, and so the most that a freeze counts for.
pub(crate) const TICK: Duration = Duration::from_millis(500);

pub(crate) async fn sleep(mut left: Duration) {
    while !left.is_zero() {
        let step = left.min(TICK);
        tokio::time::sleep(step).await;
        left -= step;
    }
}

/// Runs `work`. `None` if it takes longer than `limit`.
pub(crate) async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(limit) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_freeze_counts_for_one_tick() {
        let start = tokio::time::Instant::now();
        tokio::join!(sleep(TICK * 10), tokio::time::advance(TICK * 100));
        assert_eq!(start.elapsed(), TICK * 109);
    }
}
