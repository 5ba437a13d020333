//! How long jobs wait when a subscription is used up.

use drover_config::{Agent, OnUsageLimit};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::job::UsageLimit;
use crate::usage::Account;

/// The longest wait before jobs try again. A reset that the API states can be wrong, and a plan can be changed.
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

/// A limit in words, with its end in this time zone.
pub(crate) fn describe(until: Timestamp, zone: TimeZone) -> String {
    format!(
        "the subscription's usage limit is reached until {}",
        until.to_zoned_datetime(zone).strftime("%F %T %Z")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestFleet, at};

    const HOUR: i64 = 3600;

    /// A pause that begins at second 0.
    fn pause(account: &str, model: Option<&str>, reset: i64) -> UsagePause {
        let limit =
            UsageLimit { account: Account(account.into()), model: model.map(Into::into), reset: at(reset) };
        UsagePause::new(limit, 0, at(0))
    }

    /// The end of the wait, for an agent with these settings on the account `mine`.
    fn wait(pauses: &[UsagePause], settings: &str, met: Option<&str>) -> Option<Timestamp> {
        let test = TestFleet::new("", &[("a", settings)]);
        paused_until(pauses, &test.agent("a"), &Account("mine".into()), met)
    }

    #[test]
    fn a_reset_in_the_past_backs_off() {
        assert_eq!([0, 3, 99].map(|waits| retry_at(at(0), waits, at(100))), [101, 108, 4196].map(at));
        assert_eq!(retry_at(at(500), 0, at(100)), at(500));
    }

    #[test]
    fn a_pause_is_over_at_its_reset_or_after_three_hours() {
        for (reset, end) in [(HOUR, HOUR), (100 * HOUR, 3 * HOUR)] {
            let pause = pause("mine", None, reset);
            assert_eq!(pause.until, at(reset));
            assert_eq!([end - 1, end].map(|second| pause.is_over(at(second))), [false, true]);
        }
    }

    #[test]
    fn a_pause_is_over_if_the_clock_is_set_far_back() {
        let pause = pause("mine", None, HOUR);
        assert_eq!([-5 * HOUR, -5 * HOUR - 1].map(|second| pause.is_over(at(second))), [false, true]);
    }

    #[test]
    fn a_job_waits_for_the_latest_reset_of_its_own_account_unless_it_is_to_fail() {
        let pauses = [pause("mine", None, 20), pause("mine", None, 10), pause("other", None, 30)];
        assert_eq!(wait(&pauses, "", None), Some(at(20)));
        assert_eq!(wait(&pauses, "on_usage_limit: fail", None), None);
    }

    #[test]
    fn one_models_limit_pauses_only_the_jobs_that_are_known_to_use_it() {
        let pauses = [pause("mine", model_of("seven_day_opus"), 10)];
        assert_eq!(wait(&pauses, "model: claude-opus-4", None), Some(at(10)));
        assert_eq!(wait(&pauses, "model: sonnet", None), None);
        assert_eq!(wait(&pauses, "", None), None);
        assert_eq!(wait(&pauses, "", Some("opus")), Some(at(10)));
        assert_eq!(model_of("five_hour"), None);
    }
}
