//! What systemd and launchd have in common.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::definition::Definition;

pub(super) trait Manager: Send {
    /// Where it reads the files of services from.
    fn folder(&self) -> PathBuf;

    fn extension(&self) -> &'static str;

    fn render(&self, name: &str, definition: &Definition) -> String;

    /// Starts the service now and with the system. One that is running is left alone.
    fn start(&self, name: &str, file: &Path) -> Result<()>;

    /// Stops the service, and keeps it from starting with the system.
    fn stop(&self, name: &str) -> Result<()>;

    fn is_running(&self, name: &str) -> bool;

    /// Tells it that a file has been removed.
    fn forget(&self) {}

    fn log_command(&self, name: &str) -> String;

    fn restart_command(&self, name: &str) -> String;
}

/// Runs one of a manager's programs, and returns what that prints.
pub(super) fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().with_context(|| {
        format!("have another supervisor of processes run `drover start`, as `{program}` cannot be run")
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
