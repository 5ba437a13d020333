//! A launcher for unit tests. It starts nothing: the test plays each process, over pipes in memory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Lines, duplex};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::api::{ApiRoute, DEFAULT_API};
use super::backend::Backend;
use super::command::{Command, JobFile};
use super::context::{Budget, LaunchContext};
use super::guard::{JobEvent, JobGuard};
use super::host::HostBackend;
use super::interface::Launcher;
use super::reporter::JobReporter;
use super::transcripts::Transcripts;
use crate::actor::Reporter;
use crate::job::{ExitReason, Failure, JobId};
use crate::process::{Exit, Leftovers, Process, Signal};
use crate::store::Store;
use crate::testing::TestFleet;
use crate::usage::Meter;
use crate::workspace::Workspace;

const PIPE_BYTES: usize = 64 << 10;

pub(crate) struct FakeLauncher {
    /// Keeps the job from ending, as a real launcher does.
    _context: Arc<LaunchContext>,
    created: Instant,
    transcripts: PathBuf,
    calls: Arc<Mutex<Calls>>,
    processes: mpsc::UnboundedSender<FakeProcess>,
}

/// The test's side of a [`FakeLauncher`]. It does not keep the job from ending.
pub(crate) struct LauncherProbe {
    /// The folder in which the launcher looks for session files.
    pub transcripts: PathBuf,
    calls: Arc<Mutex<Calls>>,
    processes: mpsc::UnboundedReceiver<FakeProcess>,
}

#[derive(Default)]
struct Calls {
    /// Each with the whole seconds since the launcher was made.
    signals: Vec<(u64, Signal)>,
    releases: Vec<ExitReason>,
    /// What `release` returns.
    cause_of_death: Option<Failure>,
}

/// The test's side of a process. Signals do nothing to it, and it runs until it exits or is dropped.
pub(crate) struct FakeProcess {
    pub command: Command<String>,
    stdin: Lines<BufReader<DuplexStream>>,
    stdout: DuplexStream,
    exit: oneshot::Sender<Exit>,
}

/// The context of a new job of `agent`, with a log on disk, and the events that its guard reports.
pub(crate) async fn job_context(
    test: &TestFleet,
    agent: &str,
) -> (Arc<LaunchContext>, mpsc::UnboundedReceiver<JobEvent>) {
    let agent = test.agent(agent);
    let id = JobId::mint();
    let store = Store::open(&test.state, false).unwrap();
    let log = store.open_log(id.clone(), test.fleet.secrets.clone(), Vec::new()).await.unwrap();
    let (sender, events) = mpsc::unbounded_channel();
    let guard = JobGuard::new(id, Reporter::new(move |event| drop(sender.send(event))));
    let context = LaunchContext {
        fleet: test.fleet.clone(),
        state: test.state.clone(),
        workspace: Workspace::of(&agent),
        subject: None,
        issue: None,
        chat: None,
        first_attempt: None,
        budget: Budget { meter: Meter::new(Reporter::new(drop)), allowance: None },
        job: JobReporter::new(guard, agent.name.clone(), log),
        agent,
    };
    (Arc::new(context), events)
}

/// Waits for `work`, and fails the test if it takes an hour of the paused clock.
pub(crate) async fn eventually<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(3600), work).await.expect("it never happened")
}

impl FakeLauncher {
    pub fn create(context: Arc<LaunchContext>) -> (Arc<dyn Launcher>, LauncherProbe) {
        let transcripts = context.workspace.path().to_owned();
        let calls = Arc::<Mutex<Calls>>::default();
        let (sender, processes) = mpsc::unbounded_channel();
        let probe = LauncherProbe { transcripts: transcripts.clone(), calls: calls.clone(), processes };
        let launcher =
            Self { _context: context, created: Instant::now(), transcripts, calls, processes: sender };
        (Arc::new(launcher), probe)
    }
}

#[async_trait]
impl Launcher for FakeLauncher {
    fn backend(&self) -> &'static dyn Backend {
        &HostBackend
    }

    fn runs_as_root(&self) -> bool {
        false
    }

    fn variable(&self, _: &str) -> Option<&str> {
        None
    }

    fn api(&self) -> ApiRoute {
        ApiRoute::direct(DEFAULT_API)
    }

    fn workspace(&self) -> Option<&Path> {
        Some(&self.transcripts)
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        Ok(path.display().to_string())
    }

    async fn replace_file(&self, _: &JobFile) -> Result<(), Failure> {
        Ok(())
    }

    fn transcripts(&self) -> Transcripts {
        Transcripts::In(self.transcripts.clone())
    }

    async fn spawn(&self, command: Command) -> Result<Process, Failure> {
        let (stdin, its_stdin) = duplex(PIPE_BYTES);
        let (stdout, its_stdout) = duplex(PIPE_BYTES);
        let (its_exit, exit) = oneshot::channel();
        let process = FakeProcess {
            command: command.write_files(|file| Ok(format!("/files/{}", file.name)))?,
            stdin: BufReader::new(its_stdin).lines(),
            stdout: its_stdout,
            exit: its_exit,
        };
        self.processes.send(process).map_err(|_| ExitReason::Error.because("cannot start the process"))?;
        let exit = exit.map(Result::unwrap_or_default).boxed();
        Ok(Process { stdin: Box::pin(stdin), stdout: Box::pin(stdout), exit })
    }

    async fn is_current(&self) -> bool {
        true
    }

    async fn signal(&self, signal: Signal) {
        self.calls.lock().unwrap().signals.push((self.created.elapsed().as_secs(), signal));
    }

    async fn end_processes(&self) -> Option<Leftovers> {
        None
    }

    async fn release(&self, reason: ExitReason) -> Option<Failure> {
        let mut calls = self.calls.lock().unwrap();
        calls.releases.push(reason);
        calls.cause_of_death.clone()
    }
}

impl LauncherProbe {
    /// Waits for the next process to be spawned.
    pub async fn next_process(&mut self) -> FakeProcess {
        eventually(self.processes.recv()).await.expect("no process was spawned")
    }

    /// Makes every later `spawn` fail.
    pub fn refuse_to_spawn(&mut self) {
        self.processes.close();
    }

    /// Makes `release` explain a process's death with `cause`.
    pub fn blame(&self, cause: Failure) {
        self.calls.lock().unwrap().cause_of_death = Some(cause);
    }

    /// The signals so far, each with the second at which it came.
    pub fn signals(&self) -> Vec<(u64, Signal)> {
        self.calls.lock().unwrap().signals.clone()
    }

    pub fn releases(&self) -> Vec<ExitReason> {
        self.calls.lock().unwrap().releases.clone()
    }
}

impl FakeProcess {
    /// The value of the argument `--name=value`.
    pub fn option(&self, name: &str) -> Option<&str> {
        let prefix = format!("--{name}=");
        self.command.args.iter().find_map(|argument| argument.strip_prefix(&prefix))
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.command.args.iter().any(|argument| argument == flag)
    }

    /// The next line of its stdin, or `None` once that is closed.
    pub async fn read(&mut self) -> Option<Value> {
        eventually(self.stdin.next_line()).await.unwrap().map(|line| line.parse().unwrap())
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        eventually(self.stdout.write_all(bytes)).await.unwrap();
    }

    pub async fn write_line(&mut self, line: Value) {
        self.write(format!("{line}\n").as_bytes()).await;
    }

    pub fn exit(self, code: i64, stderr: &str) {
        let mut exit = Exit { code: Some(code), ..Exit::default() };
        exit.stderr.push(stderr.as_bytes());
        let _ = self.exit.send(exit);
    }
}
