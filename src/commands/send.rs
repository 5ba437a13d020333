//! `drover send`

use anyhow::Result;
use drover_actors::RefusalCode;

use super::input;
use crate::control::{Client, Request};
use crate::location::Location;
use crate::output::{self, payloads};

#[derive(clap::Args)]
pub struct Args {
    /// The job's id, or any start or end of it that is unique
    id: String,

    /// The message, or `-` to read it from stdin
    text: String,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    let (job, text) = (location.job(&args.id)?.id, input::text_or_stdin(args.text)?);
    let nobody =
        RefusalCode::JobNotRunning.because(format!("{job} takes no message, as drover is not running"));
    let mut client = Client::connect_to_fleet(location).await?.ok_or(nobody)?;
    client.request::<()>(Request::Send { job: job.clone(), text }).await?;
    if json { output::json(&payloads::sent(&job)) } else { output::line(format_args!("Sent to {job}.")) }
}
