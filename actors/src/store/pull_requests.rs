//! The `pull_requests` table.

use std::ops::Range;

use jiff::Timestamp;
use rusqlite::{Params, Result, Row, params};

use super::columns::{Time, Word, word};
use super::tables::Tables;
use crate::job::OpenPullRequest;

impl Tables<'_> {
    /// Notes a job's pull request. One that is known keeps its title and its age.
    pub(super) fn add_pull_request(&self, pull: &OpenPullRequest) -> Result<usize> {
        let OpenPullRequest { url, title, branch, agent, job_id, opened_at } = pull;
        self.sql.execute("UPDATE jobs SET pull_request_url = ? WHERE id = ?", params![url, Word(job_id)])?;
        self.sql.execute(
            "INSERT INTO pull_requests (url, agent, job, branch, title, opened_at) VALUES (?, ?, ?3, ?, ?, ?)
             ON CONFLICT DO UPDATE SET job = ?3",
            params![url, Word(agent), Word(job_id), branch, title, Time(*opened_at)],
        )
    }

    /// A page of the open ones, newest first, and how many there are.
    pub fn open_pull_requests(&self, places: &Range<usize>) -> Result<(Vec<OpenPullRequest>, usize)> {
        let bounds = [places.len(), places.start].map(|bound| u32::try_from(bound).unwrap_or(u32::MAX));
        let total: u32 = self.sql.query_row("SELECT count(*) FROM pull_requests", [], |row| row.get(0))?;
        Ok((self.pull_requests("opened_at DESC, url LIMIT ? OFFSET ?", bounds)?, total as usize))
    }

    /// Those that have gone longest without a check.
    pub fn pull_requests_to_check(&self, limit: u32) -> Result<Vec<OpenPullRequest>> {
        self.pull_requests("checked_at, opened_at DESC LIMIT ?", [limit])
    }

    /// Notes a check, and forgets one that is over. A job may have opened it anew since `pull` was read.
    pub fn note_check(&self, pull: &OpenPullRequest, is_over: bool, now: Timestamp) -> Result<()> {
        if is_over {
            let sql = "DELETE FROM pull_requests WHERE url = ? AND job IS ?";
            self.sql.execute(sql, params![pull.url, Word(&pull.job_id)])?;
        }
        let sql = "UPDATE pull_requests SET checked_at = ? WHERE url = ?";
        self.sql.execute(sql, params![Time(now), pull.url]).map(drop)
    }

    fn pull_requests(&self, order: &str, params: impl Params) -> Result<Vec<OpenPullRequest>> {
        let read = |row: &Row| {
            Ok(OpenPullRequest {
                url: row.get("url")?,
                title: row.get("title")?,
                branch: row.get("branch")?,
                agent: word(row, "agent")?,
                job_id: word(row, "job")?,
                opened_at: row.get::<_, Time>("opened_at")?.0,
            })
        };
        self.sql
            .prepare(&format!("SELECT * FROM pull_requests ORDER BY {order}"))?
            .query_map(params, read)?
            .collect()
    }
}
