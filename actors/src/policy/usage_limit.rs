//! How long jobs wait when a subscription is used up.

use jiff::{SignedDuration, Timestamp};

use crate::usage::Account;

/// A reset that the API states can be wrong, and a plan can be changed, so jobs try again after this long.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(3);

const MODELS: [&str; 5] = ["opus", "sonnet", "haiku", "fable", "mythos"];

/// Jobs on one credential wait until a time.
#[derive(Clone, Debug)]
pub(crate) struct UsagePause {
    pub account: Account,
    /// Set if the limit is one model's.
    pub model: Option<String>,
    /// The reset.
    pub until: Timestamp,
    /// When jobs try again: at the reset, or before it.
    pub probe_at: Timestamp,
}

impl UsagePause {
    pub fn new(account: Account, model: Option<String>, until: Timestamp, now: Timestamp) -> Self {
        Self { account, model, until, probe_at: until.min(now + LONGEST_PAUSE) }
    }

    /// One that lies further ahead than any can was made under a clock that was wrong.
    pub fn is_over(&self, now: Timestamp) -> bool {
        self.probe_at <= now || self.probe_at > now + LONGEST_PAUSE * 2
    }

    /// `models` are those that a job is known to use.
    pub fn applies(&self, account: &Account, models: [Option<&str>; 2]) -> bool {
        let is_used = |limited: &String| models.iter().flatten().any(|model| model.contains(limited));
        self.account == *account && self.model.as_ref().is_none_or(is_used)
    }
}

/// The model in a kind of limit, such as `seven_day_opus`.
pub(crate) fn model_of(kind: &str) -> Option<&'static str> {
    MODELS.into_iter().find(|model| kind.contains(model))
}

/// A reset that lies in the past, by a clock that is off, must not make a job knock without pause.
pub(crate) fn retry_at(reset: Timestamp, earlier_waits: u32, now: Timestamp) -> Timestamp {
    reset.max(now + SignedDuration::from_secs(1 << earlier_waits.min(12)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_in_the_past_backs_off() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!([0, 3, 99].map(|waits| retry_at(at(0), waits, at(100))), [101, 108, 4196].map(at));
        assert_eq!(retry_at(at(500), 0, at(100)), at(500));
    }
}
