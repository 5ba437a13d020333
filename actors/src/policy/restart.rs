//! Whether a crashed agent is restarted.

use std::time::{Duration, Instant};

use drover_config::RestartBudget;

use super::backoff;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    RestartAfter(Duration),
    Quarantine,
}

/// Adds a crash at `now` to `recent`, and forgets those that the budget no longer counts.
pub(crate) fn decide(recent: &mut Vec<Instant>, budget: RestartBudget, now: Instant) -> Decision {
    recent.retain(|crash| now.duration_since(*crash) < budget.within.0);
    let earlier = u32::try_from(recent.len()).unwrap_or(u32::MAX);
    recent.push(now);
    if earlier >= budget.max {
        return Decision::Quarantine;
    }
    Decision::RestartAfter(backoff::doubled(FIRST_BACKOFF, earlier).min(LONGEST_BACKOFF))
}

#[cfg(test)]
mod tests {
    use drover_config::Period;
    use proptest::prelude::*;

    use super::*;

    fn budget(max: u32) -> RestartBudget {
        RestartBudget { max, within: Period(Duration::from_secs(60)) }
    }

    #[test]
    fn the_backoff_doubles_until_the_budget_is_spent() {
        let (mut recent, now) = (Vec::new(), Instant::now());
        let after = |milliseconds| Decision::RestartAfter(Duration::from_millis(milliseconds));
        let decisions: Vec<_> = (0..4).map(|_| decide(&mut recent, budget(3), now)).collect();
        assert_eq!(decisions, [after(100), after(200), after(400), Decision::Quarantine]);
        assert_eq!(decide(&mut recent, budget(3), now + Duration::from_secs(60)), after(100));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_window_holds_more_restarts_than_the_budget(max in 0..6u32, gaps in prop::collection::vec(0..40u64, 50)) {
            let (mut recent, mut restarts, mut now) = (Vec::new(), Vec::new(), Instant::now());
            for gap in gaps {
                now += Duration::from_secs(gap);
                if decide(&mut recent, budget(max), now) != Decision::Quarantine {
                    restarts.push(now);
                }
                prop_assert!(restarts.iter().filter(|at| (now - **at).as_secs() < 60).count() as u32 <= max);
            }
        }
    }
}
