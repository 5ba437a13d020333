//! A run, drawn as its stages.

use askama::Template;
use drover_actors::{JobId, JobStatus, Run, RunJob};
use drover_config::AgentName;

use super::show::ShowCount;
use crate::output;

/// The most jobs that are drawn of one stage.
const JOBS_DRAWN: usize = 8;

#[derive(Template)]
#[template(path = "run.html")]
pub(super) struct RunDrawing {
    run: Run,
    /// The job whose page it is on.
    current: JobId,
    stages: Vec<Stage>,
}

struct Stage {
    agent: AgentName,
    note: String,
    jobs: Vec<RunJob>,
    left_out: usize,
}

impl RunDrawing {
    /// `None` if the run is only one job.
    pub fn new(run: Run, current: JobId) -> Option<Self> {
        let draw = |output::RunNode { agent, note, mut jobs }| {
            let left_out = jobs.len().saturating_sub(JOBS_DRAWN);
            jobs.sort_by_key(|job| (job.id != current, rank(job)));
            jobs.truncate(JOBS_DRAWN);
            jobs.sort_by_key(|job| (job.item, job.attempt));
            Stage { agent: agent.clone(), note, jobs: jobs.into_iter().cloned().collect(), left_out }
        };
        let stages: Vec<_> = output::run_nodes(&run).into_iter().map(draw).collect();
        (!stages.is_empty()).then_some(Self { run, current, stages })
    }

    fn label(job: &RunJob) -> String {
        output::state(job.status, job.exit_reason).replace('_', " ")
    }
}

/// Which jobs of a large stage are drawn first.
fn rank(job: &RunJob) -> u8 {
    match job.status {
        _ if job.superseded => 4,
        JobStatus::Failed => 0,
        JobStatus::Running => 1,
        JobStatus::Cancelled => 2,
        JobStatus::Pending | JobStatus::Completed => 3,
    }
}
