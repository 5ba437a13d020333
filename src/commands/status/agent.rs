//! `drover status AGENT`

use anyhow::Result;
use bytesize::ByteSize;
use drover_actors::{AgentState, AgentStatus};
use drover_config::{DockerAuth, Size};

use super::words::{connection, load, spent_today, state_style, waits};
use crate::output::{self, BOLD, Cell, ERROR, Table, WARNING, excerpt, relative, styled};

pub(super) fn print(agent: &AgentStatus) -> Result<()> {
    output::line(format_args!(
        "{}  {}",
        styled(BOLD, &agent.qualified_name),
        styled(state_style(agent.status), agent.status)
    ))?;
    let mut facts = Table::default();
    facts.field("about", agent.description.as_ref());
    let payment = &agent.payment;
    let because = agent.runtime_reason.as_ref().map(|why| format!(" (auto: {why})"));
    facts.field("runtime", Some(format_args!("{}{}", agent.runtime, because.unwrap_or_default())));
    facts.field("billing", payment.billing.map(|billing| format!("{billing}: {}", billing.note())));
    let held = match payment.auth {
        Some(DockerAuth::Broker) => ", kept outside the container by the broker".into(),
        Some(auth) => format!(", passed into the container (`auth: {auth}`)"),
        None => String::new(),
    };
    facts.field("credential", Some(format_args!("{}{held}", payment.credential)));
    facts.field("sandbox", Some(agent.sandbox));
    facts.field(
        "memory",
        agent.memory.as_ref().map(|memory| {
            let (peak, limit, advice) =
                (ByteSize(memory.peak_bytes), Size(memory.limit_bytes), Size(memory.recommended_bytes));
            format!("recent jobs peaked at {peak} of {limit}; recommended: `docker.memory: {advice}`")
        }),
    );
    match &agent.checkout {
        Some(repo) => facts.field("checkout", Some(repo)),
        None => facts.field("workspace", Some(agent.working_directory.display())),
    }
    if let Some(source) = &agent.work_source {
        let last = source
            .poll
            .last_poll_at
            .map_or("not polled yet".into(), |time| format!("last at {}", output::date_time(time)));
        facts.field(
            "issues",
            Some(format_args!("`{}` in {}, every {} ({last})", source.label, source.repo, source.interval)),
        );
        for issue in &source.issues {
            let job = issue.job_id.iter().map(ToString::to_string);
            let parts: Vec<_> = job.chain(issue.pull_request_url.clone()).collect();
            facts.field("issue", Some(format_args!("{}  {}", issue.number, parts.join("  "))));
        }
    }
    agent.chat.iter().for_each(|chat| facts.field("chat", Some(connection(chat))));
    facts.field("jobs", Some(load(agent)));
    agent.running.iter().for_each(|job| facts.field("running", Some(&job.job_id)));
    facts.field(
        "last job",
        agent.last_job_id.as_ref().zip(agent.last_job_status).map(|(id, status)| format!("{id} ({status})")),
    );
    facts.field("today", Some(spent_today(agent)));
    facts.field(
        "restarts",
        agent.last_crash.as_ref().map(|crash| format!("{} (last crash: {crash})", agent.restarts)),
    );
    facts.print()?;
    notes(agent).iter().try_for_each(output::line)?;
    if agent.schedules.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let mut table = Table::with_header(&["SCHEDULE", "WHEN", "STATUS", "LAST RUN", "NEXT RUN", "NOTE"]);
    for schedule in &agent.schedules {
        let skip = schedule.last_skip.as_ref().map(|why| format!("skipped: {why}"));
        table.row([
            Cell::new(&schedule.name),
            Cell::new(output::timing(schedule)),
            Cell::new(schedule.status),
            Cell::or_dash(schedule.last_run_at.map(output::date_time)),
            Cell::or_dash(
                schedule.next_run_at.map(|time| format!("{} ({})", output::date_time(time), relative(time))),
            ),
            Cell::or_dash(skip.or(schedule.last_error.clone()).map(|note| excerpt(&note, 80))),
        ]);
    }
    table.print()
}

/// What a person should know about an agent, as styled lines.
fn notes(agent: &AgentStatus) -> Vec<String> {
    let about = if agent.status == AgentState::Quarantined { "" } else { "its last job failed: " };
    let error = agent
        .error_message
        .iter()
        .map(|error| styled(ERROR, format_args!("{about}{}", excerpt(error, 2000))));
    error
        .chain(agent.warnings().into_iter().map(|warning| styled(WARNING, warning)))
        .chain(waits(agent))
        .collect()
}
