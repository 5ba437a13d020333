//! What a job's end adds to its run: a retry, or the next stage.
//!
//! All of it happens in the transaction that stores the outcome, so no crash can lose a step or repeat one.

mod results;
mod retries;
mod stages;

use drover_config::Fleet;
pub(crate) use retries::another_attempt;
pub(crate) use stages::{misfit, plan};

use crate::job::{Failure, Job, JobId, QueuedJob};
use crate::store::{NewJob, QueryResult, Tables};

/// Stores the jobs that follow from the end of `job`, and returns them.
pub(crate) fn advance(
    tables: &Tables,
    fleet: &Fleet,
    job: &Job,
    failure: Option<&Failure>,
) -> QueryResult<Vec<QueuedJob>> {
    let next = if tables.is_cancelled(&job.run_id)? {
        Vec::new()
    } else if let Some(retry) = retries::after(tables, fleet, job, failure)? {
        vec![retry]
    } else if tables.has_unfinished_job(&job.run_id)? {
        Vec::new()
    } else {
        stages::after(tables, fleet, job)?
    };
    next.into_iter().map(|job| insert(tables, job)).collect()
}

fn insert(tables: &Tables, mut job: NewJob) -> QueryResult<QueuedJob> {
    // Such a job has no other key that could be taken.
    while !tables.insert_job(&job)? {
        job.queued.id = JobId::mint();
    }
    Ok(job.queued)
}
