//! The status of an agent's work source.

use drover_config::WorkSource;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::{Assignment, JobId};
use crate::store::{QueryResult, Tables};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkSourceStatus {
    pub repo: String,
    pub label: String,
    pub interval: String,
    pub paused: bool,
    #[serde(flatten)]
    pub poll: PollStatus,
    /// Those that have a job, or a pull request that is followed.
    pub issues: Vec<IssueStatus>,
}

/// What the last poll has found. It is empty while no supervisor runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PollStatus {
    /// The end of the last one that worked.
    pub last_poll_at: Option<Timestamp>,
    pub(crate) next_poll_at: Option<Timestamp>,
    /// Why it has failed, and what to do.
    pub error: Option<String>,
    /// How many labelled issues are still to be looked at.
    pub waiting: usize,
    pub waits_for: Option<String>,
    /// What was ignored or has failed on single issues, and why.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IssueStatus {
    pub number: u64,
    pub job_id: Option<JobId>,
    pub pull_request_url: Option<String>,
    /// The follow-up jobs that it has had.
    pub(crate) rounds: u32,
}

impl WorkSourceStatus {
    pub(super) fn new(
        agent: &str,
        source: &WorkSource,
        poll: PollStatus,
        tables: &Tables,
    ) -> QueryResult<Self> {
        let describe = |assignment: Assignment| IssueStatus {
            number: assignment.number,
            job_id: assignment.job().cloned(),
            pull_request_url: assignment.pull.map(|pull| pull.url),
            rounds: assignment.rounds,
        };
        Ok(Self {
            repo: source.repo.clone(),
            label: source.labels.ready.clone(),
            interval: source.poll.to_string(),
            paused: tables.is_paused(agent, "")?,
            poll,
            issues: tables
                .open_assignments(agent, &Assignment::repo_of(source))?
                .into_iter()
                .map(describe)
                .collect(),
        })
    }
}
