//! The record of a change that has passed its check.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::git::Branch;
use crate::job::{Denial, JobChanges, JobId, Outcome, Verification};
use crate::store::{StateDir, keep};
use crate::usage::Usage;

/// All that is needed to publish a change and to end its job. It is on disk before anything is pushed, so a job that
/// a crash cuts off from here on is finished without `claude`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CheckedChange {
    pub branch: Branch,
    pub changes: JobChanges,
    pub verification: Option<Verification>,
    pub summary: Option<String>,
    pub output: Option<Value>,
    /// What the job has used since its latest launch.
    pub usage: Option<Usage>,
    pub denials: Vec<Denial>,
    /// What it has cost in all.
    pub cost_usd: f64,
    /// The content of its `metadata_file`.
    pub metadata: Option<String>,
}

impl CheckedChange {
    pub async fn store(&self, state: &StateDir, job: &JobId) -> io::Result<()> {
        let draft = state.draft()?;
        tokio::fs::write(draft.path(), serde_json::to_vec(self)?).await?;
        keep(draft, state.change_files(job).checked).await
    }

    pub async fn load(state: &StateDir, job: &JobId) -> io::Result<Self> {
        Ok(serde_json::from_slice(&tokio::fs::read(state.change_files(job).checked).await?)?)
    }

    /// What is to be booked for the launch that the crash has cut off.
    pub fn spending(&self) -> Outcome {
        Outcome { usage: self.usage.clone(), denials: self.denials.clone(), ..Outcome::default() }
    }

    /// The outcome of the launch that only publishes, if that goes well.
    pub fn answer(&self) -> Outcome {
        let Self { summary, output, metadata, .. } = self.clone();
        Outcome { summary, output, metadata, ..Outcome::default() }
    }
}
