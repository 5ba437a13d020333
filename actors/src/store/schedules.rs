//! The `cursors` and `pauses` tables.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, params};
use serde::{Deserialize, Serialize};

use super::columns::{Time, Word, time, word};
use super::tables::Tables;
use crate::job::{Job, JobStatus};
use crate::policy::schedule::Cursor;

/// The schedules that a pause or a resume is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PauseScope {
    Fleet,
    Agent(String),
    Schedule(String, String),
}

/// What is stored of one schedule.
pub(crate) struct ScheduleRecord {
    pub cursor: Option<Cursor>,
    /// Set if the last scheduled run was skipped.
    pub skip: Option<Skip>,
    pub paused: bool,
    /// The first job of its latest scheduled run, with only the start of its prompt.
    pub last_job: Option<Job>,
    /// When the last job of that run ended.
    pub free_since: Option<Timestamp>,
    /// A job of its latest scheduled run is queued or running.
    pub busy: bool,
}

/// A move of a schedule's cursor.
#[derive(Clone, Debug)]
pub(crate) struct CursorMove {
    pub schedule: String,
    pub to: Cursor,
    /// Set if a scheduled run is skipped by it.
    pub skip: Option<Skip>,
}

/// Why a scheduled run has no job.
#[derive(Clone, Debug)]
pub(crate) struct Skip {
    pub why: String,
    /// Whether its gate could give no answer.
    pub gate_is_broken: bool,
}

impl Skip {
    pub fn because(why: impl Into<String>) -> Self {
        Self { why: why.into(), gate_is_broken: false }
    }
}

impl Tables<'_> {
    pub fn schedule(&self, agent: &str, schedule: &str) -> Result<ScheduleRecord> {
        let key = [agent, schedule];
        let (cursor, skip) = self
            .sql
            .prepare_cached(
                "SELECT timing, position, note, gate_is_broken FROM cursors WHERE agent = ? AND schedule = ?",
            )?
            .query_row(key, |row| {
                let cursor = Cursor { timing: row.get(0)?, position: row.get::<_, Time>(1)?.0 };
                let (why, gate_is_broken): (Option<String>, bool) = (row.get(2)?, row.get(3)?);
                Ok((cursor, why.map(|why| Skip { why, gate_is_broken })))
            })
            .optional()?
            .unzip();
        let paused = self.is_paused(agent, schedule)?;
        // By `seq`, since a clock that was wrong can have left a later `due_at`.
        let latest_run = self
            .sql
            .prepare_cached(
                "SELECT id FROM jobs INDEXED BY jobs_scheduled
                 WHERE agent = ? AND schedule = ? AND due_at IS NOT NULL AND imported = 0 ORDER BY seq DESC LIMIT 1",
            )?
            .query_row(key, |row| word(row, "id"))
            .optional()?;
        let busy = latest_run.map_or(Ok(false), |run| self.has_unfinished_job(&run))?;
        let last_job = self.job_without_prompt(
            "agent = ? AND schedule = ? AND due_at IS NOT NULL ORDER BY due_at DESC",
            key,
        )?;
        let free_since = self
            .sql
            .prepare_cached("SELECT max(finished_at + 0) AS end FROM jobs WHERE run_id = ?")?
            .query_row([Word(last_job.as_ref().map(|job| &job.id))], |row| time(row, "end"))?;
        Ok(ScheduleRecord { cursor, skip: skip.flatten(), paused, last_job, free_since, busy })
    }

    /// The error of the first job in `first`'s run whose failure no later attempt has superseded.
    pub fn error_of_run(&self, first: &Job) -> Result<Option<String>> {
        let jobs = self.jobs_of_run(&first.run_id)?;
        let failed = jobs.iter().find(|job| job.status == JobStatus::Failed && !job.superseded);
        let failed = self.job_without_prompt("id = ?", [Word(failed.map(|job| &job.id))])?;
        Ok(failed.and_then(|job| job.error))
    }

    /// With an empty `schedule`, whether the agent as a whole is paused.
    pub fn is_paused(&self, agent: &str, schedule: &str) -> Result<bool> {
        let sql = "SELECT paused FROM pauses WHERE agent IN ('', ?) AND schedule IN ('', ?)
                   ORDER BY agent DESC, schedule DESC LIMIT 1";
        let paused = self.sql.prepare_cached(sql)?.query_row([agent, schedule], |row| row.get(0));
        Ok(paused.optional()?.unwrap_or(false))
    }

    /// Whether anything is paused, and whether all is.
    pub fn pauses(&self) -> Result<(bool, bool)> {
        let sql = "SELECT total(paused) > 0, total(agent = '') > 0 AND total(NOT paused) = 0 FROM pauses";
        self.sql.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The agents and schedules whose last run was skipped for a broken gate, and why.
    pub fn broken_gates(&self) -> Result<Vec<(String, String, String)>> {
        let sql = "SELECT agent, schedule, coalesce(note, '') FROM cursors WHERE gate_is_broken";
        self.sql.prepare(sql)?.query_map([], |row| row.try_into())?.collect()
    }

    /// The agents and schedules that have an unfinished scheduled run.
    pub fn busy_schedules(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT DISTINCT agent, schedule FROM jobs WHERE +due_at IS NOT NULL AND +schedule IS NOT NULL
                   AND id IN (SELECT run_id FROM jobs INDEXED BY jobs_unfinished WHERE status IN ('pending', 'running'))";
        self.sql.prepare(sql)?.query_map([], |row| row.try_into())?.collect()
    }

    pub fn advance(&self, agent: &str, advance: &CursorMove) -> Result<()> {
        let CursorMove { schedule, to, skip } = advance;
        let why = skip.as_ref().map(|skip| &skip.why);
        let gate_is_broken = skip.as_ref().is_some_and(|skip| skip.gate_is_broken);
        let values = params![agent, schedule, to.timing, Time(to.position), why, gate_is_broken];
        self.sql.execute("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    /// Settles every schedule up to `time`, so that no run before it is caught up.
    pub fn skip_runs_until(&self, time: Timestamp) -> Result<()> {
        self.sql.execute("UPDATE cursors SET position = max(position, ?)", [Time(time)]).map(drop)
    }

    /// Sets every schedule in `scope`, whatever was set for a part of it before.
    pub fn set_paused(&self, scope: &PauseScope, paused: bool) -> Result<()> {
        let (agent, schedule) = match scope {
            PauseScope::Fleet => ("", ""),
            PauseScope::Agent(agent) => (agent.as_str(), ""),
            PauseScope::Schedule(agent, schedule) => (agent.as_str(), schedule.as_str()),
        };
        self.sql.execute(
            "DELETE FROM pauses WHERE ? IN ('', agent) AND ? IN ('', schedule)",
            [agent, schedule],
        )?;
        self.sql.execute("INSERT INTO pauses VALUES (?, ?, ?)", params![agent, schedule, paused]).map(drop)
    }
}
