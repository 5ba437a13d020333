//! `drover status`: what needs a person, and a page of the agents.

use anyhow::Result;
use drover_actors::{FailureGroup, Page, Status, Summary, Warning};
use drover_config::Billing;

use super::words::{connection, load, spent_today, state_style, waits};
use crate::output::{
    self, BOLD, Cell, DIM, ERROR, Table, WARNING, count, excerpt, relative, some_agents, styled,
};

pub(super) fn print(status: &Status, page: usize, skipped: usize) -> Result<()> {
    status.summary.iter().try_for_each(print_summary)?;
    let total = status.fleet.counts.total_agents;
    if total == 0 {
        return output::line("No agents. List them under `agents:` in the fleet file.");
    }
    if status.agents.is_empty() {
        return output::line(format_args!(
            "There is no page {page}, as the fleet has {}.",
            count(total, "agent")
        ));
    }
    print_agents(status)?;
    if status.agents.len() < total {
        let last = skipped + status.agents.len();
        let next =
            if last < total { format!("--page {} shows the next, and ", page + 1) } else { String::new() };
        let first = skipped + 1;
        let note =
            format!("Agents {first} to {last} of {total}, those in trouble first; {next}--all lists all.");
        output::line(styled(DIM, note))?;
    }
    for chat in &status.chat {
        let line = format!("{}, for {}", connection(chat), some_agents(&chat.agents, chat.agents.len()));
        output::line(output::plain(&line))?;
    }
    let notes = status
        .agents
        .iter()
        .flat_map(|agent| waits(agent).into_iter().map(move |note| (&agent.qualified_name, note)));
    for (index, (agent, note)) in notes.enumerate() {
        output::line(format_args!("{}{agent}: {note}", if index == 0 { "\n" } else { "" }))?;
    }
    Ok(())
}

fn print_summary(summary: &Summary) -> Result<()> {
    let failed = format!(
        "{} unresolved (`drover jobs --unresolved --since 7d`)",
        count(summary.failed_jobs, "failure")
    );
    section(&failed, &summary.failures, failure)?;
    section(&count(summary.warnings.total, "warning"), &summary.warnings, warning)?;
    section(&count(summary.pull_requests.total, "open pull request"), &summary.pull_requests, |pull| {
        output::plain(&format!("{}  {}: {}", pull.url, pull.agent, pull.title))
    })?;
    if summary.warned_jobs > 0 {
        let jobs = count(summary.warned_jobs as usize, "job");
        let note =
            format!("{jobs} of the last day completed with a warning (`drover jobs --warned --since 24h`)\n");
        output::line(styled(WARNING, note))?;
    }
    Ok(())
}

fn section<T>(heading: &str, page: &Page<T>, describe: impl Fn(&T) -> String) -> Result<()> {
    if page.total == 0 {
        return Ok(());
    }
    output::line(styled(BOLD, heading))?;
    page.items.iter().try_for_each(|item| output::line(format_args!("  {}", describe(item))))?;
    if let more @ 1.. = page.total - page.items.len() {
        output::line(styled(DIM, format_args!("  and {more} more; --all lists all")))?;
    }
    output::line("")
}

fn failure(group: &FailureGroup) -> String {
    let FailureGroup { exit_reason, job_id, error, failed_at, job_count, agents, .. } = group;
    let (agents, time) = (some_agents(agents, agents.len()), output::local(*failed_at, "%a %H:%M"));
    let latest = if *job_count > 1 { "this is the latest, " } else { "" };
    format!(
        "{}\n    {}",
        styled(ERROR, format_args!("{job_count} × {exit_reason}: {}", excerpt(error, 140))),
        styled(DIM, format_args!("{agents}; {latest}{job_id}, {time}"))
    )
}

fn warning(Warning { message, agents, agent_count, .. }: &Warning) -> String {
    let about = if agents.is_empty() { String::new() } else { some_agents(agents, *agent_count) + ": " };
    output::plain(&about) + &styled(WARNING, excerpt(message, 500))
}

fn print_agents(status: &Status) -> Result<()> {
    let mut table = Table::with_header(&[
        "AGENT", "STATUS", "JOBS", "RUNTIME", "BILLING", "SANDBOX", "LAST JOB", "NEXT RUN", "TODAY",
    ]);
    for agent in &status.agents {
        let paused = agent.is_paused();
        let takes_issues = agent.work_source.as_ref().map(|source| format!("on `{}`", source.label));
        table.row([
            Cell::new(&agent.qualified_name),
            Cell::styled(state_style(agent.status), agent.status),
            Cell::new(load(agent)),
            Cell::new(agent.runtime),
            Cell::or_dash(agent.payment.billing),
            Cell::new(output::sandbox_label(agent)),
            agent
                .last_job_status
                .map_or(Cell::styled(DIM, "-"), |last| Cell::styled(output::status_style(last), last)),
            Cell::or_dash(
                agent.next_run_at.map(relative).or(paused.then(|| "paused".into())).or(takes_issues),
            ),
            Cell::new(spent_today(agent)),
        ]);
    }
    table.print()?;
    for billing in [Billing::Api, Billing::Subscription] {
        if status.agents.iter().any(|agent| agent.payment.billing == Some(billing)) {
            output::line(styled(DIM, format_args!("{billing}: {}", billing.note())))?;
        }
    }
    Ok(())
}
