//! A clock for deleting by: it follows the wall clock, but not through a jump ahead that does not last.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

/// The largest step ahead that counts as an ordinary correction.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(10);

/// How long a jump must last to be believed. It was then a suspend, a time without drover, or a clock that was put
/// right.
const BELIEVE_JUMP_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct SteadyClock {
    /// The last time that was believed, and when that was.
    believed: (Timestamp, Instant),
}

impl SteadyClock {
    pub fn new(time: Timestamp, now: Instant) -> Self {
        Self { believed: (time, now) }
    }

    pub fn read(&mut self, wall: Timestamp, now: Instant) -> Timestamp {
        let (time, then) = self.believed;
        let expected = time + (now - then);
        if wall > expected + TOLERANCE && now - then < BELIEVE_JUMP_AFTER {
            return expected;
        }
        self.believed = (wall, now);
        wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_ahead_counts_only_once_it_has_lasted() {
        let (start, year) = (Instant::now(), 365 * 86_400);
        let mut clock = SteadyClock::new(Timestamp::UNIX_EPOCH, start);
        let mut read = |wall, passed| {
            clock.read(Timestamp::from_second(wall).unwrap(), start + Duration::from_secs(passed)).as_second()
        };
        assert_eq!([read(15, 10), read(year, 20), read(30, 30), read(-year, 40)], [15, 25, 30, -year]);
        assert_eq!([read(50, 50), read(86_440, 86_440)], [10 - year, 86_440]);
    }
}
