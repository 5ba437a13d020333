//! Read-only access to the store, with or without a supervisor.

use drover_config::AgentName;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::columns::{self, Time, Word, word};
use super::error::StoreError;
use super::schema;
use super::state_dir::StateDir;
use super::tables::{Tables, transact};
use crate::job::{Job, JobId, JobStatus, Run};
use crate::refusal::{Refusal, RefusalCode};

pub struct History {
    connection: Connection,
    state: StateDir,
}

#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    pub agent: Option<String>,
    pub status: Option<JobStatus>,
    /// Only jobs that were accepted after this one.
    pub after: Option<JobId>,
}

/// When a job ran, and how it went.
#[derive(Debug)]
#[non_exhaustive]
pub struct JobSpan {
    pub id: JobId,
    pub agent: AgentName,
    pub status: JobStatus,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

impl History {
    /// Opens the history. A state directory that does not exist reads as empty, and is not created.
    pub fn open(state: &StateDir) -> Result<Self, StoreError> {
        let connection = schema::open_for_reading(&state.database()).map_err(|cause| cause.explain(state))?;
        Ok(Self { connection, state: state.clone() })
    }

    /// The newest `limit` jobs that pass the filter, newest first, and how many pass it.
    pub fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<(Vec<Job>, u32), StoreError> {
        self.jobs_in(None, filter, limit)
    }

    /// As [`Self::jobs`], and only of `run` if that is given.
    pub fn jobs_in(
        &self,
        run: Option<&JobId>,
        filter: &JobFilter,
        limit: u32,
    ) -> Result<(Vec<Job>, u32), StoreError> {
        // An absent term is left out, and not made always true, so that the indexes are used.
        let condition = [
            if filter.agent.is_some() { "agent = ?1" } else { "?1 IS NULL" },
            if filter.status.is_some() { "status = ?2" } else { "?2 IS NULL" },
            if filter.after.is_some() {
                "seq > coalesce((SELECT seq FROM jobs WHERE id = ?3), 0)"
            } else {
                "?3 IS NULL"
            },
            if run.is_some() { "run_id = ?4" } else { "?4 IS NULL" },
        ]
        .join(" AND ");
        let values = params![filter.agent, Word(filter.status), Word(&filter.after), Word(run)];
        self.read(|tables| {
            let jobs = tables.jobs_where(&format!("{condition} ORDER BY seq DESC LIMIT {limit}"), values)?;
            let total = format!("SELECT count(*) FROM jobs WHERE {condition}");
            Ok((jobs, tables.sql.query_row(&total, values, |row| row.get(0))?))
        })
    }

    /// The jobs that are running, or have ended since `time`, in the order of their start.
    pub fn spans_since(&self, time: Timestamp) -> Result<Vec<JobSpan>, StoreError> {
        let sql = "SELECT id, agent, status, coalesce(started_at, created_at) AS start, finished_at FROM jobs
                   WHERE finished_at >= ? OR status = 'running' ORDER BY start";
        let span = |row: &Row| {
            let (id, agent, status) = (word(row, "id")?, word(row, "agent")?, word(row, "status")?);
            Ok(JobSpan {
                id,
                agent,
                status,
                started_at: row.get::<_, Time>("start")?.0,
                finished_at: columns::time(row, "finished_at")?,
            })
        };
        self.read(|tables| tables.sql.prepare(sql)?.query_map([Time(time)], span)?.collect())
    }

    pub fn job(&self, id: &JobId) -> Result<Option<Job>, StoreError> {
        self.read(|tables| tables.job(id))
    }

    pub fn run(&self, id: &JobId) -> Result<Option<Run>, StoreError> {
        self.read(|tables| tables.run(id))
    }

    /// The job that joined `job`'s run next after it.
    pub fn next_in_run(&self, job: &Job) -> Result<Option<Job>, StoreError> {
        let condition = "seq = (SELECT min(seq + 0) FROM jobs
                                WHERE run_id = ? AND seq + 0 > (SELECT seq FROM jobs WHERE id = ?))";
        self.read(|tables| tables.job_where(condition, [Word(&job.run_id), Word(&job.id)]))
    }

    /// The one job whose id starts or ends with `part`.
    pub fn job_named(&self, part: &str) -> Result<Job, Refusal> {
        let mut jobs = self.read(|tables| tables.jobs_named(part))?;
        if jobs.len() > 1 {
            let ids: Vec<_> = jobs.iter().map(|job| job.id.as_str()).collect();
            let message =
                format!("`{part}` matches several jobs, among them {}; give more of the id", ids.join(", "));
            return Err(RefusalCode::AmbiguousJob.because(message));
        }
        jobs.pop().ok_or_else(|| {
            RefusalCode::JobNotFound.because(format!("there is no job `{part}`; `drover jobs` lists them"))
        })
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&Tables) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        transact(&self.connection, &self.state, work)
    }
}

impl Tables<'_> {
    pub fn jobs_named(&self, part: &str) -> rusqlite::Result<Vec<Job>> {
        if let Some(exact) = self.job_where("id = ?", [part])? {
            return Ok(vec![exact]);
        }
        let matching = "SELECT id FROM jobs WHERE ?1 IN (substr(id, 1, length(?1)), substr(id, -length(?1)))";
        self.jobs_where(&format!("?1 != '' AND id IN ({matching}) ORDER BY seq DESC LIMIT 5"), [part])
    }
}
