//! `drover cancel`

use anyhow::Result;
use drover_actors::{History, Job, Run};

use crate::control::{self, Request};
use crate::location::Location;
use crate::output::{self, payloads};

#[derive(clap::Args)]
pub struct Args {
    /// The job's id, or any start or end of it that is unique
    id: String,

    /// Cancel the whole run that the job is in, with its retries and later stages
    #[arg(short, long)]
    run: bool,

    /// Kill its processes at once, instead of interrupting them first
    #[arg(short, long)]
    force: bool,

    /// Accepted as in herdctl; drover never asks
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(
    Args { id, run: whole_run, force, .. }: Args,
    location: &Location,
    json: bool,
) -> Result<()> {
    let Job { id, run_id, .. } = location.job(&id)?;
    if whole_run {
        let run: Run = control::request_change(location, Request::CancelRun { run: run_id, force }).await?;
        return match json {
            true => output::json(&payloads::run_cancelled(&run)),
            false => output::line(format_args!("Cancelled the run {}.", run.id)),
        };
    }
    let cancelled = control::request_change::<Job>(location, Request::Cancel { job: id, force }).await;
    let run = History::open(&location.state()?)?.run(&run_id)?;
    if run.is_some_and(|run| !run.status.is_final() && run.jobs.len() > 1) {
        output::note(format_args!("note: its run goes on; `drover cancel --run {run_id}` ends that"));
    }
    let job = cancelled?;
    let payload = payloads::cancelled(&job, force)?;
    if json { output::json(&payload) } else { output::line(format_args!("Cancelled {}.", job.id)) }
}
