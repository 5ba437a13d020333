//! The checks behind `drover doctor`. None uses a real credential, or writes to the fleet's state directory.

mod check;
mod engine;
mod probe;
mod version;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{RefusalCode, Status, check_workspace, find_claude, has_image};
use drover_config::{Agent, Environment, Fleet, Loaded, Severity};

pub use check::{Check, CheckStatus};

use self::check::Reporter;
use self::version::version;
use crate::control::{Client, Request};
use crate::location::Location;

/// The version that drover is tested with.
const TESTED_CLAUDE: [u32; 3] = [2, 1, 358];

pub async fn run_checks(location: &Location, report: Reporter<'_>) -> Result<()> {
    let fleet = config(location, report);
    let folder = tempfile::Builder::new().prefix("drover-doctor-").tempdir()?;
    let environment = location.environment();
    let claude = claude(&environment, folder.path()).await;
    let has_claude = claude.status != CheckStatus::Fail;
    report(claude);
    let Some(fleet) = fleet else { return Ok(()) };

    credentials(&fleet, &folder.path().join("none"), report).await?;
    if let Some(names) = overridden_in_supervisor(location).await {
        report(Check::warn(
            "supervisor",
            crate::output::overridden(&names),
            "unset them there, and start it again",
        ));
    }
    if let Some(pid) = location.state()?.live_herdctl() {
        report(Check::fail("state", format!("herdctl is running here (pid {pid})"), "run `herdctl stop`"));
    }
    for name in fleet.unset_hook_tokens() {
        report(Check::fail("hooks", format!("{name} is not set"), "set it in the environment or in .env"));
    }
    let uses_docker = fleet.agents.values().any(|agent| agent.docker.enabled);
    let engine = if uses_docker { engine::check(&environment, report).await } else { None };
    let mut ready = Vec::new();
    for agent in fleet.agents.values() {
        let workspace = check_workspace(agent).map(|()| agent.working_directory.display().to_string());
        let name = format!("workspace of {}", agent.name);
        report(match &workspace {
            Ok(path) => Check::ok(name, path),
            Err(why) => Check::from_error_message(name, why),
        });
        let can_run = match (agent.sandbox(), &engine) {
            (None, _) => true,
            (Some(_), Some(engine)) => {
                image(agent, &environment, report).await && engine::reaches_loopback(engine, agent, report)
            }
            (Some(_), None) => false,
        };
        if can_run && has_claude && workspace.is_ok() {
            ready.push(&**agent);
        }
    }
    probe::run(&fleet, &ready, folder.path(), report).await
}

/// The variables of `.env` that a running supervisor does not use.
async fn overridden_in_supervisor(location: &Location) -> Option<Vec<String>> {
    let mut client = Client::connect_to_fleet(location).await.ok()??;
    let status: Status = client.request(Request::Status).await.ok()?;
    Some(status.fleet.overridden_variables).filter(|names| !names.is_empty())
}

fn config(location: &Location, report: Reporter) -> Option<Fleet> {
    let (fleet, problems) = match location.load() {
        Ok(Loaded { fleet, warnings, .. }) => (Some(fleet), warnings),
        Err(drover_actors::Refusal { problems: Some(problems), .. }) => (None, problems),
        Err(refusal) if refusal.code != RefusalCode::ConfigNotFound => {
            report(Check::from_error_message("config", &refusal.message));
            return None;
        }
        Err(missing) => {
            report(Check::fail(
                "config",
                missing.message.split("; ").next()?,
                "run `drover init`, or name the file with --config",
            ));
            return None;
        }
    };
    if let Some(fleet) = &fleet {
        report(Check::ok("config", fleet.file.display().to_string()));
    }
    for problem in problems.listed {
        let status = if problem.severity == Severity::Error { CheckStatus::Fail } else { CheckStatus::Warn };
        report(Check {
            status,
            ..Check::warn("config", format!("{}: {}", problem.location(), problem.message), problem.help)
        });
    }
    fleet
}

async fn claude(environment: &Environment, home: &Path) -> Check {
    let program = match find_claude(environment) {
        Ok(program) => program,
        Err(why) => return Check::from_error_message("claude", &why),
    };
    let mut command = tokio::process::Command::new(&program);
    command
        .arg("--version")
        .env_clear()
        .env("HOME", home)
        .envs(environment.get("PATH").map(|path| ("PATH", path)))
        .kill_on_drop(true);
    let output =
        tokio::time::timeout(Duration::from_secs(30), command.output()).await.ok().and_then(Result::ok);
    let said =
        output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()).unwrap_or_default();
    let detail = format!("{said:.60} at {}", program.display());
    match version(&said) {
        None => Check::fail(
            "claude",
            format!("{} does not say its version", program.display()),
            "install Claude Code again",
        ),
        Some(version) if version < TESTED_CLAUDE => Check::warn(
            "claude",
            format!("{detail} is older than drover is tested with"),
            "run `claude update`",
        ),
        Some(_) => Check::ok("claude", detail),
    }
}

/// Checks each agent's credential. Agents with the same result share a line.
async fn credentials(fleet: &Fleet, no_history: &Path, report: Reporter<'_>) -> Result<()> {
    let status = Status::of_stopped_fleet(fleet, false, &drover_actors::StateDir::at(no_history)?).await?;
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for agent in &status.agents {
        let payment = &agent.payment;
        let key = (
            &payment.obstacle,
            &payment.credential,
            &payment.billing_note,
            payment.auth.is_some(),
            &payment.auth_reason,
        );
        alike.entry(key).or_default().push(&*agent.qualified_name);
    }
    for ((obstacle, credential, note, sandboxed, no_broker), agents) in alike {
        let name = format!("credential of {}", crate::output::excerpt(&agents.join(", "), 60));
        let get_one = "set ANTHROPIC_API_KEY in the environment or in .env, or log in with `claude`";
        report(match (obstacle, note, no_broker) {
            (Some(obstacle), ..) => Check::from_error_message(name, obstacle),
            // On macOS the login is in the keychain, where only a `claude` on the host finds it.
            (_, None, _) if cfg!(target_os = "macos") && !sandboxed => {
                Check::warn(name, "none was found, unless it is in the keychain", get_one)
            }
            (_, None, _) => Check::fail(name, "none was found", get_one),
            (.., Some(why)) => Check::warn(
                name,
                format!("{credential} enters the container, as {why}"),
                "give it a spending limit",
            ),
            (_, Some(note), _) => Check::ok(name, format!("{credential} ({note}); it was not tried")),
        });
    }
    Ok(())
}

async fn image(agent: &Agent, environment: &Environment, report: Reporter<'_>) -> bool {
    let name = format!("image of {}", agent.name);
    let image = agent.docker.image.as_ref();
    let is_there = has_image(environment, image).await;
    report(match image {
        _ if is_there => Check::ok(name, image.map_or("drover's own", |image| image.as_str())),
        Some(image) => Check::fail(
            name,
            format!("the engine does not hold {image}"),
            format!("run `docker pull {image}`, or correct `docker.image`"),
        ),
        None => Check::fail(
            name,
            "drover's own is not built yet, so the sandbox cannot be proved",
            "run `drover image build`",
        ),
    });
    is_there
}
