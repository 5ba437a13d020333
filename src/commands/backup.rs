//! `drover backup`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::location::{Location, check_utf8};
use crate::output::{self, count, payloads};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or a folder in which to write a dated one
    path: PathBuf,

    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
}

pub fn run(Args { path, force }: Args, location: &Location, json: bool) -> Result<ExitCode> {
    check_utf8(&std::path::absolute(&path)?)?;
    ensure!(path.as_os_str() != "-", "a backup cannot go to stdout; name a file or a folder");
    let environment = location.environment();
    let backup = location.state()?.back_up(&path, force, &environment)?;
    if backup.missing_sessions > 0 {
        output::note(format_args!(
            "warning: {} had no transcript to copy. Those of host jobs were looked for in {}, where Claude Code deletes old ones",
            count(backup.missing_sessions, "session"),
            environment.claude_folder().unwrap_or_default().display()
        ));
    }
    if backup.missing_logs > 0 {
        output::note(format_args!("warning: {} had no log to copy", count(backup.missing_logs, "job")));
    }
    for what in &backup.left_out {
        output::note(format_args!("error: left out {what}"));
    }
    if json {
        output::json(&payloads::backup(&backup))?;
    } else {
        let (jobs, sessions) = (count(backup.jobs, "job"), count(backup.sessions, "session"));
        let path = output::plain(&backup.path.to_string_lossy());
        output::line(format_args!("Wrote {path} ({}), with {jobs} and {sessions}.", ByteSize(backup.bytes)))?;
    }
    Ok(if backup.left_out.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
