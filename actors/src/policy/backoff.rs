//! How long unattended jobs wait after a failure that the next would meet too, such as a rejected credential.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

const FIRST: SignedDuration = SignedDuration::from_secs(15);
const LONGEST: SignedDuration = SignedDuration::from_mins(15);

/// `wait`, doubled so many `times`.
pub(crate) fn doubled(wait: Duration, times: u32) -> Duration {
    wait.saturating_mul(2u32.saturating_pow(times))
}

#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    since: Timestamp,
    length: SignedDuration,
}

impl Backoff {
    pub fn first(now: Timestamp) -> Self {
        Self { since: now, length: FIRST }
    }

    /// The wait after a job has been let through to try again.
    pub fn next(self, now: Timestamp) -> Self {
        Self { since: now, length: (self.length * 2).min(LONGEST) }
    }

    pub fn cut_short(self) -> Self {
        Self { since: self.since - self.length, ..self }
    }

    /// Its end. `None` if it is over, or if the clock has been set back.
    pub fn until(self, now: Timestamp) -> Option<Timestamp> {
        Some(self.since + self.length).filter(|end| (self.since..*end).contains(&now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_a_quarter_of_an_hour() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let backoffs = std::iter::successors(Some(Backoff::first(at(0))), |last| Some(last.next(at(0))));
        let ends: Vec<_> = backoffs.take(8).filter_map(|backoff| backoff.until(at(0))).collect();
        assert_eq!(ends, [15, 30, 60, 120, 240, 480, 900, 900].map(at));
        assert_eq!([-1, 15].map(|now| Backoff::first(at(0)).until(at(now))), [None, None]);
    }
}
