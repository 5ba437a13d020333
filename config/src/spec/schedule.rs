//! When an agent runs by itself.

use std::fmt;

use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::{Stage, WebhookFilter};
use crate::macros::{keyword_enum, serialize_as_text};
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section, did_you_mean};
use crate::units::Period;

keyword_enum!(ScheduleType, "a type of schedule" { Interval = "interval", Cron = "cron", Webhook = "webhook", Chat = "chat" });

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Schedule {
    #[serde(flatten)]
    pub timing: Timing,
    pub prompt: Option<String>,
    pub enabled: bool,
    pub resume_session: bool,
    pub catch_up: bool,
    pub gate: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub then: Vec<Stage>,
    /// `None` unless it is a webhook schedule.
    #[serde(flatten)]
    pub filter: Option<Box<WebhookFilter>>,
}

/// When a schedule runs. `Webhook` and `Chat` never come due: they are prompts for a webhook, or for `trigger
/// --schedule`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Timing {
    Interval { interval: Period },
    Cron { cron: Cron, timezone: Zone },
    Webhook,
    Chat,
}

/// A five-field cron expression that comes due at least once.
///
/// It is parsed at each use, because the parsed form takes kilobytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Cron(String);

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(pub TimeZone);

impl Schedule {
    pub(super) fn read(field: Field, fleet_zone: &Zone, resumes_by_default: bool) -> Option<Self> {
        field.section(|schedule| {
            let timing = Timing::read(schedule, fleet_zone);
            schedule.ignore("work_source", "drover reads it only at the top of an agent's file");
            if schedule.or_default("outputToFile") {
                schedule.ignore("outputToFile", "every job has a log, which `drover logs` prints");
            }
            let prompt = schedule.get("prompt");
            let enabled = schedule.get("enabled").unwrap_or(true);
            let resume_session = schedule.get("resume_session").unwrap_or(resumes_by_default);
            let catch_up = schedule.get("catch_up").unwrap_or(true);
            let gate = schedule.get("gate");
            let then = schedule.or_default("then");
            let filter = WebhookFilter::read(schedule);
            let filter = (timing == Some(Timing::Webhook)).then(|| Box::new(filter));
            if let Some(kind @ (Timing::Webhook | Timing::Chat)) = &timing {
                let instead =
                    if *kind == Timing::Webhook { "; filter it with `events` or `match`" } else { "" };
                schedule.ignore("gate", &format!("a {kind} schedule is not run by the clock{instead}"));
                schedule.ignore("catch_up", &format!("a {kind} schedule is not run by the clock"));
            }
            if filter.is_none() {
                for key in WebhookFilter::KEYS {
                    schedule.ignore(key, "only a webhook schedule has calls to filter");
                }
            }
            Some(Self { timing: timing?, prompt, enabled, resume_session, catch_up, gate, then, filter })
        })
    }
}

/// A schedule with this timing, and every other key at its default.
impl From<Timing> for Schedule {
    fn from(timing: Timing) -> Self {
        Self {
            timing,
            prompt: None,
            enabled: true,
            resume_session: false,
            catch_up: true,
            gate: None,
            then: Vec::new(),
            filter: None,
        }
    }
}

impl Timing {
    fn read(schedule: &mut Section, fleet_zone: &Zone) -> Option<Self> {
        let has_cron = schedule.get::<Cron>("cron").is_some();
        schedule.alias("expression", "cron");
        if schedule.get("interval").is_some_and(|interval: Period| interval < Period::seconds(1)) {
            schedule.conflict("interval", diagnostic("the interval is under a second", "write `1s` or more"));
        }
        let timezone = schedule.get("timezone").unwrap_or_else(|| fleet_zone.clone());
        let kind = schedule.require("type", if has_cron { "cron" } else { "interval" })?;
        for (key, owner) in [
            ("interval", ScheduleType::Interval),
            ("cron", ScheduleType::Cron),
            ("timezone", ScheduleType::Cron),
        ] {
            if kind != owner {
                schedule.ignore(key, &format!("the schedule's type is {kind}"));
            }
        }
        Some(match kind {
            ScheduleType::Interval => Self::Interval { interval: schedule.require("interval", "1h")? },
            ScheduleType::Cron => Self::Cron { cron: schedule.require("cron", "\"0 9 * * *\"")?, timezone },
            ScheduleType::Webhook => Self::Webhook,
            ScheduleType::Chat => Self::Chat,
        })
    }
}

