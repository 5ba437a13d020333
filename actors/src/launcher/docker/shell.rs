//! A person's program in a container like those that an agent's jobs get.

use std::pin::Pin;
use std::sync::Arc;

use bollard::exec::ResizeExecOptions;
use futures_util::{Stream, StreamExt};
use tokio::io::AsyncWrite;

use super::container::Container;
use super::engine::Engine;
use super::exec;
use super::image::ProgressSink;
use super::labels::SHELL_LABEL;
use super::lease::Lease;
use super::owner::ContainerOwner;
use super::plan::ContainerPlan;
use crate::actor::Reporter;
use crate::job::Failure;
use crate::launcher::command::Command;
use crate::launcher::context::LaunchContext;
use crate::launcher::interface::Launcher;
use crate::policy::containers::Disposal;

/// A script that answers what `claude` would first ask in a new home: a theme, trust in the folder, and the key.
const SKIP_FIRST_RUN: &str = r#"[ -e ~/.claude.json ] || echo '{"hasCompletedOnboarding": true,
    "projects": {"/workspace": {"hasTrustDialogAccepted": true}},
    "customApiKeyResponses": {"approved": ["'"${ANTHROPIC_API_KEY: -20}"'"]}}' > ~/.claude.json"#;

/// A running program in a container of its own. It has the agent's `docker.env` and `docker.egress`, but no published ports.
pub struct Shell {
    pub input: Option<Pin<Box<dyn AsyncWrite + Send>>>,
    pub output: Pin<Box<dyn Stream<Item = Vec<u8>> + Send>>,
    /// Boxed, so that the types inside it have no bearing on the traits of this public one.
    _lease: Box<dyn Send>,
    container: Container,
    exec: String,
}

impl Shell {
    /// Starts a container, and in it the command that `build` makes for it.
    pub(crate) async fn start(
        context: Arc<LaunchContext>,
        build: impl FnOnce(&dyn Launcher) -> Result<Command, Failure>,
        terminal: Option<&str>,
        progress: ProgressSink<'_>,
    ) -> Result<Self, Failure> {
        let mut container = start_container(ContainerOwner::from(&*context), progress).await?;
        let lease = Lease::new(Reporter::new(drop), context, &mut container)?;
        let mut config = lease.exec(build(&lease)?, SKIP_FIRST_RUN)?;
        config.tty = Some(terminal.is_some());
        config.env.get_or_insert_default().extend(terminal.map(|name| format!("TERM={name}")));
        let (exec, input, frames) = exec::attach(&container.plan.api, &container.id, config).await?;
        let output =
            frames.filter_map(async |frame| frame.ok().map(|frame| frame.into_bytes().to_vec())).boxed();
        Ok(Self { input: Some(input), output, _lease: Box::new(lease), container, exec })
    }

    pub async fn resize(&mut self, width: u16, height: u16) {
        let _ = self.container.plan.api.resize_exec(&self.exec, ResizeExecOptions { width, height }).await;
    }

    /// Removes the container, and returns the command's exit code if it had exited.
    pub async fn close(self) -> Option<i64> {
        let code = exec::exit_code(&self.container.plan.api, &self.exec).await;
        self.container.dispose(Disposal::Remove).await;
        code
    }
}

async fn start_container(owner: ContainerOwner, progress: ProgressSink<'_>) -> Result<Container, Failure> {
    let engine = Engine::connect(&owner.fleet.environment).await?;
    let mut plan = ContainerPlan::new(owner, engine, progress).await?;
    plan.request.labels.get_or_insert_default().insert(SHELL_LABEL.into(), String::new());
    let host = plan.request.host_config.get_or_insert_default();
    (host.auto_remove, host.port_bindings) = (Some(true), None);
    Container::start(plan, None).await
}
