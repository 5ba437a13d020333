//! A person's program in a container like those that an agent's jobs get.

use std::pin::Pin;
use std::sync::Arc;

use bollard::exec::ResizeExecOptions;
use bollard::models::ExecConfig;
use drover_config::{Agent, Credential, Fleet};
use futures_util::{Stream, StreamExt};
use tokio::io::AsyncWrite;

use super::container::Container;
use super::engine::Engine;
use super::exec;
use super::image::ProgressSink;
use super::labels::SHELL_LABEL;
use super::lease::{Lease, as_agent};
use super::owner::ContainerOwner;
use super::plan::ContainerPlan;
use crate::actor::{Reporter, Task};
use crate::job::Failure;
use crate::launcher::command::Command;
use crate::runtime::Order;
use crate::runtime::claude::{Conversation, invocation};
use crate::store::StateDir;
use crate::workspace::Workspace;

/// In a new home, `claude` would first ask for a theme, for trust in the folder and about the key.
const SKIP_FIRST_RUN: &str = r#"[ -e ~/.claude.json ] || echo '{"hasCompletedOnboarding": true,
    "projects": {"/workspace": {"hasTrustDialogAccepted": true}},
    "customApiKeyResponses": {"approved": ["'"${ANTHROPIC_API_KEY: -20}"'"]}}' > ~/.claude.json"#;

/// It has the agent's `docker.env` and `docker.egress`, but no published ports.
pub struct Shell {
    pub input: Option<Pin<Box<dyn AsyncWrite + Send>>>,
    pub output: Pin<Box<dyn Stream<Item = Vec<u8>> + Send>>,
    _gateway: Box<dyn Send>,
    container: Container,
    exec: String,
}

impl Shell {
    /// Starts `command`, with no credential. `terminal` is the value for TERM, if it is to have one.
    pub async fn open(
        (fleet, agent, state): (Arc<Fleet>, Arc<Agent>, StateDir),
        command: Vec<String>,
        terminal: Option<&str>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Self, String> {
        let open = async {
            let container =
                start(ContainerOwner { workspace: Workspace::of(&agent), fleet, agent, state }, progress)
                    .await?;
            let pass = container.relay.as_ref().map(|relay| relay.issue_pass(None, Reporter::new(drop)));
            let gateway = pass.transpose()?.map(|(pass, pass_guard)| (Task::spawn(pass.serve()), pass_guard));
            let config = as_agent(&container.plan, container.relay.as_ref(), r#"exec "$@""#, command, []);
            Self::attach(container, config, terminal, Box::new(gateway)).await
        };
        open.await.map_err(|failure: Failure| failure.message)
    }

    /// Starts `claude`, as it would be for the order's job.
    pub(crate) async fn with_claude(
        order: Arc<Order>,
        credential: &Credential,
        terminal: Option<&str>,
        progress: ProgressSink<'_>,
    ) -> Result<Self, Failure> {
        let mut container = start(ContainerOwner::from(&*order), progress).await?;
        let lease = Lease::new(Reporter::new(drop), order.clone(), &mut container)?;
        let mut args = invocation::arguments(&order, &lease, credential)?;
        args.extend(Conversation::new(order.session).arguments());
        let config = lease.exec(Command { args, variables: &[], credential }, SKIP_FIRST_RUN)?;
        Self::attach(container, config, terminal, Box::new(lease)).await
    }

    async fn attach(
        container: Container,
        mut config: ExecConfig,
        terminal: Option<&str>,
        _gateway: Box<dyn Send>,
    ) -> Result<Self, Failure> {
        config.tty = Some(terminal.is_some());
        config.env.get_or_insert_default().extend(terminal.map(|name| format!("TERM={name}")));
        let (exec, input, frames) = exec::attach(&container.plan.api, &container.id, config).await?;
        let output =
            frames.filter_map(async |frame| frame.ok().map(|frame| frame.into_bytes().to_vec())).boxed();
        Ok(Self { input: Some(input), output, _gateway, container, exec })
    }

    pub async fn resize(&mut self, width: u16, height: u16) {
        let _ = self.container.plan.api.resize_exec(&self.exec, ResizeExecOptions { width, height }).await;
    }

    /// Removes the container, and returns the command's exit code if it had exited.
    pub async fn close(self) -> Option<i64> {
        let code = exec::exit_code(&self.container.plan.api, &self.exec).await;
        self.container.dispose(false).await;
        code
    }
}

async fn start(owner: ContainerOwner, progress: ProgressSink<'_>) -> Result<Container, Failure> {
    let engine = Engine::connect(&owner.fleet.environment).await?;
    let mut plan = ContainerPlan::new(owner, engine, progress).await?;
    plan.request.labels.get_or_insert_default().insert(SHELL_LABEL.into(), String::new());
    let host = plan.request.host_config.get_or_insert_default();
    (host.auto_remove, host.port_bindings) = (Some(true), None);
    Container::start(plan, None).await
}
