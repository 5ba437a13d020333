//! When a bot may begin a new session on Discord's gateway. A thousand in a day make Discord reset its token.

use jiff::{SignedDuration, Timestamp};

const WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// Discord's own limit is one in five seconds.
const SHORTEST: SignedDuration = SignedDuration::from_secs(5);
const LONGEST: SignedDuration = SignedDuration::from_mins(15);

/// How many may follow each other at the shortest distance, as while a person sets a bot up.
const BURST: usize = 5;

/// The identifies that still count. A clock that was set back leaves them counting as if they were now.
pub(crate) fn recent(times: &[Timestamp], now: Timestamp) -> Vec<Timestamp> {
    times.iter().map(|time| now.min(*time)).filter(|time| *time > now - WINDOW).collect()
}

/// The earliest time for the next one.
pub(crate) fn next(recent: &[Timestamp]) -> Timestamp {
    let doublings = recent.len().saturating_sub(BURST - 1).min(10);
    recent.last().map_or(Timestamp::MIN, |last| *last + (SHORTEST * (1 << doublings)).min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn a_crash_loop_stays_far_below_the_limit_of_a_day() {
        let (mut times, mut now, mut count) = (Vec::new(), at(0), 0);
        while now < at(24 * 3600) {
            times = recent(&times, now);
            now = now.max(next(&times));
            times.push(now);
            count += 1;
        }
        assert!((96..400).contains(&count), "{count}");
    }

    #[test]
    fn the_first_few_wait_only_as_long_as_discord_asks() {
        assert!(next(&[]) < at(0));
        assert_eq!(next(&[0, 5, 10, 15].map(at)), at(20));
        assert_eq!(next(&[0, 5, 10, 15, 20].map(at)), at(30));
    }

    #[test]
    fn a_clock_that_is_set_back_neither_blocks_nor_frees() {
        assert_eq!(next(&recent(&[at(1_000_000)], at(100))), at(105));
    }
}
