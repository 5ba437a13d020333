//! One run of `claude`, and the trait that both runtimes implement.

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::invocation;
use super::pump::Pump;
use crate::job::Failure;
use crate::launcher::{Command, Launcher};
use crate::process::{Exit, JOB_ID, Leftovers, Process};

#[async_trait]
pub(crate) trait Runtime: Send + Sync {
    /// Starts `claude`, gives it the prompt, and feeds the pump until the process has exited.
    async fn run(&self, run: &mut Run<'_>) -> Result<Exit, Failure>;
}

pub(crate) struct Run<'a> {
    pub launcher: &'a dyn Launcher,
    pub pump: Pump,
    /// Asks `claude` to stop in good order, which lets it report what it has spent.
    pub interrupt: CancellationToken,
}

impl Run<'_> {
    pub async fn until_exit(
        &mut self,
        runtime: &dyn Runtime,
        abandon: &CancellationToken,
    ) -> Result<Exit, Failure> {
        let lost = Exit { leftovers: Some(Leftovers::Unknown), ..Exit::default() };
        abandon.run_until_cancelled(runtime.run(self)).await.unwrap_or(Ok(lost))
    }

    pub async fn spawn(&self, flags: &[&str], variable: Option<(&str, &str)>) -> Result<Process, Failure> {
        let mut args: Vec<_> = flags.iter().map(ToString::to_string).collect();
        args.extend(invocation::unattended(&self.pump.order));
        args.extend(invocation::arguments(&self.pump.order, self.launcher, &self.pump.credential)?);
        args.extend(self.pump.conversation.arguments());
        let job = (JOB_ID, self.pump.order.guard.id().as_str());
        let variables: Vec<_> = invocation::VARIABLES.into_iter().chain([job]).chain(variable).collect();
        self.launcher.spawn(Command { args, variables: &variables, credential: &self.pump.credential }).await
    }
}
