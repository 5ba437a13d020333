//! When a schedule comes due.

use std::time::Duration;

use drover_config::{Cron, Schedule, Timing, Zone};
use jiff::{SignedDuration, Timestamp};

/// How late a run may be noticed and not count as missed. The clock is read at least once a minute.
const ON_TIME: SignedDuration = SignedDuration::from_secs(90);

/// The furthest step back that is waited out. After a longer one, the clock was wrong before.
const CLOCK_CORRECTION: SignedDuration = SignedDuration::from_hours(3);

/// How far a schedule has got: every run up to and including `position` is settled.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cursor {
    /// The timing that it was set under, or empty if that is not known.
    pub timing: String,
    pub position: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    /// Run a job for this time, and move the cursor there.
    Fire(Timestamp),
    /// Move the cursor to this time without running a job.
    Skip(Timestamp, Option<&'static str>),
    WaitUntil(Timestamp),
    Never,
}

/// What a schedule does now. `able_since` is when it last became able to fire: the supervisor started, a pause
/// ended or its previous job did. Runs before that were missed, and collapse into one.
pub(crate) fn decide(
    schedule: &Schedule,
    cursor: Option<&Cursor>,
    able_since: Timestamp,
    now: Timestamp,
) -> Decision {
    let decision = match &schedule.timing {
        _ if !schedule.enabled => Decision::Never,
        Timing::Interval { interval } => by_interval(interval.0, cursor.map(|cursor| cursor.position), now),
        Timing::Cron { cron, timezone } => match cursor {
            None => return first_decision(cron, timezone, now),
            // The runs of the new expression that lie in the past were never due.
            Some(cursor) if !["", &schedule.timing.to_string()].contains(&&*cursor.timing) => {
                Decision::Skip(now, None)
            }
            Some(cursor) => by_cron(cron, timezone, cursor.position, now),
        },
        Timing::Webhook | Timing::Chat => Decision::Never,
    };
    let Decision::Fire(position) = decision else { return decision };
    // An interval that was missed starts over from now, so its time does not tell how late it is.
    let due = match (&schedule.timing, cursor) {
        (Timing::Interval { interval }, Some(cursor)) => cursor.position + interval.0,
        _ => position,
    };
    let missed = cursor.is_some() && (due < able_since || now.duration_since(due) > ON_TIME);
    if missed && !schedule.catch_up {
        Decision::Skip(position, Some("missed, and catch_up is off"))
    } else {
        decision
    }
}

/// When the schedule will next run a job, if it is able to from now on.
pub(crate) fn next_run(schedule: &Schedule, cursor: Option<&Cursor>, now: Timestamp) -> Option<Timestamp> {
    match decide(schedule, cursor, now, now) {
        Decision::Fire(_) => Some(now),
        Decision::WaitUntil(time) => Some(time),
        Decision::Skip(position, _) => {
            next_run(schedule, Some(&Cursor { timing: schedule.timing.to_string(), position }), now)
        }
        Decision::Never => None,
    }
}

fn by_interval(interval: Duration, last: Option<Timestamp>, now: Timestamp) -> Decision {
    let Some(last) = last else { return Decision::Fire(now) };
    let due = last + interval;
    if last > now + interval {
        Decision::Skip(now, None)
    } else if now < due {
        Decision::WaitUntil(due)
    } else if now.duration_since(due).unsigned_abs() < (interval / 2).min(ON_TIME.unsigned_abs()) {
        // Counting from the due time, and not from when it was noticed, keeps the runs from drifting.
        Decision::Fire(due)
    } else {
        Decision::Fire(now)
    }
}

fn by_cron(cron: &Cron, zone: &Zone, last: Timestamp, now: Timestamp) -> Decision {
    match cron.after(last, zone) {
        _ if last.duration_since(now) > CLOCK_CORRECTION => Decision::Skip(now, None),
        Some(due) if due <= now => Decision::Fire(cron.latest(now, zone).unwrap_or(due).max(due)),
        Some(due) => Decision::WaitUntil(due),
        None => Decision::Never,
    }
}

/// What a new cron schedule does. As in herdctl, it fires at once only if it has just missed a run.
fn first_decision(cron: &Cron, zone: &Zone, now: Timestamp) -> Decision {
    if let Some((previous, next)) = cron.latest(now, zone).zip(cron.after(now, zone)) {
        let period = next.duration_since(previous).as_secs();
        let window = if period <= 60 { period / 2 } else { (period / 60).min(300) };
        if now.duration_since(previous).as_secs() < window {
            return Decision::Fire(previous);
        }
    }
    Decision::Skip(now, None)
}

