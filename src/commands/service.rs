//! `drover service`

use anyhow::{Context, Result, bail};
use drover_actors::RefusalCode;
use serde_json::json;

use crate::control::Lock;
use crate::location::Location;
use crate::output::{self, SUCCESS, Table, plain, styled};
use crate::service::{Options, Preview, Service};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a systemd unit or a launchd agent for this fleet, and start it
    Install {
        /// Only show the file
        #[arg(long)]
        print: bool,

        #[command(flatten)]
        options: Options,
    },
    /// Stop the fleet's service once its jobs have finished, and remove it
    Uninstall {
        /// Only show which file would be removed
        #[arg(long)]
        print: bool,
    },
}

pub fn run(command: Command, location: &Location, json: bool) -> Result<()> {
    match command {
        Command::Install { print: true, options } => print(Service::plan(location, options)?.1, json),
        Command::Install { options, .. } => install(options, location, json),
        Command::Uninstall { print } => uninstall(print, location, json),
    }
}

fn print(preview: Preview, json: bool) -> Result<()> {
    if json {
        return output::json(&preview);
    }
    preview.problems.iter().for_each(|problem| output::note(format_args!("warning: {problem}")));
    output::line(plain(preview.content.trim_end()))
}

fn install(options: Options, location: &Location, json: bool) -> Result<()> {
    let (service, Preview { path, content, problems }) = Service::plan(location, options)?;
    if !problems.is_empty() {
        bail!("the service was not installed: {}", problems.join("\nAlso, "));
    }
    let running = Lock::holder(&location.state()?);
    if let Some(pid) = running.filter(|_| !service.is_running()) {
        let why =
            format!("drover is running for this fleet already (pid {pid}); run `drover stop --wait` first");
        return Err(RefusalCode::AlreadyRunning.because(why).into());
    }
    service.install(&content)?;
    if json {
        return output::json(
            &json!({"success": true, "name": service.name(), "path": path, "started": running.is_none()}),
        );
    }
    output::line(format_args!("{} {}", styled(SUCCESS, "wrote"), plain(&path.to_string_lossy())))?;
    let state = if running.is_some() { "takes this up at its next restart" } else { "is running" };
    output::line(format_args!("{} {state}.", plain(service.name())))?;
    let mut table = Table::default();
    service.commands().into_iter().for_each(|(what, command)| table.field(what, Some(command)));
    table.print()
}

fn uninstall(only_shows: bool, location: &Location, json: bool) -> Result<()> {
    let service = Service::find(&location.state()?)?.context(
        "this user has installed no service for the fleet; if that was done with sudo, use sudo here too, and if the fleet has moved since, give its old state directory as --state",
    )?;
    if !only_shows {
        output::note(format_args!("Stopping {}, once any running jobs have finished.", service.name()));
        service.uninstall()?;
    }
    if json {
        return output::json(&json!({"success": true, "name": service.name(), "path": service.path}));
    }
    let verb = if only_shows { "Would remove" } else { "Removed" };
    output::line(plain(&format!("{verb} {}. The fleet's files and history stay.", service.path.display())))
}
