//! `drover sessions`

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use drover_actors::{Attended, History, RefusalCode, SessionSummary, resume_session};

use crate::location::Location;
use crate::output::{self, Cell, DIM, Table, payloads, styled};
use crate::signals::Signals;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// Only this agent's
    #[arg(short, long, global = true)]
    agent: Option<String>,

    /// Earlier sessions too, and not only each agent's latest
    #[arg(long)]
    all: bool,

    /// Show the workspaces too
    #[arg(short, long)]
    verbose: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Open a session in this terminal, inside the sandbox for a Docker agent
    Resume {
        /// A session's id or the start of it, an agent's name, or a job's id [default: the latest]
        id: Option<String>,
    },
}

pub async fn run(args: Args, location: &Location, json: bool) -> Result<ExitCode> {
    let sessions = History::open(&location.state()?)?
        .sessions(args.agent.as_deref(), args.all || args.command.is_some())?;
    if let Some(agent) = &args.agent {
        location.check_agent(agent, !sessions.is_empty())?;
    }
    if let Some(Command::Resume { id }) = args.command {
        return resume(find(&sessions, id.as_deref(), location)?, location).await;
    }
    if json { output::json(&payloads::sessions(&sessions)) } else { print(&sessions, args.verbose) }
        .map(|()| ExitCode::SUCCESS)
}

fn print(sessions: &[SessionSummary], verbose: bool) -> Result<()> {
    if sessions.is_empty() {
        return output::line("No sessions. `drover trigger AGENT` starts one.");
    }
    let mut table = Table::with_header(&[
        "SESSION",
        "AGENT",
        "LAST USED",
        "JOBS",
        "RUNTIME",
        "SANDBOX",
        if verbose { "WORKSPACE" } else { "" },
    ]);
    for session in sessions {
        table.row([
            Cell::new(session.session_id),
            Cell::new(&session.agent_name),
            Cell::new(if session.busy { "now".into() } else { output::date_time(session.last_used_at) }),
            Cell::new(session.job_count),
            Cell::new(session.runtime),
            Cell::new(session.sandbox),
            Cell::new(if verbose { session.workspace.display().to_string() } else { String::new() }),
        ]);
    }
    table.print()?;
    output::line(styled(DIM, "`drover sessions resume ID` opens one in this terminal."))
}

fn find<'a>(
    sessions: &'a [SessionSummary],
    name: Option<&str>,
    location: &Location,
) -> Result<&'a SessionSummary> {
    let missing = |what: String| {
        RefusalCode::SessionNotFound.because(format!("{what}; `drover sessions --all` lists them"))
    };
    if let Some(latest) = sessions.iter().find(|session| name.is_none_or(|name| *session.agent_name == *name))
    {
        return Ok(latest);
    }
    let name = name.ok_or_else(|| missing("there is no session yet".into()))?;
    let of_job = location.job(name).ok().and_then(|job| job.session_id);
    let is_meant = |session: &&SessionSummary| {
        session.session_id.to_string().starts_with(name) || Some(session.session_id) == of_job
    };
    match sessions.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [session] => Ok(session),
        [] => Err(missing(format!("`{name}` names no session")).into()),
        _ => Err(missing(format!("`{name}` matches several sessions")).into()),
    }
}

async fn resume(session: &SessionSummary, location: &Location) -> Result<ExitCode> {
    let id = session.session_id;
    ensure!(!session.busy, "a job is running in session {id}; wait for it, or cancel it");
    ensure!(
        terminal::is_interactive(),
        "this needs a terminal; from a script, use `drover trigger {} --resume {id}`",
        session.agent_name
    );
    let (fleet, agent) = location.agent(&session.agent_name)?;
    // Ctrl-C is for `claude`.
    let _ignored = Signals::listen()?;
    let site = (fleet, agent, location.state()?.create()?);
    match resume_session(site, session, terminal::name().as_deref(), &|progress| output::note(progress))
        .await
        .map_err(|why| anyhow!(why))?
    {
        Attended::Exited(status) => Ok(status
            .code()
            .and_then(|code| u8::try_from(code).ok())
            .map_or(ExitCode::FAILURE, ExitCode::from)),
        Attended::InContainer(shell) => terminal::attach(*shell).await,
    }
}
