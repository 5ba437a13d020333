//! The supervisor's side of a tether.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use drover_config::Fleet;
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use rustix::process::{self as unix, Pid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};
use tokio::sync::broadcast;

use super::child::{Exit, Leftovers, Process, Signal, Tail};
use super::{sweep, tether};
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

/// How long a tether gets to exit. It is longer than the tether needs to get from SIGTERM to SIGKILL.
const TETHER_GRACE: Duration = Duration::from_secs(4);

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

    /// Starts the command. Its processes end when the sender of `signals` is dropped, and `held` is dropped once
    /// they have.
    pub fn spawn(
        mut self,
        id: &str,
        signals: broadcast::Receiver<Signal>,
        held: impl Send + 'static,
    ) -> io::Result<Process> {
        let mark = sweep::mark(id);
        let mut child = self.0.env(sweep::MARK, &mark).spawn()?;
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

pub(crate) fn inherit(command: &mut std::process::Command, fleet: &Fleet, directory: &Path) {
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
        sweep::end_marked(mark, Duration::ZERO).await;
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
            sweep::end_marked(mark, sweep::GRACE).await;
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
