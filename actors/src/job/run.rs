//! A run: a job that was asked for, with its retries, its reruns and the stages after it.

use drover_config::{AgentName, SealedText};
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::status::{ExitReason, JobStatus};

/// A stage as it was configured when its run began, so that a reload neither drops nor repeats one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PlannedStage {
    pub agent: AgentName,
    pub prompt: SealedText,
    pub for_each: Option<String>,
    pub max: u32,
    pub when: Option<String>,
    pub runs_after_failure: bool,
}

/// The place in its run of a job that is not the run's first. `stage` and `item` together are its step.
pub(crate) struct Lineage {
    pub parent: JobId,
    pub stage: u32,
    pub item: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Run {
    /// The id of its first job.
    pub id: JobId,
    pub status: JobStatus,
    /// The cost of all its jobs, with every attempt.
    pub cost_usd: f64,
    pub cost_estimated: bool,
    /// The first job's stage, and then those of `then`.
    pub stages: Vec<RunStage>,
    /// Oldest first.
    pub jobs: Vec<RunJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunStage {
    pub agent: AgentName,
    pub for_each: Option<String>,
    /// Why the run has passed it without a job.
    pub skipped: Option<String>,
}

/// A job without its texts, so that a run of thousands can be read whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunJob {
    pub id: JobId,
    pub parent_id: Option<JobId>,
    pub agent: AgentName,
    pub stage: u32,
    pub item: Option<u32>,
    pub attempt: u32,
    pub status: JobStatus,
    pub exit_reason: Option<ExitReason>,
    pub cost_usd: Option<f64>,
    pub cost_estimated: bool,
    /// Whether it no longer counts, because its step or an earlier stage has had another attempt.
    pub superseded: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stored fixtures hold no stage.
    #[test]
    fn a_stage_of_format_7_is_read_whole() {
        let stored = serde_json::json!({
            "agent": "team.fixer", "prompt": [{"text": "Fix it with "}, {"checked": ["TOKEN", 7]}],
            "for_each": "findings", "max": 100, "when": "urgent", "runs_after_failure": true,
        });
        let stage: PlannedStage = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::json!(stage), stored);
    }
}
