//! Read-only access to the store, with or without a supervisor.

use drover_config::AgentName;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::columns::{self, Json, Time, Word, word};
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

    /// The jobs that are running, or have ended since `time`, in the order of their start.
    pub fn spans_since(&self, time: Timestamp) -> Result<Vec<JobSpan>, StoreError> {
        self.spans(time, None)
    }

    /// As [`Self::spans_since`], for some agents only.
    pub fn spans_of(&self, agents: &[AgentName], time: Timestamp) -> Result<Vec<JobSpan>, StoreError> {
        self.spans(time, Some(agents))
    }

    fn spans(&self, time: Timestamp, agents: Option<&[AgentName]>) -> Result<Vec<JobSpan>, StoreError> {
        let sql = "SELECT id, agent, status, coalesce(started_at, created_at) AS start, finished_at FROM jobs
                   WHERE (finished_at >= ?1 OR status = 'running')
                   AND (?2 IS NULL OR +agent IN (SELECT value FROM json_each(?2))) ORDER BY start";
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
        self.read(|tables| {
            tables.sql.prepare(sql)?.query_map(params![Time(time), agents.map(Json)], span)?.collect()
        })
    }

    pub fn job(&self, id: &JobId) -> Result<Option<Job>, StoreError> {
        self.read(|tables| tables.job(id))
    }

    pub fn has_jobs_of(&self, agent: &str) -> Result<bool, StoreError> {
        self.read(|tables| tables.sql.prepare("SELECT 1 FROM jobs WHERE agent = ?")?.exists([agent]))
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

    /// Copies the database as it is at this moment, to be that of `other`.
    pub(crate) fn copy_to(&self, other: &StateDir) -> Result<(), StoreError> {
        schema::verify(&self.connection).map_err(|cause| cause.explain(&self.state))?;
        schema::back_up(&self.connection, &other.database()).map_err(|cause| cause.explain(other))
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
