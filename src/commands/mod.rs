//! The commands, one to a file.

mod agent;
mod approvals;
mod attached;
mod backup;
mod cancel;
mod config;
mod containers;
mod costs;
mod demo;
mod diff;
mod doctor;
mod fleet_files;
mod image;
mod init;
mod input;
mod job;
mod jobs;
mod logs;
mod nodes;
mod pause;
mod prune;
mod reload;
mod rerun;
mod restore;
mod send;
mod service;
mod sessions;
mod shell;
mod start;
mod status;
mod stop;
mod trigger;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::control;
use crate::location::Location;
use crate::output;

/// Supervises a fleet of Claude Code agents.
#[derive(clap::Parser)]
#[command(name = "drover", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten, next_help_heading = "Common options")]
    location: Location,

    /// Put only JSON on stdout
    #[arg(long, global = true, help_heading = "Common options")]
    pub json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a new fleet, or add an agent to one
    Init(init::Args),
    /// Check the set-up, and prove each agent's sandbox at no cost
    Doctor,
    /// Run the fleet in the foreground
    Start(start::Args),
    /// Stop the supervisor; running jobs get 30 seconds to finish, or with --wait all that they need
    Stop(stop::Args),
    /// Run the fleet under systemd or launchd
    #[command(subcommand)]
    Service(service::Command),
    /// Have the supervisor read its config again
    Reload,
    /// Run a job, with its retries and stages, and show it as it goes
    Trigger(trigger::Args),
    /// Run a job's request again, and then the stages after it
    Rerun(rerun::Args),
    /// Send a message to a running sdk job
    Send(send::Args),
    /// Cancel a queued or running job, or a whole run
    Cancel(cancel::Args),
    /// List the tool calls that wait for a person
    Approvals,
    /// Let a waiting tool call run
    Approve(approvals::Approve),
    /// Refuse a waiting tool call
    Deny(approvals::Deny),
    /// Hold schedules back, across restarts too
    Pause(pause::Args),
    /// Let paused schedules run again
    Resume(pause::Args),
    /// Show what the fleet, or one agent, is doing
    Status(status::Args),
    /// List recent jobs
    Jobs(crate::search::JobSearch),
    /// Show one job, and the run that it is in
    Job(job::Args),
    /// Print what a job has changed in its checkout, as a patch
    Diff(diff::Args),
    /// Print what jobs have said and done
    Logs(logs::Args),
    /// Show what jobs have cost, by agent, model and day
    Costs(costs::Args),
    /// List sessions, or open one in this terminal
    Sessions(sessions::Args),
    /// Remove old jobs, with their logs and diffs
    Prune(prune::Args),
    /// Copy the history, logs, sessions and diffs to one file, also while jobs run
    Backup(backup::Args),
    /// Put a backup in the state directory
    Restore(restore::Args),
    /// List, show, add or remove agents
    #[command(subcommand)]
    Agent(agent::Command),
    /// List the fleet's containers
    Containers,
    /// List the cluster's nodes, with their room and jobs
    Nodes,
    /// Open a shell in a container like those of an agent's jobs
    Shell(shell::Args),
    /// Manage the default image
    #[command(subcommand)]
    Image(image::Command),
    /// Check or print the config
    #[command(subcommand)]
    Config(config::Command),
    /// Watch a small fleet run against a scripted model; needs no account
    Demo(demo::Args),
    /// Print a script that completes drover's commands in this shell
    Completions { shell: clap_complete::Shell },
    /// Write drover's man pages into a folder
    ManPages { folder: PathBuf },
}

impl Cli {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { command, location, json } = self;
        let location = &location;
        if command.uses_history() {
            control::import_herdctl(location).await?;
        }
        match command {
            Command::Doctor => return doctor::run(location, json).await,
            Command::Sessions(args) => return sessions::run(args, location, json).await,
            Command::Init(args) => init::run(args, location, json),
            Command::Approvals => approvals::list(location, json).await,
            Command::Approve(args) => approvals::approve(args, location, json).await,
            Command::Deny(args) => approvals::deny(args, location, json).await,
            Command::Prune(args) => prune::run(args, location, json).await,
            Command::Backup(args) => return backup::run(args, location, json),
            Command::Restore(args) => restore::run(args, location, json).await,
            Command::Agent(command) => return agent::run(command, location, json).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "drover", &mut script);
                output::line(String::from_utf8_lossy(&script))
            }
            Command::ManPages { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Self::command(), &folder))
                .with_context(|| format!("cannot write to {}", folder.display())),
            Command::Trigger(args) => return trigger::run(args, location, json).await,
            Command::Rerun(args) => return rerun::run(args, location, json).await,
            Command::Send(args) => send::run(args, location, json).await,
            Command::Job(args) => return job::run(args, location, json).await,
            Command::Demo(args) => return demo::run(args, json).await,
            Command::Shell(args) => return shell::run(args, location).await,
            Command::Nodes => nodes::run(location, json).await,
            Command::Containers => containers::run(location, json).await,
            Command::Image(command) => image::run(command, location, json).await,
            Command::Start(args) => start::run(args, location).await,
            Command::Stop(args) => stop::run(args, location, json).await,
            Command::Service(command) => service::run(command, location, json),
            Command::Reload => reload::run(location, json).await,
            Command::Cancel(args) => cancel::run(args, location, json).await,
            Command::Pause(args) => pause::run(args, true, location, json).await,
            Command::Resume(args) => pause::run(args, false, location, json).await,
            Command::Status(args) => status::run(args, location, json).await,
            Command::Costs(args) => costs::run(args, location, json),
            Command::Jobs(args) => jobs::run(args, location, json),
            Command::Diff(args) => diff::run(args, location, json),
            Command::Logs(args) => logs::run(args, location, json).await,
            Command::Config(command) => config::run(command, location, json),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

impl Command {
    fn uses_history(&self) -> bool {
        use Command::*;
        !matches!(
            self,
            Init(_)
                | Doctor
                | Stop(_)
                | Service(_)
                | Restore(_)
                | Agent(_)
                | Image(_)
                | Config(_)
                | Demo(_)
                | Completions { .. }
                | ManPages { .. }
        )
    }
}
