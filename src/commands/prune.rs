//! `drover prune`

use anyhow::{Context, Result};
use bytesize::ByteSize;
use drover_actors::{History, Pruned};
use drover_config::Retention;
use serde_json::json;

use crate::control::{self, Request};
use crate::location::Location;
use crate::output::{self, count};

#[derive(clap::Args)]
pub struct Args {
    /// An age such as 30d, or a number of jobs [default: the fleet's `history.keep`]
    #[arg(short, long)]
    keep: Option<Retention>,

    /// Only say what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
}

pub async fn run(Args { keep, dry_run }: Args, location: &Location, json: bool) -> Result<()> {
    let keep = match keep {
        None => location.load()?.fleet.settings.history.keep,
        given => given,
    };
    let keep =
        keep.context("nothing says what to keep; give --keep, or set `history.keep` in the fleet file")?;
    let Pruned { jobs, bytes, .. } = match dry_run {
        true => History::open(&location.state()?)?.prunable(keep)?,
        false => control::request_change(location, Request::Prune(keep)).await?,
    };
    if json {
        return output::json(&json!({"success": true, "dryRun": dry_run, "jobs": jobs, "bytes": bytes}));
    }
    if dry_run {
        jobs.iter().try_for_each(output::line)?;
    }
    let verb = if dry_run { "Would remove" } else { "Removed" };
    output::line(format_args!("{verb} {}, with {} of logs.", count(jobs.len(), "job"), ByteSize(bytes)))
}
