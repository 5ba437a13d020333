//! What a subject's earlier jobs have done.

use rusqlite::params;

use super::columns::Word;
use super::tables::{QueryResult, Tables};
use crate::job::{Job, Subject};

impl Tables<'_> {
    /// The subject's latest job that has ended.
    pub fn last_job_of(&self, agent: &str, subject: &Subject) -> QueryResult<Option<Job>> {
        let condition = "agent = ? AND subject = ? AND finished_at + 0 IS NOT NULL ORDER BY seq DESC";
        self.job_where(condition, params![agent, Word(subject)])
    }

    /// The subject's latest job that has completed with a change.
    pub fn last_change_of(&self, agent: &str, subject: &Subject) -> QueryResult<Option<Job>> {
        self.job_where(
            "agent = ? AND subject = ? AND +status = 'completed'
             AND changes ->> 'headCommit' IS NOT changes ->> 'baseCommit' ORDER BY seq DESC",
            params![agent, Word(subject)],
        )
    }
}
