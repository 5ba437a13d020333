//! What a job has changed in its clone, and what the user's check said of its work.

use serde::{Deserialize, Serialize};

/// The difference between the commit that a job started from and the one that it left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobChanges {
    /// `None` if nothing has changed, and the repository has no such branch.
    pub branch: Option<String>,
    /// `None` if the repository was empty.
    pub(crate) base_commit: Option<String>,
    pub(crate) head_commit: Option<String>,
    /// The first of the changed files.
    pub files: Vec<ChangedFile>,
    pub file_count: u64,
    /// Whether the job has pushed `head_commit`.
    pub published: bool,
    /// Why `head_commit` is not finished work, in words that follow "the job has left".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unfinished: Option<String>,
}

/// A file, with its counts of lines. Both are 0 for a binary one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangedFile {
    pub path: String,
    pub added: u64,
    pub removed: u64,
}

/// The latest run of `verify`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    pub passed: bool,
    /// How many of the agent's answers were checked.
    pub attempts: u32,
    /// The end of what the command printed.
    pub output: String,
}

impl JobChanges {
    pub fn is_empty(&self) -> bool {
        self.base_commit == self.head_commit
    }
}
