//! Starts a program for a person, on the host or in a container.

use std::process::ExitStatus;
use std::sync::Arc;

use super::command::Command;
use super::container::ProgressSink;
use super::context::LaunchContext;
use super::docker::Shell;
use super::host::HostLauncher;
use super::interface::Launcher;
use crate::job::{ExitReason, Failure, Place};

/// A program that was started for a person.
pub enum Attended {
    /// `claude` has run on this process's own terminal.
    Exited(ExitStatus),
    InContainer(Box<Shell>),
}

/// Runs the command that `build` makes for the launcher of `place`.
pub(crate) async fn attend(
    place: Place,
    context: Arc<LaunchContext>,
    build: impl AsyncFnOnce(&dyn Launcher) -> Result<Command, Failure>,
    terminal: Option<&str>,
    progress: ProgressSink<'_>,
) -> Result<Attended, Failure> {
    match place {
        Place::Docker => {
            let shell = Shell::start(context, build, terminal, progress).await?;
            Ok(Attended::InContainer(Box::new(shell)))
        }
        Place::Host => {
            let launcher = HostLauncher::new(context).await?;
            let mut process = tokio::process::Command::from(launcher.attended(build(&launcher).await?)?);
            let status = process.status().await;
            status.map(Attended::Exited).map_err(|error| ExitReason::Error.because(error.to_string()))
        }
    }
}
