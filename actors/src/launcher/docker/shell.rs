//! A person's program in a container like those that an agent's jobs get.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use drover_worker::{Chore, Output};
use futures_util::{Stream, StreamExt, stream};
use tokio::io::AsyncWrite;

use super::container::LocalContainer;
use super::engine::Engine;
use super::plan::ContainerPlan;
use super::proof;
use crate::actor::Reporter;
use crate::job::Failure;
use crate::launcher::command::Command;
use crate::launcher::container::ContainerOwner;
use crate::launcher::container::ProgressSink;
use crate::launcher::container::interface::Container;
use crate::launcher::container::labels::SHELL_LABEL;
use crate::launcher::container::lease::{Lease, cannot};
use crate::launcher::container::paths::SESSIONS;
use crate::launcher::context::LaunchContext;
use crate::launcher::interface::Launcher;
use crate::launcher::worker::in_time;
use crate::policy::containers::Disposal;

/// A script that answers what `claude` would first ask in a new home: a theme, trust in the folder, and the key.
const SKIP_FIRST_RUN: &str = r#"[ -e ~/.claude/.claude.json ] || echo '{"hasCompletedOnboarding": true,
    "projects": {"/workspace": {"hasTrustDialogAccepted": true}},
    "customApiKeyResponses": {"approved": ["'"${ANTHROPIC_API_KEY: -20}"'"]}}' > ~/.claude/.claude.json"#;

/// A running program in a container of its own. It has the agent's `docker.env` and `docker.egress`, but no published ports.
pub struct Shell {
    pub input: Option<Pin<Box<dyn AsyncWrite + Send>>>,
    pub output: Pin<Box<dyn Stream<Item = Vec<u8>> + Send>>,
    /// Boxed, so that the types inside it have no bearing on the traits of this public one.
    _lease: Box<dyn Send>,
    container: Box<LocalContainer>,
    code: Arc<OnceLock<u8>>,
}

impl Shell {
    /// Starts a container, and in it the command that `build` makes for it.
    pub(crate) async fn start(
        context: Arc<LaunchContext>,
        build: impl AsyncFnOnce(&dyn Launcher) -> Result<Command, Failure>,
        terminal: Option<&str>,
        progress: ProgressSink<'_>,
    ) -> Result<Self, Failure> {
        let mut container = Box::new(start_container(ContainerOwner::from(&*context), progress).await?);
        let lease = Lease::new(Reporter::new(drop), context, &mut *container);
        let mut spawn = lease.describe(build(&lease).await?, SKIP_FIRST_RUN)?;
        spawn.terminal = terminal.is_some();
        spawn.variables.extend(terminal.map(|name| ("TERM".into(), name.into())));
        let (input, process) =
            in_time(container.worker.spawn(spawn)).await.map_err(cannot("start a process"))?;
        let code = Arc::new(OnceLock::new());
        let output = stream::unfold((process, code.clone()), async |(mut process, code)| {
            match process.next().await.ok()? {
                Output::Stdout(bytes) | Output::Stderr(bytes) => Some((bytes.into(), (process, code))),
                Output::Exit(exit) => code.set(exit).ok().and(None),
            }
        });
        Ok(Self {
            input: Some(Box::pin(input)),
            output: output.fuse().boxed(),
            _lease: Box::new(lease),
            container,
            code,
        })
    }

    pub async fn resize(&mut self, width: u16, height: u16) {
        let _ = in_time(self.container.worker.resize(width, height)).await;
    }

    /// Removes the container, and returns the command's exit code if it had exited.
    pub async fn close(self) -> Option<i64> {
        if self.container.plan.user.is_foreign() {
            let _ = proof::run(&self.container.worker, Chore::Share, SESSIONS).await;
        }
        self.container.dispose(Disposal::Remove).await;
        self.code.get().map(|code| (*code).into())
    }
}

async fn start_container(
    owner: ContainerOwner,
    progress: ProgressSink<'_>,
) -> Result<LocalContainer, Failure> {
    let engine = Engine::connect(&owner.fleet.environment).await?;
    let mut plan = ContainerPlan::new(owner, engine, None, progress).await?;
    plan.request.body.labels.get_or_insert_default().insert(SHELL_LABEL.into(), String::new());
    let host = plan.request.body.host_config.get_or_insert_default();
    (host.auto_remove, host.port_bindings) = (Some(true), None);
    LocalContainer::start(plan, None).await
}
