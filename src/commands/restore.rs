//! `drover restore`

use std::path::PathBuf;

use anyhow::Result;

use crate::control::Restore;
use crate::location::Location;
use crate::output::{self, count, payloads, plain};

/// How many of the cancelled jobs are named.
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `drover backup` has written
    path: PathBuf,

    /// Carry on with the backup's queue, hooks, issues and chats. Only if the original has not run since
    #[arg(long)]
    keep_queue: bool,

    /// Move the history that is there into a subfolder of the state directory
    #[arg(short, long)]
    force: bool,
}

pub async fn run(Args { path, keep_queue, force }: Args, location: &Location, json: bool) -> Result<()> {
    let restore = Restore { path, state: location.state()?.path().into(), keep_queue, force };
    let restored = restore.run(location.environment()).await?;
    for file in &restored.differing {
        output::note(format_args!(
            "warning: {} differs from the backup's, and is left as it is",
            file.display()
        ));
    }
    if json {
        return output::json(&payloads::restored(&restored));
    }
    let (jobs, time) = (count(restored.jobs, "job"), output::date_time(restored.created_at));
    output::line(format_args!("Restored {jobs}, as of {time}."))?;
    if let Some(folder) = &restored.replaced {
        output::line(plain(&format!("The history that was there is now in {}.", folder.display())))?;
    }
    if keep_queue {
        return output::line("Its queue runs at the next start.");
    }
    if !restored.cancelled.is_empty() {
        let jobs = count(restored.cancelled.len(), "unfinished job");
        output::line(format_args!(
            "Cancelled {jobs}, which the original may have run since. `drover rerun ID` runs one:"
        ))?;
        restored.cancelled.iter().take(SHOWN).try_for_each(|id| output::line(format_args!("  {id}")))?;
    }
    if restored.cancelled.len() > SHOWN {
        output::line("  and more; `drover jobs --status cancelled` lists them")?;
    }
    output::line("Schedules count from now. Stop the original before you start this copy.")
}
