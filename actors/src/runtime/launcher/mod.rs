//! Where a job's process runs. A launcher serves any runtime without knowing which.

mod host;
pub(crate) mod processes;
mod scratch;
mod script;
pub(crate) mod tether;

pub(crate) use host::HostLauncher;
pub(crate) use processes::JOB_ID;
pub(crate) use scratch::Scratch;
pub(crate) use script::{Script, Unsuccessful};

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use async_trait::async_trait;
use drover_config::{Agent, Credential, Environment};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use super::transcript::Transcripts;
use crate::job::{ExitReason, Failure, Place};

const STDERR_KEPT: usize = 64 << 10;
const MAX_WORD_BYTES: usize = 8 << 10;

#[async_trait]
pub(crate) trait Launcher: Send + Sync {
    fn place(&self) -> Place;

    fn runs_as_root(&self) -> bool;

    /// A variable as it is set for this job.
    fn variable(&self, name: &str) -> Option<&str>;

    /// The API's address as `claude` sees it.
    fn api(&self) -> String;

    /// The API's real address, if [`Self::api`] is that of a relay.
    fn relayed_api(&self) -> Option<&str>;

    /// What `claude` gets in the place of the credential, if that stays outside.
    fn placeholder(&self) -> Option<&str>;

    /// Whether the job reaches only the hosts on a list.
    fn has_host_list(&self) -> bool;

    /// A host path as `claude` sees it.
    fn locate(&self, path: &Path) -> Result<String, Failure>;

    /// A folder for files that `claude` is to read. [`Self::locate`] finds what is in it.
    fn scratch(&self) -> &Scratch;

    fn transcripts(&self) -> Transcripts;

    async fn spawn(&self, command: Command<'_>) -> Result<Process, Failure>;

    /// Whether one that was made now would be the same.
    async fn is_current(&self) -> bool;

    /// Signals all the job's processes.
    async fn signal(&self, signal: Signal);

    /// Clears up after a job that ended for `reason`. Returns a better explanation for a process that
    /// died, if the launcher has one.
    async fn release(&self, reason: ExitReason) -> Option<Failure>;
}

pub(crate) struct Command<'a> {
    pub args: Vec<String>,
    pub variables: &'a [(&'a str, &'a str)],
    pub credential: &'a Credential,
}

pub(crate) struct Process {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    pub stdout: Pin<Box<dyn AsyncRead + Send>>,
    pub exit: BoxFuture<'static, Exit>,
}

#[derive(Debug, Default)]
pub(crate) struct Exit {
    /// 128 plus the signal for a process that was killed.
    pub code: Option<i64>,
    pub stderr: Tail,
    pub leftovers: Option<Leftovers>,
}

/// Processes that outlived the one that started them.
#[derive(Debug)]
pub(crate) enum Leftovers {
    /// With the names of their programs.
    Ended(String),
    /// It cannot be shown that there are none.
    Unknown,
}

/// The end of a stream.
#[derive(Debug, Default)]
pub(crate) struct Tail(Vec<u8>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {
    Interrupt,
    Terminate,
    Kill,
}

/// `DROVER_CLAUDE`, or else `claude` on the PATH.
pub fn find_claude(environment: &Environment) -> Result<PathBuf, String> {
    let name = environment.get("DROVER_CLAUDE").unwrap_or("claude");
    let candidates = match environment.get("PATH") {
        Some(path) if !name.contains('/') => {
            std::env::split_paths(path).map(|folder| folder.join(name)).collect()
        }
        _ => vec![PathBuf::from(name)],
    };
    let executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    candidates.into_iter().find(executable).and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
        format!("cannot find the program `{name}`; install Claude Code, or set DROVER_CLAUDE to its path")
    })
}

/// Fails plainly where `claude` or Docker would fail obscurely.
pub(crate) fn working_directory(agent: &Agent) -> Result<PathBuf, Failure> {
    let path = &agent.working_directory;
    path.canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| {
        let path = path.display();
        ExitReason::Error.because(format!(
            "the working directory {path} does not exist; create it, or change `working_directory`"
        ))
    })
}

impl Leftovers {
    /// A few of the names, each once.
    pub fn list(mut names: Vec<String>) -> String {
        names.sort_unstable();
        names.dedup();
        names.truncate(5);
        names.join(", ")
    }

    /// A job that failed or was stopped is expected to leave some work unfinished.
    pub fn warning(&self, reason: ExitReason) -> Option<String> {
        match self {
            Self::Ended(names) => (reason == ExitReason::Success).then(|| {
                let names = if names.is_empty() { String::new() } else { format!(" ({names:.200})") };
                format!(
                    "a process that the job had started was still running at its end, and was stopped{names}"
                )
            }),
            Self::Unknown => {
                Some("drover lost track of the job's processes, so some may still be running".into())
            }
        }
    }
}

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        if let Some(excess @ 1..) = self.0.len().checked_sub(STDERR_KEPT) {
            // Not within a word, which could be a secret that redaction would then not know.
            let rest_of_word = self.0[excess - 1..]
                .iter()
                .take(MAX_WORD_BYTES)
                .take_while(|byte| !byte.is_ascii_whitespace());
            self.0.drain(..excess + rest_of_word.count());
        }
    }

    /// Removes the last `marker` with what follows it, and returns the latter.
    fn split_off(&mut self, marker: &str) -> Option<String> {
        let end = self.0.split_off(memchr::memmem::rfind(&self.0, marker.as_bytes())?);
        Some(String::from_utf8_lossy(&end[marker.len()..]).into_owned())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).trim().to_owned()
    }
}
