//! `drover jobs`

use anyhow::Result;
use drover_actors::{History, HookStatus, Job, JobFilter, JobStatus};

use crate::control::Lock;
use crate::location::Location;
use crate::output::{self, Cell, DIM, Table, WARNING, payloads, styled};

#[derive(clap::Args)]
pub struct Args {
    /// Only this agent's jobs
    #[arg(short, long)]
    agent: Option<String>,

    /// Only jobs that are pending, running, completed, failed or cancelled
    #[arg(short = 'S', long, value_parser = status)]
    status: Option<JobStatus>,

    /// Only the jobs of the run that this job is in
    #[arg(short, long, value_name = "ID")]
    run: Option<String>,

    /// How many to list, newest first
    #[arg(short, long, default_value_t = 20)]
    limit: u32,
}

fn status(word: &str) -> Result<JobStatus, serde_json::Error> {
    serde_json::from_value(word.into())
}

pub fn run(Args { agent, status, run, limit }: Args, location: &Location, json: bool) -> Result<()> {
    let filter = JobFilter { agent, status, after: None };
    let run = run.map(|id| location.job(&id)).transpose()?.map(|job| job.run_id);
    let (jobs, total) = History::open(&location.state()?)?.jobs_in(run.as_ref(), &filter, limit)?;
    if let Some(agent) = &filter.agent {
        location.check_agent(agent, total > 0)?;
    }
    note_orphans(location, &jobs)?;
    if json {
        return output::json(&payloads::jobs(&jobs, total, limit));
    }
    if total == 0 {
        let is_filtered = filter.agent.is_some() || filter.status.is_some();
        return output::line(match is_filtered {
            true => "No job matches. `drover jobs` lists them all.",
            false => "No jobs. `drover trigger AGENT` runs one.",
        });
    }
    print(&jobs)?;
    if jobs.len() < total as usize {
        output::line(styled(DIM, format_args!("The newest {} of {total}; --limit shows more.", jobs.len())))?;
    }
    Ok(())
}

/// Notes that no owner is running these jobs. Reading changes nothing, so a job that a dead owner left still
/// shows as running.
pub(super) fn note_orphans(location: &Location, jobs: &[Job]) -> Result<()> {
    let any_running = jobs.iter().any(|job| job.status == JobStatus::Running);
    if any_running && Lock::holder(&location.state()?).is_none() {
        output::note(
            "note: drover is not running, so what shows as running was interrupted; the next start records that",
        );
    }
    Ok(())
}

pub(super) fn print(jobs: &[Job]) -> Result<()> {
    let mut table =
        Table::with_header(&["JOB", "AGENT", "TRIGGER", "STATUS", "STARTED", "TOOK", "COST", "RESULT"]);
    for job in jobs {
        table.row([
            Cell::new(&job.id),
            Cell::new(&job.agent),
            Cell::new(output::started_by(job)),
            match completed_with_warnings(job) {
                true => Cell::styled(WARNING, format_args!("{} !", job.status)),
                false => Cell::styled(output::status_style(job.status), output::outcome(job)),
            },
            Cell::or_dash(job.started_at.map(|time| output::local(time, "%m-%d %T"))),
            Cell::or_dash(job.duration_seconds.map(output::duration)),
            Cell::or_dash(output::cost_of(job)),
            Cell::or_dash(job.error.as_ref().or(job.summary.as_ref()).map(|text| output::excerpt(text, 40))),
        ]);
    }
    table.print()?;
    if jobs.iter().any(completed_with_warnings) {
        output::line(styled(
            DIM,
            "! had a warning, a tool call denied, a host blocked or a hook fail; `drover job ID` says which.",
        ))?;
    }
    Ok(())
}

fn completed_with_warnings(job: &Job) -> bool {
    let hook_failed = job.hooks.iter().any(|hook| hook.status == HookStatus::Failed);
    job.status == JobStatus::Completed
        && (hook_failed
            || !job.warnings.is_empty()
            || !job.permission_denials.is_empty()
            || !job.blocked_hosts.is_empty())
}
