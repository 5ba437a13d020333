//! How long a connector waits between two polls.

use std::time::Duration;

use super::backoff;

const LONGEST_BACKOFF: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum PollResult {
    #[default]
    Done,
    Failed,
    /// The forge has asked for this wait.
    Limited(Duration),
}

#[derive(Default)]
pub(crate) struct Pace {
    last: PollResult,
    failures_in_a_row: u32,
}

impl Pace {
    pub fn last(&self) -> PollResult {
        self.last
    }

    /// The wait doubles with each failure. So does the one that a rate limit asks for, up to the same bound.
    pub fn wait_after(&mut self, result: PollResult, interval: Duration) -> Duration {
        let earlier = if result == PollResult::Done { 0 } else { self.failures_in_a_row };
        *self = Self { last: result, failures_in_a_row: earlier + u32::from(result != PollResult::Done) };
        let doubled = |wait: Duration, times| backoff::doubled(wait, times).min(LONGEST_BACKOFF).max(wait);
        match result {
            PollResult::Done => interval,
            PollResult::Failed => doubled(interval, earlier + 1),
            PollResult::Limited(wait) => doubled(wait, earlier).max(interval),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PollResult::{Done, Failed, Limited};
    use super::*;

    fn waits<const N: usize>(interval: u64, results: [PollResult; N]) -> [u64; N] {
        let mut pace = Pace::default();
        results.map(|result| pace.wait_after(result, Duration::from_secs(interval)).as_secs())
    }

    #[test]
    fn failures_double_the_wait_up_to_a_bound_and_a_success_ends_that() {
        assert_eq!(waits(60, [Failed, Failed, Failed, Failed, Done, Failed]), [120, 240, 480, 900, 60, 120]);
        assert_eq!(waits(3600, [Failed; 40]), [3600; 40]);
    }

    #[test]
    fn a_rate_limit_is_waited_out_whole() {
        let limited = |seconds| Limited(Duration::from_secs(seconds));
        assert_eq!(
            waits(10, [limited(60), limited(60), limited(3000), Done, limited(1)]),
            [60, 120, 3000, 10, 10]
        );
    }
}
