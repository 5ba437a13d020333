//! A search for jobs, as the command line and an address both give it.

use drover_actors::{History, JobQuery, JobStatus, Refusal, RefusalCode};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;

const MAX_SEARCH_BYTES: usize = 500;

#[derive(Clone, Default, PartialEq, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobSearch {
    /// Only jobs with all these words in their prompt, answer or error; "a phrase" and prefix* work too
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub search: Option<String>,

    /// Only this agent's jobs
    #[arg(short, long)]
    pub agent: Option<String>,

    /// Only jobs that are pending, running, completed, failed or cancelled
    #[arg(short = 'S', long, value_parser = status)]
    pub status: Option<JobStatus>,

    /// Only jobs that had not ended by then: an age such as 12h, a date, or a date and a time
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,

    /// Only jobs that were queued by then; a date counts whole
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,

    /// Only jobs with this subject
    #[arg(long, value_name = "KEY")]
    pub subject: Option<String>,

    /// Only the jobs of the run that this job is in
    #[arg(short, long, value_name = "ID")]
    pub run: Option<String>,

    /// Only failures whose place no later attempt has taken
    #[arg(long)]
    pub unresolved: bool,

    /// Only failures with the same cause as this job's
    #[arg(long, value_name = "ID")]
    pub cause: Option<String>,

    /// Only jobs that completed with a warning, a denied tool call, a blocked host or a failed hook
    #[arg(long)]
    pub warned: bool,

    /// Only jobs that changed files in their clone
    #[arg(long)]
    pub changed: bool,

    /// Start below this job, for the next page
    #[arg(long, value_name = "ID")]
    pub before: Option<String>,

    /// How many to list, newest first [default: 20]
    #[arg(short, long)]
    pub limit: Option<u32>,
}

fn status(word: &str) -> Result<JobStatus, serde_json::Error> {
    serde_json::from_value(word.into())
}

impl JobSearch {
    pub fn limit(&self) -> u32 {
        self.limit.unwrap_or(20)
    }

    pub fn is_filtered(&self) -> bool {
        *self != Self { before: self.before.clone(), limit: self.limit, ..Self::default() }
    }

    /// Looks up its ids, and reads its times.
    pub fn query(&self, history: &History) -> Result<JobQuery, Refusal> {
        if self.search.as_ref().is_some_and(|search| search.len() > MAX_SEARCH_BYTES) {
            let why = format!("the search is over {MAX_SEARCH_BYTES} bytes; a few words are enough");
            return Err(RefusalCode::InvalidFilter.because(why));
        }
        let job = |id: &Option<String>| id.as_deref().map(|id| history.job_named(id.trim())).transpose();
        let time = |name: &str, text: &Option<String>, days| {
            let read = |text| {
                parse_time(text, days, Timestamp::now(), TimeZone::system()).ok_or_else(|| {
                    RefusalCode::InvalidFilter.because(format!(
                        "`{name}` cannot be `{text}`; write an age such as `12h`, or a time such as `2027-01-31` or `2027-01-31 08:00`"
                    ))
                })
            };
            text.as_deref().map(read).transpose()
        };
        let mut query = JobQuery::default();
        query.search = self.search.clone();
        query.agent = self.agent.clone();
        query.status = self.status;
        query.since = time("since", &self.since, 0)?;
        query.until = time("until", &self.until, 1)?;
        query.subject = self.subject.clone();
        query.run = job(&self.run)?.map(|job| job.run_id);
        query.unresolved = self.unresolved;
        query.cause = job(&self.cause)?.map(|job| job.id);
        query.warned = self.warned;
        query.changed = self.changed;
        query.before = job(&self.before)?.map(|job| job.id);
        Ok(query)
    }
}

/// Reads an age, or a time that is in `zone` unless it has an offset. A bare date is moved on by `days`.
fn parse_time(text: &str, days: i32, now: Timestamp, zone: TimeZone) -> Option<Timestamp> {
    let text = text.trim();
    if let Ok(age) = humantime::parse_duration(text) {
        return Some(now.checked_sub(age).unwrap_or(Timestamp::MIN));
    }
    let local = match Date::strptime("%F", text) {
        Ok(date) => date.checked_add(days.days()).map(DateTime::from),
        Err(_) => text.parse(),
    };
    text.parse().ok().or_else(|| zone.to_timestamp(local.ok()?).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_a_date_or_a_moment() {
        let (now, zone) = ("2027-01-31T12:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        for (text, days, time) in [
            ("90m", 0, Some("2027-01-31T10:30Z")),
            (" 2d ", 1, Some("2027-01-29T12:00Z")),
            ("2027-01-30", 0, Some("2027-01-29T22:00Z")),
            ("2027-01-30", 1, Some("2027-01-30T22:00Z")),
            ("2027-01-30 08:00", 1, Some("2027-01-30T06:00Z")),
            ("2027-01-30T08:00:00.5Z", 1, Some("2027-01-30T08:00:00.5Z")),
            ("2027-01-30T08:00-05:00", 0, Some("2027-01-30T13:00Z")),
            ("12", 0, None),
            ("2027-02-30", 0, None),
        ] {
            let time = time.map(|time| time.parse().unwrap());
            assert_eq!(parse_time(text, days, now, zone.clone()), time, "{text}");
        }
    }
}
