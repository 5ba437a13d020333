//! How a job ended, on its way to the store.

use drover_config::Secrets;
use jiff::Timestamp;
use serde_json::Value;
use uuid::Uuid;

use super::approval::Denial;
use super::session::SessionHealth;
use super::status::{ExitReason, Failure};
use crate::support::json;
use crate::support::text::shorten;
use crate::usage::{Account, Usage};

const MAX_SUMMARY_BYTES: usize = 1 << 20;
const MAX_ERROR_BYTES: usize = 8 << 10;
const MAX_DENIALS: usize = 100;
const MAX_TOOL_NAME_BYTES: usize = 200;

/// Caps the inputs of all a job's denied calls. The log holds them whole.
const MAX_DENIED_WEIGHT: usize = 256 << 10;

/// How a job ended. It is a success if it has no `failure`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    pub failure: Option<Failure>,
    pub summary: Option<String>,
    /// What it has answered under `output_schema`.
    pub output: Option<Value>,
    pub usage: Option<Usage>,
    pub denials: Vec<Denial>,
    /// The usage limit that it met, if its reset is known.
    pub usage_limit: Option<UsageLimit>,
    /// The credential that it failed for.
    pub rejected: Option<Account>,
    pub session: Option<(Uuid, SessionHealth)>,
    /// What it wrote to `metadata_file` in a clone, which is gone by now.
    pub metadata: Option<String>,
    /// Whether it was stopped before it had a place, so that nothing of it has run.
    pub was_unplaced: bool,
}

/// A subscription's limit that a job has met.
#[derive(Clone, Debug)]
pub(crate) struct UsageLimit {
    pub account: Account,
    /// The model, if the limit is one model's.
    pub model: Option<String>,
    pub reset: Timestamp,
}

impl Outcome {
    pub fn reason(&self) -> ExitReason {
        self.failure.as_ref().map_or(ExitReason::Success, |failure| failure.reason)
    }

    /// Makes it a failure, whatever the agent has answered.
    pub fn fail(&mut self, failure: Failure) {
        (self.failure, self.summary, self.output) = (Some(failure), None, None);
    }

    /// Whether the job has failed for a usage limit that it could wait out.
    pub fn could_wait(&self) -> bool {
        self.usage_limit.is_some() && self.reason() == ExitReason::UsageLimit
    }

    /// Makes a job that was told to stop end for that reason, where it would otherwise wait and run again.
    pub fn forgo_wait(&mut self, stopped_for: Failure) {
        if self.could_wait() {
            self.failure = Some(stopped_for);
        }
    }

    pub fn redact(&mut self, secrets: &Secrets) {
        let message = self.failure.as_mut().map(|failure| &mut failure.message);
        message.into_iter().chain(&mut self.summary).for_each(|text| secrets.redact_in_place(text));
        self.output.iter_mut().for_each(|output| secrets.redact_json(output));
        for denial in &mut self.denials {
            secrets.redact_in_place(&mut denial.tool);
            secrets.redact_json(&mut denial.input);
        }
    }

    pub fn limit_denials(&mut self) {
        self.denials.truncate(MAX_DENIALS);
        let mut room = MAX_DENIED_WEIGHT;
        for denial in &mut self.denials {
            shorten(&mut denial.tool, MAX_TOOL_NAME_BYTES);
            match room.checked_sub(json::weight(&denial.input)) {
                Some(left) => room = left,
                None => denial.input = "[too large; see the job's log]".into(),
            }
        }
    }

    /// Cuts what the agent wrote down to a size that every reader of jobs can afford. Returns a warning if
    /// that took a part of its answer.
    pub fn shorten(&mut self) -> Option<String> {
        if let Some(failure) = &mut self.failure {
            shorten(&mut failure.message, MAX_ERROR_BYTES);
        }
        self.limit_denials();
        let is_cut = self.summary.as_mut().is_some_and(|summary| shorten(summary, MAX_SUMMARY_BYTES));
        is_cut.then(|| "the answer is over 1 MiB, so the summary is cut; the job's log has it whole".into())
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}