impl Cron {
    /// Parses a schedule's `cron`, or returns `None` if it is not valid.
    pub fn new(expression: &str) -> Option<Self> {
        Self::parse(expression).ok()
    }

    /// The first occurrence after `time`.
    pub fn after(&self, time: Timestamp, zone: &Zone) -> Option<Timestamp> {
        self.pattern()
            .ok()?
            .find_next_occurrence(&whole_second(time, zone)?, false)
            .ok()
            .map(|found| found.timestamp())
    }

    /// The last occurrence up to and including `time`.
    pub fn latest(&self, time: Timestamp, zone: &Zone) -> Option<Timestamp> {
        self.pattern()
            .ok()?
            .find_previous_occurrence(&whole_second(time, zone)?, true)
            .ok()
            .map(|found| found.timestamp())
    }

    fn parse(text: &str) -> Result<Self, Diagnostic> {
        let bad = |why: String| {
            let help = "write five fields: minute (0-59), hour (0-23), day of the month, month and weekday, \
                        such as \"30 9 * * 1-5\"; or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`";
            diagnostic(format!("`{text}` is not a cron expression: {why}"), help)
        };
        let fields = text.split_whitespace().count();
        if fields != 5 && !text.starts_with('@') {
            return Err(bad(format!("it has {fields} fields")));
        }
        let cron = Self(text.to_owned());
        cron.pattern().map_err(|error| bad(error.to_string()))?;
        match cron.after(Timestamp::UNIX_EPOCH, &Zone(TimeZone::UTC)) {
            Some(_) => Ok(cron),
            None => Err(bad("no date matches it".into())),
        }
    }

    fn pattern(&self) -> Result<croner::Cron, croner::errors::CronError> {
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // So that `30 2,14 * * *` also runs exactly twice on the days when the clocks change.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        // A day must match either day field, unless one of them allows every day: then only the other counts.
        let fields = self.0.split_whitespace().enumerate().map(|(index, field)| match (index, field) {
            (2, "*/1" | "1/1" | "1-31" | "1-31/1") | (4, "*/1" | "0/1" | "0-7" | "0-7/1") => "*",
            _ if field.eq_ignore_ascii_case("@midnight") => "@daily",
            _ => field,
        });
        parser.parse(&fields.collect::<Vec<_>>().join(" "))
    }
}

fn whole_second(time: Timestamp, zone: &Zone) -> Option<jiff::ZonedDateTime> {
    Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone.0.clone()))
}

impl Read for Cron {
    fn read(field: Field) -> Option<Self> {
        field.parse(Self::parse)
    }
}

impl Read for Zone {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| {
            TimeZone::get(text).ok().filter(|zone| !zone.is_unknown()).map(Self).ok_or_else(|| {
                let names: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
                let help = did_you_mean(text, &names.iter().map(String::as_str).collect::<Vec<_>>())
                    .unwrap_or_else(|| "write an IANA name, such as `Europe/Berlin` or `UTC`".into());
                diagnostic(format!("`{text}` is not a time zone"), help)
            })
        })
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("local"))
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interval { interval } => write!(f, "every {interval}"),
            Self::Cron { cron, timezone } => write!(f, "{cron} ({timezone})"),
            Self::Webhook => f.write_str("webhook"),
            Self::Chat => f.write_str("chat"),
        }
    }
}

serialize_as_text!(Cron, Zone);
