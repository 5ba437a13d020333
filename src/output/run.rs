//! A run, as a tree of its stages and their jobs.

use anyhow::Result;
use drover_actors::{ExitReason, JobId, JobStatus, Run, RunJob};

use super::format::{cost, count};
use super::table::{Cell, Table};
use super::{BOLD, DIM, line, status_style, styled};

/// What tells a job from the others of its stage, if anything does.
pub fn step(item: Option<u32>, attempt: u32) -> Option<String> {
    let item = item.map(|index| format!("item {index}"));
    let parts: Vec<_> = item.into_iter().chain((attempt > 1).then(|| format!("attempt {attempt}"))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Prints the run, unless it is only one job. `marked` is pointed out.
pub fn print_run(run: &Run, marked: Option<&JobId>) -> Result<()> {
    if run.jobs.len() == 1 && run.stages.len() == 1 {
        return Ok(());
    }
    line(format_args!(
        "\n{}  {}, {}, {} in all",
        styled(BOLD, format_args!("Run {}", run.id)),
        styled(status_style(run.status), run.status),
        count(run.jobs.len(), "job"),
        cost(run.cost_usd, run.cost_estimated)
    ))?;
    let mut table = Table::default();
    for (number, stage) in (0..).zip(&run.stages) {
        let (fork, trunk) = branch(number as usize + 1 == run.stages.len());
        let mut jobs: Vec<_> = run.jobs.iter().filter(|job| job.stage == number).collect();
        jobs.sort_by_key(|job| job.item);
        let note = match (&stage.skipped, &stage.for_each) {
            (Some(why), _) => format!("skipped: {why}"),
            _ if jobs.iter().all(|job| job.superseded) => "waits for the stages before it".into(),
            (None, Some(path)) => format!("for each of `{path}`"),
            (None, None) => String::new(),
        };
        table.row([Cell::new(format_args!("{fork}{}", stage.agent)), Cell::styled(DIM, note)]);
        for (index, job) in jobs.iter().enumerate() {
            let (fork, _) = branch(index + 1 == jobs.len());
            let notes = [step(job.item, job.attempt), job.superseded.then(|| "superseded".into())];
            let mark = if marked == Some(&job.id) { " ←" } else { "" };
            table.row([
                Cell::new(format_args!("{trunk}{fork}{}", job.id)),
                Cell::styled(if job.superseded { DIM } else { status_style(job.status) }, state(job)),
                Cell::or_dash(job.cost_usd.map(|amount| cost(amount, job.cost_estimated))),
                Cell::styled(DIM, notes.into_iter().flatten().collect::<Vec<_>>().join(", ") + mark),
            ]);
        }
    }
    table.print()
}

/// What stands before a node, and before each line under it.
fn branch(is_last: bool) -> (&'static str, &'static str) {
    if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") }
}

fn state(job: &RunJob) -> String {
    match job.exit_reason {
        Some(reason) if job.status == JobStatus::Failed && reason != ExitReason::Error => {
            format!("failed ({reason})")
        }
        _ => job.status.to_string(),
    }
}
