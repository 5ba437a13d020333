//! How long jobs wait when a subscription is used up.

use drover_config::{Agent, OnUsageLimit};
use jiff::{SignedDuration, Timestamp};

use crate::job::UsageLimit;
use crate::usage::Account;

/// A reset that the API states can be wrong, and a plan can be changed, so jobs try again after this long.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(3);

const MODELS: [&str; 5] = ["opus", "sonnet", "haiku", "fable", "mythos"];

/// A time for which the jobs on one credential wait.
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
    /// The pause for a limit that a job has met, after `earlier_waits` others.
    pub fn new(UsageLimit { account, model, reset }: UsageLimit, earlier_waits: u32, now: Timestamp) -> Self {
        let until = retry_at(reset, earlier_waits, now);
        Self { account, model, until, probe_at: until.min(now + LONGEST_PAUSE) }
    }

    /// Whether jobs may try again. One that lies further ahead than any can was made under a clock that was wrong.
    pub fn is_over(&self, now: Timestamp) -> bool {
        self.probe_at <= now || self.probe_at > now + LONGEST_PAUSE * 2
    }

    /// Whether it is on a job with this account, which is known to use these models.
    fn applies(&self, account: &Account, models: [Option<&str>; 2]) -> bool {
        let is_used = |limited: &String| models.iter().flatten().any(|model| model.contains(limited));
        self.account == *account && self.model.as_ref().is_none_or(is_used)
    }
}

/// The reset that a job of `agent` waits for. `met` is the model whose limit the job has met before.
pub(crate) fn paused_until(
    pauses: &[UsagePause],
    agent: &Agent,
    account: &Account,
    met: Option<&str>,
) -> Option<Timestamp> {
    if agent.on_usage_limit == OnUsageLimit::Fail {
        return None;
    }
    let models = [agent.claude.model.as_deref(), met];
    pauses.iter().filter(|pause| pause.applies(account, models)).map(|pause| pause.until).max()
}

/// The model in a kind of limit, such as `seven_day_opus`.
pub(crate) fn model_of(kind: &str) -> Option<&'static str> {
    MODELS.into_iter().find(|model| kind.contains(model))
}

/// When to try again: at the reset, or after a backoff, in case a clock that is off puts that in the past.
fn retry_at(reset: Timestamp, earlier_waits: u32, now: Timestamp) -> Timestamp {
    reset.max(now + SignedDuration::from_secs(1 << earlier_waits.min(12)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn a_reset_in_the_past_backs_off() {
        assert_eq!([0, 3, 99].map(|waits| retry_at(at(0), waits, at(100))), [101, 108, 4196].map(at));
        assert_eq!(retry_at(at(500), 0, at(100)), at(500));
    }
}
