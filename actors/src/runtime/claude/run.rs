//! One run of `claude`, and the trait that both runtimes implement.

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::invocation;
use super::pump::Pump;
use crate::job::Failure;
use crate::launcher::{Argument, Launcher};
use crate::process::{Exit, JOB_ID, Leftovers, Process};
use crate::runtime::spec::Offer;

/// A way of talking to `claude`.
#[async_trait]
pub(crate) trait Runtime: Send + Sync {
    /// Starts `claude`, gives it the prompt, and feeds the pump until the process has exited.
    async fn run(&self, run: &mut Run<'_>) -> Result<Exit, Failure>;
}

/// One `claude` process, as a runtime sees it.
pub(crate) struct Run<'a> {
    pub launcher: &'a dyn Launcher,
    pub pump: Pump,
    /// Asks `claude` to stop gracefully, which lets it report what it has spent.
    pub interrupt: CancellationToken,
    pub briefing: Option<String>,
    /// What the job's earlier runs have taken of its limits.
    pub turns_used: u64,
    pub spent_usd: f64,
    /// Where a standby gets its job from.
    pub offers: Option<oneshot::Receiver<Offer>>,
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

    /// Starts `claude`, with the flags and variables of one runtime beside those that all have.
    pub async fn spawn(
        &self,
        flags: &[&str],
        variables: Vec<(&'static str, Argument)>,
    ) -> Result<Process, Failure> {
        let Pump { context, credential, conversation, .. } = &self.pump;
        let mut command = invocation::command(
            context,
            self.launcher,
            credential.clone(),
            *conversation,
            self.briefing.as_deref(),
        )?;
        let flags = flags.iter().map(ToString::to_string).chain(invocation::unattended(
            context,
            self.turns_used,
            self.spent_usd,
        ));
        command.args.splice(..0, flags.map(Argument::Text));
        command.variables.extend(invocation::VARIABLES.map(|(name, value)| (name, value.into())));
        command.variables.push((JOB_ID, context.job.id().as_str().into()));
        command.variables.extend(variables);
        self.launcher.spawn(command).await
    }
}
