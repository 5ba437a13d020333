//! `drover cancel`

use anyhow::Result;
use drover_actors::Job;

use crate::control::{self, Request};
use crate::location::Location;
use crate::output::{self, payloads};

#[derive(clap::Args)]
pub struct Args {
    /// The job's id, or any start or end of it that is unique
    id: String,

    /// Kill its processes at once, instead of interrupting them first
    #[arg(short, long)]
    force: bool,

    /// Accepted as in herdctl; drover never asks
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    let request = Request::Cancel { job: location.job(&args.id)?.id, force: args.force };
    let job: Job = control::request_change(location, request).await?;
    let payload = payloads::cancelled(&job, args.force)?;
    if json { output::json(&payload) } else { output::line(format_args!("Cancelled {}.", job.id)) }
}
