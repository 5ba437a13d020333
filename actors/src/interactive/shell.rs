//! `drover shell`: any program, in a container like those of an agent's jobs.

use std::sync::Arc;

use drover_config::{Agent, Fleet};

use super::clone::check_out;
use crate::launcher::docker::Shell;
use crate::launcher::{Argument, Command, LaunchContext, Launcher, Program};
use crate::store::StateDir;

impl Shell {
    /// Starts `command`, with no credential. `terminal` is the value for TERM, if it is to have one.
    pub async fn open(
        (fleet, agent, state): (Arc<Fleet>, Arc<Agent>, StateDir),
        command: Vec<String>,
        terminal: Option<&str>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Self, String> {
        let mut words = command.into_iter();
        let program = Program::Other(words.next().unwrap_or_else(|| "true".into()));
        let command = Command { program, args: words.map(Argument::Text).collect(), variables: Vec::new() };
        let context = Arc::new(LaunchContext::interactive(fleet, agent, state));
        let build =
            async |launcher: &dyn Launcher| check_out(&context, launcher, progress).await.map(|()| command);
        let started = Self::start(context.clone(), build, terminal, progress).await;
        started.map_err(|failure| context.fleet.secrets.redact(&failure.message).into_owned())
    }
}
