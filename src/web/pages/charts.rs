//! The shapes of the charts, in percent of their width or height.

use std::collections::BTreeMap;

use drover_actors::{CostFilter, Costs, JobId, JobSpan, JobStatus};
use drover_config::AgentName;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::output;

pub(super) const DAY: SignedDuration = SignedDuration::from_hours(24);
pub(super) const DAYS_OF_COST: u16 = 14;

/// The least width of a mark, so that a short job can be seen, and be hit by a pointer.
const NARROWEST: f64 = 1.0;

pub(super) struct Timeline {
    pub lanes: BTreeMap<AgentName, Vec<Mark>>,
    pub hours: Vec<(f64, String)>,
}

pub(super) struct Mark {
    pub job: JobId,
    pub status: JobStatus,
    pub title: String,
    pub x: f64,
    pub width: f64,
}

pub(super) struct Column {
    pub day: String,
    pub title: String,
    pub height: f64,
    /// The amount, on the highest column and the latest only.
    pub label: Option<String>,
}

pub(super) fn timeline(spans: &[JobSpan], zone: &TimeZone, now: Timestamp) -> Timeline {
    let x = |time: Timestamp| {
        (100.0 - now.duration_since(time).as_secs_f64() / DAY.as_secs_f64() * 100.0).clamp(0.0, 100.0)
    };
    let mut lanes = BTreeMap::<_, Vec<Mark>>::new();
    for JobSpan { id, agent, status, started_at, finished_at, .. } in spans {
        let marks = lanes.entry(agent.clone()).or_default();
        let left = x(*started_at).min(100.0 - NARROWEST);
        let width = (x(finished_at.unwrap_or(now)) - left).max(NARROWEST);
        // One that another like it all but covers would only make the page heavy.
        if !marks
            .iter()
            .rev()
            .take(4)
            .any(|mark| mark.status == *status && left + width < mark.x + mark.width + NARROWEST / 2.0)
        {
            let title = format!(
                "{status} job, started at {}",
                started_at.to_zoned_datetime(zone.clone()).strftime("%H:%M")
            );
            marks.push(Mark { job: id.clone(), status: *status, title, x: left, width });
        }
    }
    // Failures are drawn last, so that nothing hides them.
    lanes.values_mut().for_each(|marks| marks.sort_by_key(|mark| mark.status == JobStatus::Failed));
    let quarters = Timestamp::from_second((now - DAY).as_second() / 900 * 900)
        .unwrap_or(now)
        .series(15.minutes())
        .take(96);
    let hours = quarters
        .map(|time| (x(time), time.to_zoned_datetime(zone.clone())))
        .filter(|(x, local)| local.hour() % 6 == 0 && local.minute() == 0 && (4.0..93.0).contains(x))
        .map(|(x, local)| (x, local.strftime("%H:%M").to_string()));
    Timeline { lanes, hours: hours.collect() }
}

pub(super) fn cost_per_day(costs: &Costs, filter: &CostFilter) -> Vec<Column> {
    let highest = costs.by_day.values().map(|cost| cost.cost_usd).fold(f64::MIN_POSITIVE, f64::max);
    let column = |(day, number): (jiff::civil::Date, u16)| {
        let cost = costs.by_day.get(&day.to_string()).copied().unwrap_or_default();
        let amount = output::cost(cost.cost_usd, cost.estimated_usd > 0.0);
        Column {
            day: day.day().to_string(),
            title: format!("{}: {amount}", day.strftime("%a %-d %b")),
            height: cost.cost_usd / highest * 84.0,
            label: (cost.cost_usd == highest || number == DAYS_OF_COST).then_some(amount),
        }
    };
    filter.since.series(1.day()).zip(1..=DAYS_OF_COST).map(column).collect()
}
