//! How values read on a page. These are methods, since that is what templates call most easily.

use bytesize::ByteSize;
use drover_actors::{AgentStatus, Approval, Job, ScheduleStatus};
use jiff::Timestamp;

use super::markdown;
use crate::output;

/// The most bytes that a page shows of one text.
pub(super) const LONGEST_TEXT: usize = 20_000;

pub(super) trait ShowText {
    /// As much of it as a page shows.
    fn clipped(&self) -> String;
    /// The address, if it is one that a page may link to.
    fn as_link(&self) -> &str;
}

pub(super) trait ShowTime {
    /// The time relative to now, such as `5m ago` or `in 2h 10m`.
    fn relative(&self) -> String;
}

pub(super) trait ShowDollars {
    fn dollars(&self) -> String;
}

pub(super) trait ShowCount: Copy + TryInto<usize> {
    fn jobs(self) -> String {
        output::count(self.try_into().unwrap_or(usize::MAX), "job")
    }
}

impl ShowCount for u32 {}
impl ShowCount for usize {}

pub(super) trait ShowBytes {
    fn size(&self) -> String;
}

pub(super) trait ShowJob {
    fn outcome(&self) -> String;
    fn took(&self) -> String;
    fn cost(&self) -> String;
    /// What started it, and the start of its prompt.
    fn task(&self) -> String;
    /// The start of its error or its answer.
    fn result(&self) -> Option<String>;
    /// `None` if it has changed nothing.
    fn size_of_change(&self) -> Option<String>;
    fn is_warned(&self) -> bool;
    fn started_by(&self) -> String;
}

pub(super) trait ShowAgent {
    fn sandbox_label(&self) -> String;
    /// What a person should know of it, beside a failed job.
    fn notes(&self) -> Vec<String>;
}

pub(super) trait ShowSchedule {
    fn timing(&self) -> String;
}

pub(super) trait ShowCall {
    /// Each argument in full. Characters that could hide others are written as escapes.
    fn arguments(&self) -> Vec<(String, String)>;
}

impl ShowText for str {
    fn clipped(&self) -> String {
        match self.len() > LONGEST_TEXT {
            true => format!(
                "{}\n… `drover job ID --logs --json` prints the rest",
                &self[..self.floor_char_boundary(LONGEST_TEXT)]
            ),
            false => self.to_owned(),
        }
    }

    fn as_link(&self) -> &str {
        if self.starts_with("https://") || self.starts_with("http://") { self } else { "#" }
    }
}

impl ShowTime for Timestamp {
    fn relative(&self) -> String {
        let seconds = self.duration_since(Timestamp::now()).as_secs();
        let span = match seconds.unsigned_abs() {
            ..45 => return if seconds > 0 { "in a moment" } else { "just now" }.into(),
            whole @ 45..3570 => format!("{}m", (whole + 30) / 60),
            whole => output::duration(whole as f64).replace(" 0m", "").replace(" 0h", ""),
        };
        if seconds > 0 { format!("in {span}") } else { format!("{span} ago") }
    }
}

impl ShowDollars for f64 {
    fn dollars(&self) -> String {
        output::dollars(*self)
    }
}

impl ShowBytes for u64 {
    fn size(&self) -> String {
        ByteSize(*self).to_string()
    }
}

impl ShowJob for Job {
    fn outcome(&self) -> String {
        output::outcome(self).replace('_', " ")
    }

    fn took(&self) -> String {
        self.duration_seconds.map_or("–".into(), output::duration)
    }

    fn cost(&self) -> String {
        output::cost_of(self).unwrap_or("–".into())
    }

    fn task(&self) -> String {
        format!("{} · {}", self.started_by(), output::excerpt(&self.prompt, 200))
    }

    fn result(&self) -> Option<String> {
        let answer = self.summary.as_deref().map(markdown::to_text);
        self.error.clone().or(answer).map(|text| output::excerpt(&text, 200))
    }

    fn size_of_change(&self) -> Option<String> {
        let files = self.changes.as_ref().map(|changes| changes.file_count).filter(|files| *files > 0)?;
        let proposed = if self.pull_request_url.is_some() { ", pull request" } else { "" };
        Some(output::count(files as usize, "file") + proposed)
    }

    fn is_warned(&self) -> bool {
        output::completed_with_warnings(self)
    }

    fn started_by(&self) -> String {
        output::started_by(self)
    }
}

impl ShowAgent for AgentStatus {
    fn sandbox_label(&self) -> String {
        output::sandbox_label(self)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.status == drover_actors::AgentState::Quarantined {
            notes.extend(self.error_message.clone());
        }
        notes.extend(self.warnings());
        notes
    }
}

impl ShowSchedule for ScheduleStatus {
    fn timing(&self) -> String {
        output::timing(self)
    }
}

impl ShowCall for Approval {
    fn arguments(&self) -> Vec<(String, String)> {
        let shown = |value: &serde_json::Value| match value.as_str() {
            Some(text) if output::is_all_visible(text) => text.to_owned(),
            _ => output::json_text(value),
        };
        match self.input.as_object() {
            Some(arguments) => {
                arguments.iter().map(|(name, value)| (shown(&name.as_str().into()), shown(value))).collect()
            }
            None => vec![("input".into(), shown(&self.input))],
        }
    }
}
