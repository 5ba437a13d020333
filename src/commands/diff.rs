//! `drover diff`

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};

use anyhow::Result;
use drover_actors::JobChanges;

use crate::location::Location;
use crate::output::{self, BOLD, Cell, ERROR, SUCCESS, Table, payloads, styled};

#[derive(clap::Args)]
pub struct Args {
    /// The job's id, or any start or end of it that is unique
    id: String,
    /// List only the files, with their counts of lines
    #[arg(long)]
    stat: bool,
}

pub fn run(Args { id, stat }: Args, location: &Location, json: bool) -> Result<()> {
    let job = location.job(&id)?;
    let patch = location.state()?.diff(&job)?;
    match (patch, &job.changes) {
        (patch, _) if json => output::json(&payloads::diff(&job, patch, stat)?),
        (Some(_), Some(changes)) if stat => print_files(changes),
        (Some(patch), _) if io::stdout().is_terminal() => print_patch(patch),
        // `git apply` needs every byte as it is.
        (Some(patch), _) => output::bytes(patch),
        (None, _) => {
            output::note(format_args!("{} changed nothing", job.id));
            Ok(())
        }
    }
}

fn print_files(changes: &JobChanges) -> Result<()> {
    let mut table = Table::default();
    for file in &changes.files {
        table.row([
            Cell::styled(SUCCESS, format_args!("+{}", file.added)),
            Cell::styled(ERROR, format_args!("-{}", file.removed)),
            Cell::new(output::literal(&file.path)),
        ]);
    }
    table.print()?;
    output::line(output::plain(&output::changes(changes)))
}

pub(super) fn print_patch(patch: File) -> Result<()> {
    for line in BufReader::new(patch).split(b'\n') {
        let line = output::literal(&String::from_utf8_lossy(&line?));
        output::line(styled(if line.starts_with("diff ") { BOLD } else { output::diff_style(&line) }, line))?;
    }
    Ok(())
}
