//! `drover shell`

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use drover_actors::Shell;

use crate::location::Location;
use crate::{output, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The agent's qualified name
    agent: String,

    /// What to run instead of bash
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(Args { agent, command }: Args, location: &Location) -> Result<ExitCode> {
    let (fleet, agent) = location.agent(&agent)?;
    let workspace = match &agent.checkout {
        Some(checkout) => format!("a clone of {}", checkout.repo),
        None => agent.working_directory.display().to_string(),
    };
    ensure!(agent.sandbox().is_some(), "{} has no sandbox: it runs on the host, in {workspace}", agent.name);
    let command = if command.is_empty() { vec!["bash".into()] } else { command };
    let site = (fleet, agent, location.state()?.create()?);
    let opened =
        Shell::open(site, command, terminal::name().as_deref(), &|progress| output::note(progress)).await;
    terminal::attach(opened.map_err(|why| anyhow!(why))?).await
}
