//! `drover status`

mod agent;
mod fleet;
mod tree;
mod words;

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{Approval, FleetState, Pages, Refusal, RefusalCode, Status, View};

use crate::control::{Client, Request};
use crate::location::{Location, sandbox_is_switched_off};
use crate::output::{self, BOLD, ERROR, SUCCESS, WARNING, payloads, styled};
use crate::signals::Signals;

const AGENTS_ON_A_PAGE: usize = 20;
/// How much of each other list is shown.
const SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Show this agent in detail
    agent: Option<String>,

    /// Show this page of the agents
    #[arg(long, default_value = "1", conflicts_with_all = ["agent", "all", "tree"])]
    page: NonZeroU32,

    /// Show every agent, failure, warning and pull request
    #[arg(long)]
    all: bool,

    /// Show the actors, and their restarts
    #[arg(long)]
    tree: bool,

    /// Keep showing it, every second
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<()> {
    if !args.watch {
        return show(&args, fetch(location, args.view(json)).await?, json);
    }
    Signals::exit_on_signal(0)?;
    loop {
        let status = fetch(location, args.view(json)).await?;
        if !json && io::stdout().is_terminal() {
            write!(io::stdout(), "\x1b[H\x1b[2J")?;
        }
        show(&args, status, json)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Args {
    fn view(&self, json: bool) -> View {
        if let Some(name) = &self.agent {
            return View::Agent(name.clone());
        }
        if json || self.tree {
            return View::Whole;
        }
        let mut pages = Pages::default();
        let (agents, others) = if self.all { (usize::MAX, usize::MAX) } else { (AGENTS_ON_A_PAGE, SHOWN) };
        pages.agents = self.skipped()..self.skipped() + agents;
        (pages.failures, pages.warnings, pages.pull_requests) = (0..others, 0..others, 0..others);
        View::Pages(pages)
    }

    fn page(&self) -> usize {
        self.page.get() as usize
    }

    fn skipped(&self) -> usize {
        (self.page() - 1) * AGENTS_ON_A_PAGE
    }
}

fn show(args: &Args, status: Status, json: bool) -> Result<()> {
    let one = args.agent.as_ref().and(status.agents.first());
    if json {
        return one
            .map_or_else(|| output::json(&status), |agent| output::json(&payloads::agent(&status, agent)));
    }
    print_header(&status)?;
    match one {
        _ if args.tree => tree::print(&status),
        Some(one) => agent::print(one),
        None => fleet::print(&status, args.page(), args.skipped()),
    }
}

async fn fetch(location: &Location, view: View) -> Result<Status> {
    let is_unknown_agent = |error: &anyhow::Error| {
        error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == RefusalCode::AgentNotFound)
    };
    if let Some(mut client) = Client::connect_to_fleet(location).await? {
        let answer = client.request(Request::Status(view.clone())).await;
        // An owner that fails otherwise is on its way out, and the store can speak for it.
        if answer.as_ref().err().is_none_or(is_unknown_agent) {
            return answer;
        }
    }
    let fleet = location.load()?.fleet;
    Ok(Status::view_of_stopped_fleet(fleet, sandbox_is_switched_off(), &location.state()?, &view)?)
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
    for Approval { agent, tool, id, .. } in status.approvals.iter().take(SHOWN) {
        output::line(styled(
            WARNING,
            format_args!("{agent} waits for approval of {tool} ({id}); `drover approvals` shows the call"),
        ))?;
    }
    if let more @ 1.. = status.approvals.len().saturating_sub(SHOWN) {
        output::line(styled(WARNING, format_args!("and {more} more calls wait for approval")))?;
    }
    output::line("")
}
