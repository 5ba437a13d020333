//! A pull request that a job has opened.

use drover_config::AgentName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;

/// One that drover has not yet seen merged or closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OpenPullRequest {
    pub url: String,
    /// As drover has opened it.
    pub title: String,
    pub branch: String,
    pub agent: AgentName,
    /// The latest job that has worked on it, unless that has been pruned.
    pub job_id: Option<JobId>,
    pub opened_at: Timestamp,
}

impl OpenPullRequest {
    /// Its number, with which its address ends on GitHub and on Gitea.
    pub fn number(&self) -> Option<u64> {
        self.url.rsplit('/').next()?.parse().ok()
    }
}
