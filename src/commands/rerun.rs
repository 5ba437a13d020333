//! `drover rerun`

use std::process::ExitCode;

use anyhow::Result;
use drover_actors::JobRequest;

use super::attached::{self, PrintOptions};
use crate::location::{Location, sandbox_is_switched_off};

#[derive(clap::Args)]
pub struct Args {
    /// The job's id, or any start or end of it that is unique
    id: String,

    /// Queue the job with the supervisor, and return
    #[arg(short, long)]
    detach: bool,

    /// Run a Docker agent on the host, with no sandbox
    #[arg(long)]
    no_sandbox: bool,

    /// Print only how the job ended
    #[arg(short, long)]
    quiet: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<ExitCode> {
    let job = location.job(&args.id)?;
    let mut request = JobRequest::new(&job.agent);
    request.rerun = Some(job.id);
    request.no_sandbox = args.no_sandbox || sandbox_is_switched_off();
    attached::submit(request, args.detach, PrintOptions { json, quiet: args.quiet }, location).await
}
