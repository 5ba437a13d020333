//! A short shell command of the user's, on the host: a gate or a hook.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use drover_config::{Fleet, Secrets};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::broadcast;

use super::child::Process;
use super::tethered::Tethered;
use crate::actor::Task;
use crate::support::awake;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// What a script did instead of succeeding.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScriptError {
    /// It ran, and said no.
    #[error("{0}")]
    Declined(String),
    #[error("{0}")]
    Broken(String),
}

pub(crate) struct Script<'a> {
    shell: Tethered,
    directory: &'a Path,
    secrets: &'a Secrets,
}

impl<'a> Script<'a> {
    pub fn new(fleet: &'a Fleet, directory: &'a Path, command: &str) -> Self {
        let mut shell = Tethered::new(fleet, Path::new("/bin/sh"), directory);
        // An agent can write to `directory`, so a `drover` in the command must not look for its fleet there.
        shell.0.arg("-c").arg(command).env("DROVER_CONFIG", &fleet.file);
        Self { shell, directory, secrets: &fleet.secrets }
    }

    /// Adds variables to those that an agent would get.
    pub fn add_env<'v>(&mut self, variables: impl Iterator<Item = (&'v OsStr, &'v OsStr)>) {
        self.shell.0.envs(variables);
    }

    /// Runs the script, and returns its output if it succeeds.
    pub async fn run(self, input: String, deadline: Duration) -> Result<String, ScriptError> {
        use ScriptError::*;
        let (_keeps_it_alive, signals) = broadcast::channel(1);
        let Process { mut stdin, mut stdout, exit } = (self.shell)
            .spawn(&format!("script-{}", uuid::Uuid::new_v4()), signals, ())
            .map_err(|error| Broken(format!("could not start in {}: {error}", self.directory.display())))?;
        let _writer = Task::spawn(async move { drop(stdin.write_all(input.as_bytes()).await) });
        let finish = async {
            let mut output = Vec::new();
            let _ = (&mut stdout).take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await;
            let cut = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await.is_ok_and(|rest| rest > 0);
            let mark = if cut { "\n[cut at 1 MiB]" } else { "" };
            (format!("{}{mark}", String::from_utf8_lossy(&output).trim_end()), exit.await)
        };
        let late =
            || Broken(format!("ran for over {}, and was stopped", humantime::format_duration(deadline)));
        let (output, exit) = awake::timeout(deadline, finish).await.ok_or_else(late)?;
        let printed = format!("{output}\n{}", exit.stderr.text());
        let last_line = self
            .secrets
            .redact(printed.trim())
            .lines()
            .last()
            .map(|line| format!(": {line:.200}"))
            .unwrap_or_default();
        match exit.code {
            Some(0) => Ok(output),
            // The shell's own codes, for a command that it cannot run or find.
            Some(code @ (126 | 127)) => Err(Broken(format!("exited with {code}{last_line}"))),
            Some(code) => Err(Declined(format!("exited with {code}{last_line}"))),
            None => Err(Broken("was killed".into())),
        }
    }
}
