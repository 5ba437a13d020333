//! Runs a job's process on the host, under a tether.

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_config::{Credential, Fleet, SecretKind};
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use rustix::process::{self as unix, Pid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::sync::broadcast;

use super::scratch::Scratch;
use super::{Command, Exit, Launcher, Leftovers, Process, Signal, Tail, processes, tether};
use crate::job::{ExitReason, Failure, Place};
use crate::runtime::invocation::{BASE_URL, DEFAULT_API};
use crate::runtime::order::Order;
use crate::runtime::transcript::Transcripts;
use crate::support::awake;

/// What Claude Code sets for its own children. They would tie a job to the session that started drover.
/// The first is systemd's, and would let a job speak for the service.
const SESSION_VARIABLES: [&str; 11] = [
    "NOTIFY_SOCKET",
    "CLAUDECODE",
    "CLAUDE_PID",
    "CLAUDE_EFFORT",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CLAUDE_CODE_SIMPLE",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
];

/// Longer than the tether itself needs to get from SIGTERM to SIGKILL.
const TETHER_GRACE: Duration = Duration::from_secs(4);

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
            claude: super::find_claude(&order.fleet.environment)
                .map_err(|why| ExitReason::Error.because(why))?,
            workspace: super::working_directory(&order.agent)?,
            workspace_inode: order.agent.working_directory.metadata().ok().map(|folder| folder.ino()),
            scratch: Scratch::create(&order)?,
            signals: broadcast::Sender::new(8),
            order,
        })
    }

    /// `claude` for a person, on this process's own terminal.
    pub fn attended(&self, command: Command) -> std::process::Command {
        let mut process = std::process::Command::new(&self.claude);
        inherit(&mut process, &self.order.fleet, &self.workspace);
        equip(&mut process, command);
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
        equip(tethered.0.as_std_mut(), command);
        let ticket = &self.order.ticket;
        tethered.spawn(ticket.id().as_str(), self.signals.subscribe(), ticket.clone()).map_err(|error| {
            ExitReason::Error.because(format!("cannot start {}: {error}", self.claude.display()))
        })
    }

    async fn is_current(&self) -> bool {
        self.order.agent.working_directory.metadata().ok().map(|folder| folder.ino()) == self.workspace_inode
    }

    async fn signal(&self, signal: Signal) {
        let _ = self.signals.send(signal);
    }

    async fn release(&self, _: ExitReason) -> Option<Failure> {
        None
    }
}

/// A host command that leaves nothing behind. It inherits the fleet's environment, less its secrets.
pub(crate) struct Tethered(pub tokio::process::Command);

impl Tethered {
    pub fn new(fleet: &Fleet, program: &Path, directory: &Path) -> Self {
        // On Linux this name holds even after an upgrade has replaced the file.
        let myself = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe().unwrap_or_default()
        };
        let mut command = tokio::process::Command::new(myself);
        command.arg0("drover").arg(tether::ARGUMENT).arg(program);
        inherit(command.as_std_mut(), fleet, directory);
        // Out of the terminal's group, Ctrl-C reaches only the supervisor, which decides what it means.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command)
    }

    /// The processes end when the sender of `signals` is dropped, and `held` is dropped once they have.
    pub fn spawn(
        mut self,
        id: &str,
        signals: broadcast::Receiver<Signal>,
        held: impl Send + 'static,
    ) -> io::Result<Process> {
        let mark = processes::mark(id);
        let mut child = self.0.env(processes::MARK, &mark).spawn()?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        // Detached, because it has to see the processes out even if the job's actor dies.
        let reaper = tokio::spawn(async move {
            let exit = reap(child, stderr, &mark, signals).await;
            drop(held);
            exit
        });
        Ok(Process {
            stdin: Box::pin(stdin),
            stdout: Box::pin(stdout),
            exit: reaper.map(Result::unwrap_or_default).boxed(),
        })
    }
}

fn equip(process: &mut std::process::Command, command: Command) {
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

fn inherit(command: &mut std::process::Command, fleet: &Fleet, directory: &Path) {
    let is_withheld =
        |name: &OsStr| fleet.is_private(name) || SESSION_VARIABLES.iter().any(|variable| name == *variable);
    let variables = fleet.environment.iter().filter(|(name, _)| !is_withheld(name));
    command.env_clear().envs(variables).env("PWD", directory).current_dir(directory);
}

async fn reap(
    mut tether: Child,
    mut stderr: ChildStderr,
    mark: &str,
    mut signals: broadcast::Receiver<Signal>,
) -> Exit {
    let pid = tether.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    // The job may have stopped its tether.
    let send = |signal| pid.map(|pid| (kill_process(pid, signal), kill_process(pid, unix::Signal::CONT)));
    let relay = async {
        let last = loop {
            match signals.recv().await {
                Ok(Signal::Interrupt) => _ = send(unix::Signal::INT),
                Ok(Signal::Terminate) => _ = send(unix::Signal::TERM),
                Ok(Signal::Kill) => break tether::KILL_ALL,
                Err(_) => break unix::Signal::TERM,
            }
        };
        send(last);
        awake::sleep(TETHER_GRACE).await;
        processes::end_marked(mark, Duration::ZERO).await;
        std::future::pending().await
    };
    let wait = async {
        let status = tokio::select! {
            status = tether.wait() => status.ok(),
            never = relay => never,
        };
        // These can end a tether only before it has started anything.
        let handled = [unix::Signal::INT, unix::Signal::TERM, tether::KILL_ALL].map(unix::Signal::as_raw);
        let has_cleared_up =
            status.is_some_and(|status| status.signal().is_none_or(|signal| handled.contains(&signal)));
        if !has_cleared_up {
            processes::end_marked(mark, processes::GRACE).await;
        }
        (status.and_then(|status| status.code()).map(i64::from), has_cleared_up)
    };
    let mut tail = Tail::default();
    let drain = async {
        let mut chunk = [0; 8192];
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            tail.push(&chunk[..length]);
        }
    };
    let (code, has_cleared_up) = match select(pin!(wait), pin!(drain)).await {
        Either::Left((ended, drain)) => awake::timeout(Duration::from_secs(1), drain).map(|_| ended).await,
        Either::Right(((), wait)) => wait.await,
    };
    let named = tail.split_off(tether::LEFTOVERS).map(Leftovers::Ended);
    Exit { code, stderr: tail, leftovers: if has_cleared_up { named } else { Some(Leftovers::Unknown) } }
}
