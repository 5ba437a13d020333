//! Runs a job's process on the host, under a tether.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_config::{Credential, SecretKind};
use tokio::sync::broadcast;

use super::api::{BASE_URL, DEFAULT_API};
use super::command::Command;
use super::interface::Launcher;
use super::locate::find_claude;
use super::scratch::Scratch;
use super::transcripts::Transcripts;
use crate::job::{ExitReason, Failure, Place};
use crate::process::{Process, Signal, Tethered, inherit};
use crate::runtime::Order;

pub(crate) struct HostLauncher {
    /// Before the order, so that it is removed before the job can end.
    scratch: Scratch,
    order: Arc<Order>,
    claude: PathBuf,
    workspace: PathBuf,
    workspace_inode: Option<u64>,
    signals: broadcast::Sender<Signal>,
}

impl HostLauncher {
    pub fn new(order: Arc<Order>) -> Result<Self, Failure> {
        Ok(Self {
            claude: find_claude(&order.fleet.environment).map_err(|why| ExitReason::Error.because(why))?,
            workspace: order.workspace.real_path()?,
            workspace_inode: order.workspace.path().metadata().ok().map(|folder| folder.ino()),
            scratch: Scratch::create(&order)?,
            signals: broadcast::Sender::new(8),
            order,
        })
    }

    /// `claude` for a person, on this process's own terminal.
    pub fn attended(&self, command: Command) -> std::process::Command {
        let mut process = std::process::Command::new(&self.claude);
        inherit(&mut process, &self.order.fleet, &self.workspace);
        add_command(&mut process, command);
        process
    }
}

#[async_trait]
impl Launcher for HostLauncher {
    fn place(&self) -> Place {
        Place::Host
    }

    fn runs_as_root(&self) -> bool {
        rustix::process::geteuid().is_root()
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.order.fleet.environment.get(name)
    }

    fn api(&self) -> String {
        self.variable(BASE_URL).unwrap_or(DEFAULT_API).to_owned()
    }

    fn relayed_api(&self) -> Option<&str> {
        None
    }

    fn placeholder(&self) -> Option<&str> {
        None
    }

    fn has_host_list(&self) -> bool {
        false
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        Ok(path.to_string_lossy().into_owned())
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn transcripts(&self) -> Transcripts {
        let home = || std::env::home_dir().unwrap_or_default().join(".claude");
        let config = self.order.fleet.environment.claude_folder().unwrap_or_else(home);
        Transcripts::InSubfolders(self.workspace.join(config).join("projects"))
    }

    async fn spawn(&self, command: Command<'_>) -> Result<Process, Failure> {
        let mut tethered = Tethered::new(&self.order.fleet, &self.claude, &self.workspace);
        add_command(tethered.0.as_std_mut(), command);
        let guard = &self.order.guard;
        tethered.spawn(guard.id().as_str(), self.signals.subscribe(), guard.clone()).map_err(|error| {
            ExitReason::Error.because(format!("cannot start {}: {error}", self.claude.display()))
        })
    }

    async fn is_current(&self) -> bool {
        self.order.workspace.path().metadata().ok().map(|folder| folder.ino()) == self.workspace_inode
    }

    async fn signal(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    async fn release(&self, _: ExitReason) -> Option<Failure> {
        None
    }
}

fn add_command(process: &mut std::process::Command, command: Command) {
    process.args(command.args).envs(command.variables.iter().copied()).envs(match command.credential {
        Credential::Secret(kind, value) => Some((kind.variable(), value.as_str())),
        Credential::Provider(provider) => Some((provider.switch, "1")),
        Credential::Login(login) if login.kind() == SecretKind::ApiKey => {
            Some((SecretKind::ApiKey.variable(), login.access_token.as_str()))
        }
        // `claude` reads its login file itself, and so can refresh it.
        Credential::Login(_) | Credential::NoneFound => None,
    });
}
