//! How much a job may spend.
//!
//! A day's budget is one pot, which running jobs draw on as they go. Nothing is set aside for a job,
//! since that would hold others back for money that is mostly never spent.

use std::fmt;

use drover_config::{Agent, Fleet};
use jiff::Timestamp;
use jiff::civil::Date;

/// What a day's jobs have cost so far, the running ones included.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spent {
    pub by_agent: f64,
    pub by_fleet: f64,
}

/// What is left under the tightest limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Allowance {
    pub left_usd: f64,
    limit_usd: f64,
    limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Job,
    AgentsDay,
    FleetsDay,
}

/// The calendar day, in the fleet's time zone.
pub(crate) fn day(fleet: &Fleet, time: Timestamp) -> Date {
    time.to_zoned_datetime(fleet.settings.timezone.0.clone()).date()
}

pub(crate) fn has_daily_limit(fleet: &Fleet, agent: &Agent) -> bool {
    for_today(fleet, agent, Spent::default()).is_some()
}

pub(crate) fn for_today(fleet: &Fleet, agent: &Agent, spent: Spent) -> Option<Allowance> {
    tightest([
        Allowance::new(Limit::AgentsDay, agent.budget.per_day_usd, spent.by_agent),
        Allowance::new(Limit::FleetsDay, fleet.settings.limits.per_day_usd, spent.by_fleet),
    ])
}

/// What a job may spend. `spent_by_job` is what it spent before it had to wait for a usage limit.
pub(crate) fn for_job(today: Option<Allowance>, agent: &Agent, spent_by_job: f64) -> Option<Allowance> {
    tightest([Allowance::new(Limit::Job, agent.budget.per_job_usd, spent_by_job), today])
}

fn tightest(allowances: [Option<Allowance>; 2]) -> Option<Allowance> {
    allowances.into_iter().flatten().min_by(|one, other| one.left_usd.total_cmp(&other.left_usd))
}

impl Allowance {
    fn new(limit: Limit, limit_usd: Option<f64>, spent_usd: f64) -> Option<Self> {
        limit_usd.map(|limit_usd| Self { left_usd: limit_usd - spent_usd, limit_usd, limit })
    }

    pub fn is_spent(&self) -> bool {
        self.is_spent_by(0.0)
    }

    /// Whether `more_usd` uses it up. Sums of prices are off in their last digits.
    pub fn is_spent_by(&self, more_usd: f64) -> bool {
        self.left_usd - more_usd < 1e-9
    }
}

/// Says that it is spent, and what to do.
impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whose, advice) = match self.limit {
            Limit::Job => ("job's", "raise `budget.per_job_usd`"),
            Limit::AgentsDay => ("agent's daily", "wait for tomorrow, or raise `budget.per_day_usd`"),
            Limit::FleetsDay => ("fleet's daily", "wait for tomorrow, or raise `limits.per_day_usd`"),
        };
        write!(f, "the {whose} budget of ${} is spent; {advice}", self.limit_usd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestFleet, at};

    /// What a job may spend, if a job has $2, its agent $5 a day and the fleet $10.
    fn allowance(by_job: f64, by_agent: f64, by_fleet: f64) -> Allowance {
        let test =
            TestFleet::new("limits: {per_day_usd: 10}", &[("a", "budget: {per_job_usd: 2, per_day_usd: 5}")]);
        let agent = test.agent("a");
        for_job(for_today(&test.fleet, &agent, Spent { by_agent, by_fleet }), &agent, by_job).unwrap()
    }

    #[test]
    fn the_tightest_limit_decides_and_is_named() {
        let cases = [
            (allowance(0.5, 0.5, 0.5), 1.5, "the job's budget of $2 is spent; raise `budget.per_job_usd`"),
            (allowance(0.0, 4.0, 4.0), 1.0, "the agent's daily budget of $5 is spent; wait for tomorrow"),
            (allowance(0.0, 4.0, 9.5), 0.5, "the fleet's daily budget of $10 is spent; wait for tomorrow"),
        ];
        for (allowance, left_usd, message) in cases {
            assert_eq!(allowance.left_usd, left_usd);
            assert!(allowance.to_string().starts_with(message), "{allowance}");
        }
    }

    #[test]
    fn a_rounding_error_is_not_money_left() {
        assert!(allowance(2.0 - 1e-12, 0.0, 0.0).is_spent());
        let last_cent = allowance(1.99, 0.0, 0.0);
        assert!(!last_cent.is_spent());
        assert!(last_cent.is_spent_by(0.01));
    }

    #[test]
    fn only_the_limits_that_are_set_apply() {
        let agents = [("free", ""), ("job", "budget: {per_job_usd: 1}"), ("day", "budget: {per_day_usd: 1}")];
        let test = TestFleet::new("", &agents);
        assert_eq!(for_job(None, &test.agent("free"), 100.0), None);
        assert_eq!(
            agents.map(|(name, _)| has_daily_limit(&test.fleet, &test.agent(name))),
            [false, false, true]
        );
    }

    #[test]
    fn the_day_changes_at_the_fleets_midnight() {
        let test = TestFleet::new("timezone: Asia/Tokyo", &[("a", "")]);
        let midnight = 15 * 3600;
        assert_eq!([midnight - 1, midnight].map(|second| day(&test.fleet, at(second)).day()), [1, 2]);
    }
}
