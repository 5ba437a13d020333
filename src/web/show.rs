//! How values read on a page. These are methods, since that is what templates call most easily.

use bytesize::ByteSize;
use drover_actors::{AgentStatus, Approval, Job, ScheduleStatus};
use jiff::Timestamp;

use crate::output;

pub(super) trait ShowTime {
    /// The time relative to now, such as `5m ago` or `in 2h 10m`.
    fn relative(&self) -> String;
}

pub(super) trait ShowDollars {
    fn dollars(&self) -> String;
}

pub(super) trait ShowBytes {
    fn size(&self) -> String;
}

pub(super) trait ShowJob {
    fn outcome(&self) -> String;
    fn took(&self) -> String;
    fn cost(&self) -> String;
    /// The start of its error or its answer, or else of its prompt.
    fn excerpt(&self) -> String;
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

    fn excerpt(&self) -> String {
        output::excerpt(self.error.as_ref().or(self.summary.as_ref()).unwrap_or(&self.prompt), 200)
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
        notes.extend(output::agent_warnings(self));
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
