//! Removes old history. Spending stays, since budgets and `costs` go by it.

use std::fs;

use drover_config::Retention;
use jiff::Timestamp;
use rusqlite::{Result, params};
use serde::{Deserialize, Serialize};

use super::columns::{Word, word};
use super::error::StoreError;
use super::history::History;
use super::tables::Tables;
use crate::job::{JobId, POST_PATIENCE};

/// What was removed, or would be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pruned {
    pub jobs: Vec<JobId>,
    pub bytes: u64,
}

impl History {
    /// What a prune would remove.
    pub fn prunable(&self, keep: Retention) -> std::result::Result<Pruned, StoreError> {
        self.read(|tables| tables.prune(keep, Timestamp::now(), u32::MAX, true))
    }
}

impl Tables<'_> {
    /// Removes whole runs, oldest first, until `limit` jobs are gone.
    pub fn prune(&self, keep: Retention, now: Timestamp, limit: u32, dry_run: bool) -> Result<Pruned> {
        let mut pruned = Pruned::default();
        for run in self.old_runs(keep, now, limit)? {
            if pruned.jobs.len() >= limit as usize {
                break;
            }
            self.prune_run(&run, dry_run, &mut pruned)?;
        }
        Ok(pruned)
    }

    /// The runs of which `keep` covers no job. One stays whose hooks are still to be delivered, or whose end is still
    /// to be told on its issue or in its chat.
    fn old_runs(&self, keep: Retention, now: Timestamp, limit: u32) -> Result<Vec<JobId>> {
        let (is_old, bound) = match keep {
            Retention::Age(age) => ("finished_at < ?1", now.as_millisecond().saturating_sub(age.0.as_millis() as i64)),
            Retention::Count(count) => (
                "finished_at + 0 IS NOT NULL
                 AND seq <= (SELECT seq FROM jobs WHERE finished_at + 0 IS NOT NULL ORDER BY seq DESC LIMIT 1 OFFSET ?1)",
                count.into(),
            ),
        };
        let stale = (now - POST_PATIENCE).as_millisecond();
        let may_go = format!(
            "{is_old} AND id NOT IN (SELECT job FROM hooks WHERE status = 'pending')
             AND id NOT IN (SELECT job FROM assignments WHERE is_open AND job IS NOT NULL)
             AND (finished_at < {stale} OR id NOT IN (SELECT job FROM chat_messages WHERE is_open))"
        );
        let sql = format!(
            "SELECT id FROM jobs AS first WHERE {may_go} AND first_job IS NULL
             AND NOT EXISTS (SELECT 1 FROM jobs WHERE run_id = first.id AND ({may_go}) IS NOT TRUE)
             ORDER BY seq LIMIT ?2"
        );
        self.sql.prepare(&sql)?.query_map(params![bound, limit], |row| word(row, "id"))?.collect()
    }

    fn prune_run(&self, run: &JobId, dry_run: bool, pruned: &mut Pruned) -> Result<()> {
        let sql = "SELECT id, imported, session_id FROM jobs WHERE run_id = ? ORDER BY seq";
        let old: Vec<(JobId, bool, Option<String>)> = (self.sql.prepare_cached(sql)?)
            .query_map([Word(run)], |row| Ok((word(row, "id")?, row.get(1)?, row.get(2)?)))?
            .collect::<Result<_>>()?;
        for (id, imported, session) in old {
            let (log, change) = (self.state.log_of(&id, imported), self.state.change_files(&id));
            let files = [&[log.as_path()][..], &change.all()].concat();
            pruned.bytes +=
                files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
            if !dry_run {
                // The files go first, so that a crash leaves none that nothing knows of.
                files.iter().for_each(|file| _ = fs::remove_file(file));
                self.sql.execute("DELETE FROM hooks WHERE job = ?", [Word(&id)])?;
                self.sql.execute("DELETE FROM messages WHERE job = ?", [Word(&id)])?;
                self.forget_chat_of(&id)?;
                self.sql.execute("DELETE FROM jobs WHERE id = ?", [Word(&id)])?;
                session.iter().try_for_each(|session| self.forget_session(session))?;
            }
            pruned.jobs.push(id);
        }
        if !dry_run {
            self.sql.execute("DELETE FROM runs WHERE id = ?", [Word(run)])?;
        }
        Ok(())
    }

    /// When the newest finished job ended. An older one's end may be later, by a clock that was wrong.
    pub fn latest_finish(&self) -> Result<Option<Timestamp>> {
        Ok(self
            .job_without_prompt("finished_at + 0 IS NOT NULL ORDER BY seq DESC", [])?
            .and_then(|job| job.finished_at))
    }

    /// Removes a session, unless a job still has it or waits for it, or a follow-up job may, or it is its agent's latest.
    pub(super) fn forget_session(&self, id: &str) -> Result<()> {
        let sql = "DELETE FROM sessions WHERE id = ?1
                   AND NOT EXISTS (SELECT 1 FROM jobs WHERE session_id = ?1)
                   AND NOT EXISTS (SELECT 1 FROM jobs WHERE status = 'pending' AND instr(options, ?1))
                   AND NOT EXISTS (SELECT 1 FROM assignments
                                   WHERE is_open AND agent = sessions.agent AND subject = sessions.subject)
                   AND last_used_at < (SELECT max(last_used_at) FROM sessions AS other
                                       WHERE other.agent = sessions.agent
                                       AND (other.subject IS NULL OR sessions.subject IS NOT NULL))
                   RETURNING agent";
        for agent in self.sql.prepare_cached(sql)?.query_map([id], |row| row.get::<_, String>(0))? {
            let files = self.state.docker_sessions().join(agent?).join(id);
            let _ = fs::remove_file(files.with_extension("jsonl"));
            self.state.move_to_trash(files);
        }
        Ok(())
    }
}
