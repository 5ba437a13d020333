//! `drover status`

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstyle::Style;
use anyhow::Result;
use bytesize::ByteSize;
use drover_actors::{AgentState, AgentStatus, Approval, FleetState, Status};
use drover_config::{Billing, DockerAuth, Size};

use crate::control::{Client, Request};
use crate::location::{Location, sandbox_is_switched_off};
use crate::output::{
    self, ACTIVE, BOLD, Cell, DIM, ERROR, SUCCESS, Table, WARNING, count, excerpt, payloads, relative, styled,
};
use crate::signals::Signals;

const WAITING_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Show this agent in detail
    agent: Option<String>,

    /// Show the actors, and their restarts
    #[arg(long)]
    tree: bool,

    /// Keep showing it, every second
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    if !args.watch {
        return show(&args, fetch(location).await?, json);
    }
    Signals::exit_on_signal(0)?;
    loop {
        let status = fetch(location).await?;
        if !json && io::stdout().is_terminal() {
            write!(io::stdout(), "\x1b[H\x1b[2J")?;
        }
        show(&args, status, json)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn show(args: &Args, mut status: Status, json: bool) -> Result<()> {
    if let Some(name) = &args.agent {
        status.agents = vec![status.agent(name)?.clone()];
    }
    let one = if args.agent.is_some() { status.agents.first() } else { None };
    match one {
        Some(agent) if json => output::json(&payloads::agent(&status, agent)),
        _ if json => output::json(&status),
        _ if args.tree => print_tree(&status),
        Some(agent) => print_agent(&status, agent),
        None => print_fleet(&status),
    }
}

async fn fetch(location: &Location) -> Result<Status> {
    if let Some(mut client) = Client::connect_to_fleet(location).await?
        // An owner that fails here is on its way out, and the store can speak for it.
        && let Ok(status) = client.request(Request::Status).await
    {
        return Ok(status);
    }
    Ok(Status::of_stopped_fleet(&location.load()?.fleet, sandbox_is_switched_off(), &location.state()?)
        .await?)
}

fn print_header(status: &Status) -> Result<()> {
    let fleet = &status.fleet;
    let state = match (fleet.state, fleet.pid, fleet.uptime_seconds) {
        (FleetState::Running, Some(pid), Some(uptime)) => {
            let state = if fleet.stopping { styled(WARNING, "stopping") } else { styled(SUCCESS, "running") };
            format!("{state} (pid {pid}, up {})", output::duration(uptime as f64))
        }
        _ => format!("{} (`drover start` runs its schedules)", styled(WARNING, "stopped")),
    };
    let name = styled(BOLD, fleet.name.as_deref().unwrap_or("Fleet"));
    let spent = output::spent(fleet.spent_today_usd, fleet.daily_budget_usd);
    output::line(format_args!("{name}: {state}, {spent} spent today"))?;
    if let Some(why) = &fleet.last_error {
        output::line(styled(ERROR, format_args!("No job is being launched: {why}")))?;
    }
    if !fleet.overridden_variables.is_empty() {
        output::line(styled(WARNING, output::overridden(&fleet.overridden_variables)))?;
    }
    for Approval { agent, tool, id, .. } in &status.approvals {
        output::line(styled(
            WARNING,
            format_args!("{agent} waits for approval of {tool} ({id}); `drover approvals` shows the call"),
        ))?;
    }
    output::line("")
}

fn print_fleet(status: &Status) -> Result<()> {
    print_header(status)?;
    if status.agents.is_empty() {
        return output::line("No agents. List them under `agents:` in the fleet file.");
    }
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
    let notes: Vec<_> = status
        .agents
        .iter()
        .flat_map(|agent| notes(agent, 140).into_iter().map(move |note| (agent, note)))
        .collect();
    if !notes.is_empty() {
        output::line("")?;
    }
    notes.iter().try_for_each(|(agent, note)| output::line(format_args!("{}: {note}", agent.qualified_name)))
}

fn print_agent(status: &Status, agent: &AgentStatus) -> Result<()> {
    print_header(status)?;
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
    notes(agent, 2000).iter().try_for_each(output::line)?;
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

fn print_tree(status: &Status) -> Result<()> {
    print_header(status)?;
    if status.fleet.state == FleetState::Stopped && status.fleet.counts.running_jobs == 0 {
        return output::line("No actors are running.");
    }
    output::line(format_args!("FleetSupervisor  {} queued", status.fleet.counts.queued_jobs))?;
    for service in &status.fleet.services {
        let restarts = restarts(service.restarts, service.last_crash.as_deref());
        output::line(format_args!("├─ {}  {restarts}", service.name))?;
    }
    let branch =
        |index: usize, of: usize| if index + 1 == of { ("└─", "   ") } else { ("├─", "│  ") };
    for (index, agent) in status.agents.iter().enumerate() {
        let (fork, stem) = branch(index, status.agents.len());
        let name = styled(BOLD, &agent.qualified_name);
        let state = styled(state_style(agent.status), agent.status);
        let restarts = restarts(agent.restarts, agent.last_crash.as_deref());
        output::line(format_args!("{fork} AgentActor {name}  {state}, {restarts}"))?;
        let mut children = Vec::new();
        for job in &agent.running {
            children.push(format!("RuntimeActor {} ({})", job.job_id, agent.runtime));
            if let Some(id) = &job.container_id {
                children.push(format!("ContainerActor {id:.12} (for {})", job.job_id));
            }
        }
        if agent.standby {
            children.push("RuntimeActor (standby)".into());
        }
        children.extend(agent.idle_containers.iter().map(|id| format!("ContainerActor {id:.12} (idle)")));
        for (index, child) in children.iter().enumerate() {
            output::line(format_args!("{stem}{} {child}", branch(index, children.len()).0))?;
        }
    }
    Ok(())
}

fn restarts(restarts: u32, last_crash: Option<&str>) -> String {
    let crash =
        last_crash.map(|crash| styled(WARNING, format_args!(", last crash: {}", excerpt(crash, 200))));
    count(restarts as usize, "restart") + &crash.unwrap_or_default()
}

fn spent_today(agent: &AgentStatus) -> String {
    output::spent(agent.payment.spent_today_usd, agent.payment.daily_budget_usd)
}

/// What a person should know about an agent, as styled lines.
fn notes(agent: &AgentStatus, width: usize) -> Vec<String> {
    let about = if agent.status == AgentState::Quarantined { "" } else { "its last job failed: " };
    let mut notes: Vec<_> = agent
        .error_message
        .iter()
        .map(|error| styled(ERROR, format_args!("{about}{}", excerpt(error, width))))
        .collect();
    notes.extend(output::agent_warnings(agent).into_iter().map(|warning| styled(WARNING, warning)));
    for job in agent.waiting.iter().take(WAITING_SHOWN) {
        notes.push(output::plain(&format!(
            "{} waits: {}",
            job.job_id,
            job.reason.as_deref().unwrap_or_default()
        )));
    }
    if let Some(source) = &agent.work_source
        && let Some(why) = source.poll.waits_for.as_ref().filter(|_| source.poll.waiting > 0)
    {
        notes
            .push(output::plain(&format!("{} waiting: {why}", count(source.poll.waiting, "labelled issue"))));
    }
    let hidden = agent.waiting.len().saturating_sub(WAITING_SHOWN);
    if hidden > 0 {
        notes.push(format!("{hidden} more wait"));
    }
    notes
}

fn load(agent: &AgentStatus) -> String {
    let queued =
        if agent.waiting.is_empty() { String::new() } else { format!(" +{} queued", agent.waiting.len()) };
    format!("{}/{}{queued}", agent.running_count, agent.max_concurrent)
}

fn state_style(state: AgentState) -> Style {
    match state {
        AgentState::Idle => Style::new(),
        AgentState::Running => ACTIVE,
        _ => ERROR,
    }
}
