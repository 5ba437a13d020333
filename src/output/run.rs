//! A run, as a tree of its stages and their jobs.

use anyhow::Result;
use drover_actors::{JobId, Run, RunJob};
use drover_config::AgentName;

use super::format::{cost, count, state};
use super::table::{Cell, Table};
use super::{BOLD, DIM, line, status_style, styled};

/// What tells a job from the others of its stage, if anything does.
pub fn step(item: Option<u32>, attempt: u32) -> Option<String> {
    let item = item.map(|index| format!("item {index}"));
    let parts: Vec<_> = item.into_iter().chain((attempt > 1).then(|| format!("attempt {attempt}"))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// A stage as it is shown.
pub struct RunNode<'a> {
    pub agent: &'a AgentName,
    pub note: String,
    pub jobs: Vec<&'a RunJob>,
}

/// The run's stages with their jobs. It has none to show if it is only one job.
pub fn run_nodes(run: &Run) -> Vec<RunNode<'_>> {
    if run.jobs.len() == 1 && run.stages.len() == 1 {
        return Vec::new();
    }
    // A rerun of the first job may have brought other stages.
    let (jobs, of_replaced_stages): (Vec<_>, Vec<_>) = run
        .jobs
        .iter()
        .partition(|job| run.stages.get(job.stage as usize).is_some_and(|stage| stage.agent == job.agent));
    let mut nodes = Vec::new();
    for (number, stage) in (0..).zip(&run.stages) {
        let mut jobs: Vec<_> = jobs.iter().copied().filter(|job| job.stage == number).collect();
        jobs.sort_by_key(|job| job.item);
        let note = match (&stage.skipped, &stage.for_each) {
            (Some(why), _) => format!("skipped: {why}"),
            _ if jobs.iter().all(|job| job.superseded) => "waits for the stages before it".into(),
            (None, Some(path)) => format!("for each of `{path}`"),
            (None, None) => String::new(),
        };
        nodes.push(RunNode { agent: &stage.agent, note, jobs });
    }
    for jobs in of_replaced_stages.chunk_by(|one, next| one.agent == next.agent) {
        nodes.push(RunNode {
            agent: &jobs[0].agent,
            note: "a stage that the run no longer has".into(),
            jobs: jobs.to_vec(),
        });
    }
    nodes
}

/// Prints the run, unless it is only one job. `marked` is pointed out.
pub fn print_run(run: &Run, marked: Option<&JobId>) -> Result<()> {
    let nodes = run_nodes(run);
    if nodes.is_empty() {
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
    for (index, RunNode { agent, note, jobs }) in nodes.iter().enumerate() {
        let (fork, trunk) = branch(index + 1 == nodes.len());
        table.row([Cell::new(format_args!("{fork}{agent}")), Cell::styled(DIM, note)]);
        for (index, job) in jobs.iter().enumerate() {
            let (fork, _) = branch(index + 1 == jobs.len());
            table.row(row(&format!("{trunk}{fork}"), job, marked == Some(&job.id)));
        }
    }
    table.print()
}

fn row(indent: &str, job: &RunJob, is_marked: bool) -> [Cell; 4] {
    let notes = [step(job.item, job.attempt), job.superseded.then(|| "superseded".into())];
    let notes =
        notes.into_iter().flatten().collect::<Vec<_>>().join(", ") + if is_marked { " ←" } else { "" };
    let style = if job.superseded { DIM } else { status_style(job.status) };
    [
        Cell::new(format_args!("{indent}{}", job.id)),
        Cell::styled(style, state(job.status, job.exit_reason)),
        Cell::or_dash(job.cost_usd.map(|amount| cost(amount, job.cost_estimated))),
        Cell::styled(DIM, notes.trim_start()),
    ]
}

/// What stands before a node, and before each line under it.
fn branch(is_last: bool) -> (&'static str, &'static str) {
    if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") }
}
