//! `drover jobs`

use anyhow::Result;
use drover_actors::{History, Job, JobStatus};

use crate::control::Lock;
use crate::location::Location;
use crate::output::{self, Cell, DIM, Table, WARNING, completed_with_warnings, payloads, styled};
use crate::search::JobSearch;

pub fn run(search: JobSearch, location: &Location, json: bool) -> Result<()> {
    let history = History::open(&location.state()?)?;
    let mut query = search.query(&history)?;
    let list = history.find(&query, search.limit())?;
    if let Some(agent) = search.agent.as_ref().filter(|_| list.total == 0) {
        location.check_agent(agent, history.has_jobs_of(agent)?)?;
    }
    if *query.status.get_or_insert(JobStatus::Running) == JobStatus::Running {
        query.search = None;
        let running = history.find(&query, u32::MAX)?.ids;
        note_orphans(location, running.iter().any(|id| list.ids.contains(id)))?;
    }
    if json {
        return output::json_pieces(payloads::jobs(history, list, search.limit()));
    }
    if list.total == 0 {
        return output::line(match search.is_filtered() {
            true => "No job matches. `drover jobs` lists them all.",
            false => "No jobs. `drover trigger AGENT` runs one.",
        });
    }
    print(&history.brief_jobs(&list.ids)?)?;
    if list.ids.len() < list.total as usize {
        let next = list.next.map(|id| format!("; add `--before {id}` for the next, or raise --limit"));
        let next = next.unwrap_or_default();
        output::line(styled(DIM, format_args!("{} of {}{next}.", list.ids.len(), list.total)))?;
    }
    Ok(())
}

/// Notes that no owner is running the jobs that are shown. Reading changes nothing, so a job that a dead owner left still
/// shows as running.
pub(super) fn note_orphans(location: &Location, any_running: bool) -> Result<()> {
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
