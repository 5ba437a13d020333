//! Whether a failed job gets another attempt, and when.

use std::time::Duration;

use drover_config::Retry;

use super::backoff;
use crate::job::Failure;

/// Where the doubling ends, unless `delay` itself is longer.
const LONGEST: Duration = Duration::from_secs(3600);

/// The wait before the next attempt, if there is to be one. `failures` counts this one. `jitter`, from 0 to 1, adds up
/// to a quarter, so that the jobs which one outage has failed do not all come back at once.
pub(crate) fn backoff(retry: &Retry, failure: &Failure, failures: u32, jitter: f64) -> Option<Duration> {
    let applies =
        failures < retry.attempts && retry.covers(&failure.reason.to_string(), failure.is_transient);
    let doubled = backoff::doubled(retry.delay.0, failures - 1);
    applies.then(|| doubled.min(LONGEST.max(retry.delay.0)).mul_f64(1.0 + jitter / 4.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::ExitReason::{self, *};
    use crate::testing::TestFleet;

    const FAILURES: [ExitReason; 14] = [
        Error,
        Timeout,
        Cancelled,
        MaxTurns,
        Stalled,
        Interrupted,
        OutOfMemory,
        Sandbox,
        Auth,
        UsageLimit,
        Budget,
        Setup,
        Verify,
        Publish,
    ];

    fn retry(keys: &str) -> Retry {
        *TestFleet::new("", &[("a", &format!("retry: {{{keys}}}"))]).agent("a").retry.clone().unwrap()
    }

    #[test]
    fn the_wait_doubles_up_to_an_hour_until_the_attempts_are_used() {
        let overload = Error.because("").transient_if(true);
        let minutes = |keys, jitter| -> Vec<_> {
            let retry = retry(keys);
            (1..)
                .map_while(|failures| backoff(&retry, &overload, failures, jitter))
                .map(|wait| wait.as_secs() / 60)
                .collect()
        };
        assert_eq!(minutes("", 0.0), [1, 2]);
        assert_eq!(minutes("attempts: 5, delay: 20m", 0.0), [20, 40, 60, 60]);
        assert_eq!(minutes("attempts: 5, delay: 20m", 1.0), [25, 50, 75, 75]);
        assert_eq!(minutes("attempts: 100, delay: 2h", 0.0), [120; 99]);
        assert_eq!(minutes("attempts: 1", 0.0), [0; 0]);
    }

    #[test]
    fn a_failure_that_is_not_transient_is_retried_only_if_it_is_named() {
        let covered = |retry: Retry| {
            FAILURES.into_iter().filter(move |reason| backoff(&retry, &reason.because(""), 1, 0.0).is_some())
        };
        assert_eq!(covered(retry("")).count(), 0);
        for reason in FAILURES {
            assert_eq!(covered(retry(&format!("on: [{reason}]"))).collect::<Vec<_>>(), [reason]);
        }
        assert_eq!(backoff(&retry("on: [timeout]"), &Error.because("").transient_if(true), 1, 0.0), None);
    }
}
