//! The failures that still need a person, and their causes.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::Result;

use super::columns::{Time, word};
use super::tables::Tables;
use crate::job::{FailureGroup, gist};

/// Whether a row of `jobs` is a failure whose place no later attempt has taken. The clauses look for, in turn:
/// another job for its step; one for a stage before it, after which its run was not cancelled; a person's follow-up;
/// and, by what began its run, another job for its issue, or a completed first job of a later run of its schedule.
pub(super) const UNRESOLVED: &str = "status = 'failed'
    AND NOT EXISTS (SELECT 1 FROM jobs AS later INDEXED BY jobs_by_step
                    WHERE later.run_id = jobs.run_id AND later.stage = jobs.stage AND later.item IS jobs.item
                    AND later.seq > jobs.seq AND later.status != 'cancelled')
    AND NOT EXISTS (SELECT 1 FROM jobs AS later INDEXED BY jobs_by_step
                    WHERE later.run_id = jobs.run_id AND later.stage < jobs.stage AND later.seq > jobs.seq
                    AND NOT EXISTS (SELECT 1 FROM jobs AS next INDEXED BY jobs_by_step
                        WHERE next.run_id = jobs.run_id AND next.seq >= later.seq AND next.status = 'cancelled'
                        AND next.stage <= jobs.stage AND (next.stage < jobs.stage OR next.item IS jobs.item)))
    AND NOT coalesce((SELECT later.options ->> '$.session.resume' IS NOT NULL AND later.created_at >= jobs.finished_at
                    FROM jobs AS later INDEXED BY jobs_by_session
                    WHERE later.session_id = jobs.session_id AND later.seq > jobs.seq AND later.status != 'cancelled'
                    ORDER BY later.seq LIMIT 1), false)
    AND NOT CASE coalesce((SELECT first.trigger_type FROM jobs AS first WHERE first.id = jobs.run_id), trigger_type)
        WHEN 'issue' THEN EXISTS (SELECT 1 FROM jobs AS later
                    WHERE later.agent = jobs.agent AND later.subject = jobs.subject
                    AND later.seq > jobs.seq AND +later.status != 'cancelled')
        WHEN 'schedule' THEN stage = 0 AND EXISTS (SELECT 1 FROM jobs AS later INDEXED BY jobs_completed
                    WHERE later.agent = jobs.agent AND later.schedule = jobs.schedule
                    AND later.seq > jobs.seq AND later.status = 'completed' AND later.stage = 0
                    AND NOT EXISTS (SELECT 1 FROM jobs AS older INDEXED BY jobs_by_step
                        WHERE older.run_id = later.run_id AND older.stage = 0 AND older.seq < jobs.seq))
        ELSE false END";

/// What the failures of one cause share, as SQL. `verify` and `setup` are an agent's own commands, and the first line of
/// their errors tells little.
pub(super) const CAUSE: &str =
    "exit_reason || ' ' || iif(exit_reason IN ('verify', 'setup'), agent, '') || ' ' || cause(error)";

impl Tables<'_> {
    /// The unresolved failures since `time`, by cause. The largest group comes first, and then the latest.
    pub fn failure_groups(&self, time: Timestamp) -> Result<Vec<FailureGroup>> {
        let sql = format!(
            "SELECT id, agent, exit_reason, finished_at, coalesce(error, '') AS error, {CAUSE} AS cause
             FROM jobs INDEXED BY jobs_failed WHERE finished_at >= ? AND {UNRESOLVED} ORDER BY finished_at DESC"
        );
        let mut query = self.sql.prepare(&sql)?;
        let mut rows = query.query([Time(time)])?;
        let (mut groups, mut places) = (Vec::<FailureGroup>::new(), HashMap::new());
        while let Some(row) = rows.next()? {
            let place = *places.entry(row.get::<_, String>("cause")?).or_insert(groups.len());
            if place == groups.len() {
                groups.push(FailureGroup {
                    exit_reason: word(row, "exit_reason")?,
                    error: gist(&row.get::<_, String>("error")?),
                    job_id: word(row, "id")?,
                    failed_at: row.get::<_, Time>("finished_at")?.0,
                    job_count: 0,
                    agents: Default::default(),
                });
            }
            groups[place].job_count += 1;
            groups[place].agents.insert(word(row, "agent")?);
        }
        groups.sort_by_key(|group| Reverse(group.job_count));
        Ok(groups)
    }
}
