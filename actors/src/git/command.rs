//! Runs the `git` program.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use drover_config::Secrets;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::broadcast;

use super::branch::Commit;
use crate::launcher::{JobGuard, LaunchContext};
use crate::process::{Exit, Tethered};
use crate::support::awake;

const OLDEST: [u32; 2] = [2, 32];
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const LOCAL_DEADLINE: Duration = Duration::from_secs(10 * 60);
const REMOTE_DEADLINE: Duration = Duration::from_secs(60 * 60);
/// Bounds git's heap at 2 GiB, since a small pack can describe a tree of any size. macOS ignores it.
const WITH_MEMORY_LIMIT: &str = r#"ulimit -d 2097152 2>/dev/null; exec git "$@""#;
/// The starts of those variables of git's that say how to reach a remote. The others could name another repository,
/// or trace a token.
const REMOTE_VARIABLES: [&str; 6] =
    ["GIT_SSH", "GIT_SSL_", "GIT_CONFIG_", "GIT_ASKPASS", "GIT_PROXY_", "GIT_HTTP_"];
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
];

pub(super) struct Git {
    process: Tethered,
    deadline: Duration,
    guard: JobGuard,
    secrets: Arc<Secrets>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum GitError {
    #[error("{said}")]
    Failed { code: Option<i64>, said: String },
    #[error("git printed more than drover reads")]
    TooMuchOutput,
    #[error("git did not finish in time")]
    TimedOut,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Git {
    /// Git in one of drover's own repositories, with none of the user's settings.
    pub fn local(context: &LaunchContext, repository: &Path) -> Self {
        let mut git = Self::new(context, repository, WITH_MEMORY_LIMIT, &[], LOCAL_DEADLINE);
        git.process.0.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        // Each thread's stack counts towards the limit.
        git.args(["-c", "pack.threads=2", "-c", "grep.threads=2"])
    }

    /// Git with the user's settings, which may hold a proxy, a certificate or a way to log in. It asks nothing.
    pub fn for_remote(context: &LaunchContext, repository: &Path) -> Self {
        let mut git = Self::new(context, repository, r#"exec git "$@""#, &REMOTE_VARIABLES, REMOTE_DEADLINE);
        git.process.0.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            // Only its words tell a denial from an outage.
            ("LANGUAGE", "C"),
            ("SSH_ASKPASS", "false"),
            ("SSH_ASKPASS_REQUIRE", "force"),
        ]);
        git
    }

    fn new(
        context: &LaunchContext,
        repository: &Path,
        script: &str,
        kept: &[&str],
        deadline: Duration,
    ) -> Self {
        let mut process = Tethered::new(&context.fleet, Path::new("/bin/sh"), repository);
        for name in context.fleet.environment.iter().filter_map(|(name, _)| name.to_str()) {
            if name.starts_with("GIT_")
                && !kept.iter().chain(&["GIT_EXEC_PATH"]).any(|start| name.starts_with(start))
            {
                process.0.env_remove(name);
            }
        }
        process
            .0
            .env("GIT_DIR", repository)
            .env("GIT_DEFAULT_HASH", "sha1")
            .env("GIT_DEFAULT_REF_FORMAT", "files");
        process.0.args(["-c", script, "git"]).args(SETTINGS.into_iter().flat_map(|setting| ["-c", setting]));
        Self { process, deadline, guard: context.job.guard.clone(), secrets: context.job.log.secrets.clone() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        args.into_iter().for_each(|argument| _ = self.process.0.arg(argument.as_ref()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.process.0.env(name, value);
        self
    }

    /// Runs it, and passes on up to `limit` bytes of its output.
    pub async fn stream(
        self,
        input: impl AsyncRead + Unpin,
        output: &mut (impl AsyncWrite + Unpin),
        limit: u64,
    ) -> Result<(), GitError> {
        let (_keeps_it_alive, signals) = broadcast::channel(1);
        let process = self.process.spawn(&format!("git-{}", uuid::Uuid::new_v4()), signals, self.guard)?;
        let exit = awake::timeout(self.deadline, process.exchange(input, output, limit)).await;
        match exit.ok_or(GitError::TimedOut)??.ok_or(GitError::TooMuchOutput)? {
            Exit { code: Some(0), .. } => Ok(()),
            Exit { code: code @ Some(127), .. } => {
                Err(GitError::Failed { code, said: "git is not installed on the host".into() })
            }
            Exit { code, stderr, .. } => {
                Err(GitError::Failed { code, said: stderr.last_lines(&self.secrets) })
            }
        }
    }

    pub async fn text_for(self, input: &str) -> Result<String, GitError> {
        let mut output = Vec::new();
        self.stream(input.as_bytes(), &mut output, MAX_OUTPUT_BYTES).await?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    pub async fn text(self) -> Result<String, GitError> {
        self.text_for("").await
    }

    pub async fn check_ancestor(self, older: &Commit, newer: &Commit) -> Result<bool, GitError> {
        let git = self.args(["merge-base", "--is-ancestor", older.as_str(), newer.as_str()]);
        Ok(git.answer_for("").await?.is_some())
    }

    /// Makes a commit in drover's name.
    pub async fn commit(self, tree: &str, parents: &[&str], message: &str) -> Result<Commit, GitError> {
        let git = self.args(["-c", "user.name=drover", "-c", "user.email=drover@drover.invalid"]);
        let git = git.args(["commit-tree", "-m", message, tree]);
        let id = git.args(parents.iter().flat_map(|parent| ["-p", parent])).text().await?;
        Ok(Commit::try_from(id.trim().to_owned()).map_err(io::Error::other)?)
    }

    /// The output of a command that says no by exiting with 1.
    pub async fn answer_for(self, input: &str) -> Result<Option<String>, GitError> {
        match self.text_for(input).await {
            Err(GitError::Failed { code: Some(1), .. }) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Fails if the host's git is missing or too old.
pub(crate) async fn check_version(context: &LaunchContext) -> Result<(), String> {
    let advice = format!("install git {}.{} or later", OLDEST[0], OLDEST[1]);
    let said = Git::local(context, Path::new("/")).args(["version"]).text().await;
    let said = said.map_err(|error| format!("{error}; {advice}"))?;
    let numbers = said.split([' ', '.']).filter_map(|part| part.trim().parse::<u32>().ok()).take(2);
    if numbers.lt(OLDEST) { Err(format!("the host has {}; {advice}", said.trim())) } else { Ok(()) }
}
