//! Checks the host's `claude`.

use std::time::Duration;

use drover_actors::{ClaudeVersion, find_claude};
use drover_config::{Environment, Fleet};

use super::check::Check;
use crate::output::count;

const DEADLINE: Duration = Duration::from_secs(60);

/// What to say if there are agents on the host, and no `claude` for them.
pub fn missing_claude(fleet: &Fleet, no_sandbox: bool) -> Option<String> {
    let why = find_claude(&fleet.environment).err()?;
    let on_host = fleet.agents.values().filter(|agent| no_sandbox || !agent.docker.enabled).count();
    (on_host > 0).then(|| format!("every job of {} on the host will fail: {why}", count(on_host, "agent")))
}

/// `environment` must hold no credential.
pub(super) async fn check(environment: &Environment) -> Check {
    let program = match find_claude(environment) {
        Ok(program) => program,
        Err(why) => return Check::from_error_message("claude", &why),
    };
    let mut command = tokio::process::Command::new(&program);
    command.arg("--version").env_clear().envs(environment.iter()).kill_on_drop(true);
    let output = tokio::time::timeout(DEADLINE, command.output()).await.ok().and_then(Result::ok);
    let (program, oldest) = (program.display(), ClaudeVersion::OLDEST);
    match output.and_then(|output| ClaudeVersion::parse(&String::from_utf8_lossy(&output.stdout))) {
        None => {
            Check::fail("claude", format!("{program} does not say its version"), "install Claude Code again")
        }
        Some(version) if version < oldest => Check::fail(
            "claude",
            format!("{program} is version {version}, and drover needs {oldest} or later"),
            "run `claude update`",
        ),
        Some(version) => Check::ok("claude", format!("{version} (Claude Code) at {program}")),
    }
}