#[cfg(test)]
mod tests {
    use drover_config::Period;
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;

    fn without_catch_up(mut schedule: Schedule) -> Schedule {
        schedule.catch_up = false;
        schedule
    }

    fn cron(expression: &str, zone: &str) -> Schedule {
        Schedule::from(Timing::Cron {
            cron: Cron::new(expression).unwrap(),
            timezone: Zone(TimeZone::get(zone).unwrap()),
        })
    }

    fn every(seconds: u64) -> Schedule {
        Schedule::from(Timing::Interval { interval: Period(Duration::from_secs(seconds)) })
    }

    /// The runs that fire when the schedule is looked at, at each of `times`.
    fn fired(schedule: &Schedule, times: impl IntoIterator<Item = Timestamp>) -> Vec<Timestamp> {
        let (mut cursor, mut runs) = (None, Vec::new());
        for now in times {
            for round in 0.. {
                assert!(round < 3, "the cursor does not come to rest");
                let position = match decide(schedule, cursor.as_ref(), Timestamp::UNIX_EPOCH, now) {
                    Decision::Fire(position) => *runs.push_mut(position),
                    Decision::Skip(position, _) => position,
                    Decision::WaitUntil(_) | Decision::Never => break,
                };
                assert!(position <= now);
                cursor = Some(Cursor { timing: schedule.timing.to_string(), position });
            }
        }
        runs
    }

    fn times(texts: &[&str]) -> Vec<Timestamp> {
        texts.iter().map(|text| text.parse().unwrap()).collect()
    }

    fn every_ten_minutes(from: &str, days: usize) -> impl Iterator<Item = Timestamp> {
        from.parse::<Timestamp>().unwrap().series(jiff::Span::new().minutes(10)).take(days * 144)
    }

    #[test]
    fn a_time_that_the_clocks_skip_or_repeat_runs_once_a_day() {
        let nightly = cron("30 2 * * *", "Europe/Berlin");
        assert_eq!(
            fired(&nightly, every_ten_minutes("2027-03-26T12:00Z", 3)),
            times(&["2027-03-27T02:30+01", "2027-03-28T03:00+02", "2027-03-29T02:30+02"])
        );
        assert_eq!(
            fired(&nightly, every_ten_minutes("2027-10-29T12:00Z", 3)),
            times(&["2027-10-30T02:30+02", "2027-10-31T02:30+02", "2027-11-01T02:30+01"])
        );
    }

    #[test]
    fn downtime_is_one_run_or_none() {
        let looks = times(&["2027-01-01T08:30Z", "2027-01-05T12:20Z", "2027-01-05T12:21Z"]);
        assert_eq!(fired(&cron("0 * * * *", "UTC"), looks.clone()), times(&["2027-01-05T12:00Z"]));
        assert_eq!(fired(&every(3600), looks.clone()), looks[..2]);
        assert_eq!(fired(&without_catch_up(cron("0 * * * *", "UTC")), looks.clone()), []);
        assert_eq!(fired(&without_catch_up(every(3600)), looks.clone()), looks[..1]);
    }

    #[test]
    fn a_clock_that_was_years_ahead_is_not_waited_for() {
        let looks = times(&["2037-01-01T08:30Z", "2027-01-01T08:30Z", "2027-01-01T09:30Z"]);
        assert_eq!(fired(&cron("0 * * * *", "UTC"), looks.clone()), times(&["2027-01-01T09:00Z"]));
        assert_eq!(fired(&every(3600), looks.clone()), [looks[0], looks[2]]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_run_fires_twice(
            expression in prop::sample::select(vec!["* * * * *", "*/20 * * * *", "30 1,2 * * *", "0 0 * * 0", ""]),
            zone in prop::sample::select(vec!["UTC", "America/New_York", "Australia/Lord_Howe"]),
            start in prop::sample::select(vec!["2027-03-13T00:00Z", "2027-11-06T00:00Z", "2027-04-02T12:00Z"]),
            steps in prop::collection::vec((0..7_200_000i64, 0..600_000i64), 60),
        ) {
            let schedule = if expression.is_empty() { every(900) } else { cron(expression, zone) };
            let mut now: Timestamp = start.parse().unwrap();
            // Each look is followed by one with the clock set back a little.
            let looks = steps.into_iter().flat_map(|(forward, back)| {
                now += SignedDuration::from_millis(forward);
                [now, now - SignedDuration::from_millis(back)]
            });
            let runs = fired(&schedule, looks);
            prop_assert!(runs.is_sorted_by(|earlier, later| earlier < later), "{runs:?}");
        }
    }
}
