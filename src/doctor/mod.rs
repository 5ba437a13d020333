//! The checks behind `drover doctor`. None uses a real credential for the model, publishes anything, or touches the fleet's own state.

mod check;
mod claude;
mod cluster;
mod engine;
mod probe;
mod version;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use drover_actors::{
    RefusalCode, StateDir, Status, View, check_chat, check_repository, check_work_source, find_claude,
    has_image,
};
use drover_config::{Agent, Environment, Fallback, Fleet, Loaded, Severity};

pub use check::{Check, CheckStatus};
pub use claude::missing_claude;
pub use engine::workspace_problem;

use self::check::Reporter;
use crate::control::{Client, Request};
use crate::demo;
use crate::location::Location;
use crate::output::some_agents;

pub async fn run_checks(location: &Location, report: Reporter<'_>) -> Result<()> {
    let fleet = config(location, report);
    let folder = tempfile::Builder::new().prefix("drover-doctor-").tempdir()?;
    let environment =
        fleet.as_ref().map_or_else(|| location.environment(), |fleet| fleet.environment.clone());
    let scripted = demo::environment(&environment, folder.path()).await?;
    let mut claude = claude::check(&scripted).await;
    let has_claude = claude.status != CheckStatus::Fail;
    let Some(fleet) = fleet else {
        report(claude);
        return Ok(());
    };
    let uses_docker =
        fleet.agents.values().any(|agent| agent.docker.enabled && !agent.docker.is_on_cluster());
    let engine = if uses_docker { engine::check(&environment, report).await } else { None };
    let has_cluster = cluster::check(&fleet, &location.state()?, report).await;
    // A container can get its own, and its proof then shows whether it has.
    let stays_in_docker = |agent: &Agent| agent.docker.enabled && agent.docker.fallback == Fallback::None;
    if !has_claude
        && (engine.is_some() || has_cluster)
        && fleet.agents.values().all(|agent| stays_in_docker(agent))
    {
        claude.status = CheckStatus::Warn;
    }
    report(claude);

    credentials(&fleet, &folder.path().join("none"), report).await?;
    let running = status_of_supervisor(location).await;
    if let Some(names) =
        running.as_ref().map(|status| &status.fleet.overridden_variables).filter(|names| !names.is_empty())
    {
        report(Check::warn(
            "supervisor",
            crate::output::overridden(names),
            "unset them there, and start it again",
        ));
    }
    if let Some(pid) = location.state()?.live_herdctl() {
        report(Check::fail("state", format!("herdctl is running here (pid {pid})"), "run `herdctl stop`"));
    }
    for name in fleet.unset_hook_tokens() {
        report(Check::fail("hooks", format!("{name} is not set"), "set it in the environment or in .env"));
    }
    let (fleet, scratch) = (Arc::new(fleet), StateDir::at(&folder.path().join("scratch"))?.create()?);
    chat(&fleet, report).await;
    let mut ready = Vec::new();
    for agent in fleet.agents.values() {
        let (name, problem) =
            (format!("workspace of {}", agent.name), workspace_problem(agent, &environment).await);
        report(match &problem {
            None if agent.checkout.is_some() => repository(&fleet, agent, &scratch).await,
            None => Check::ok(name, agent.working_directory.display().to_string()),
            Some(why) => Check::from_error_message(name, why),
        });
        work_source(&fleet, agent, report).await;
        if running.is_none() {
            ports(agent, report);
        }
        let can_run = match agent.sandbox() {
            None => has_claude,
            Some(docker) if docker.is_on_cluster() => has_cluster,
            Some(_) => engine.is_some() && image(agent, &environment, report).await,
        };
        if can_run && problem.is_none() {
            ready.push(&**agent);
        }
    }
    let mut trial = (*fleet).clone();
    if let Some(cluster) = trial.settings.cluster.as_mut().filter(|_| running.is_some() && has_cluster) {
        cluster::make_way(cluster, report);
    }
    probe::run(trial, &ready, scripted, &location.state()?, report).await
}

async fn repository(fleet: &Arc<Fleet>, agent: &Arc<Agent>, scratch: &StateDir) -> Check {
    let name = format!("repository of {}", agent.name);
    match check_repository(fleet.clone(), agent.clone(), scratch.clone()).await {
        Ok(found) => Check::ok(name, found),
        Err(why) => Check::from_error_message(name, &why),
    }
}

async fn work_source(fleet: &Fleet, agent: &Agent, report: Reporter<'_>) {
    let Some(source) = &agent.work_source else { return };
    let name = format!("work source of {}", agent.name);
    match check_work_source(fleet, source).await {
        Ok(checked) => {
            report(Check::ok(&name, checked.found));
            checked.warnings.into_iter().for_each(|(detail, fix)| report(Check::warn(&name, detail, fix)));
        }
        Err(why) => report(Check::from_error_message(&name, &why)),
    }
    if agent.sandbox().is_none() {
        let detail = "text that outsiders write reaches a job on the host, which can read the token";
        report(Check::warn(name, detail, "set `docker.enabled`"));
    }
}

async fn chat(fleet: &Arc<Fleet>, report: Reporter<'_>) {
    for checked in check_chat(fleet).await {
        let name =
            format!("{} of {}", checked.service.title(), some_agents(&checked.agents, checked.agents.len()));
        report(match &checked.bot {
            Ok(bot) => Check::ok(&name, format!("the bot {bot} can connect")),
            Err(why) => Check::from_error_message(&name, why),
        });
        for warning in &checked.warnings {
            report(Check { status: CheckStatus::Warn, ..Check::from_error_message(&name, warning) });
        }
        let on_host = checked.agents.iter().filter(|name| {
            let agent = &fleet.agents[*name];
            agent.bot(checked.service).is_some() && agent.sandbox().is_none()
        });
        if let on_host @ [_, ..] = &on_host.cloned().collect::<Vec<_>>()[..] {
            let agents = some_agents(on_host, on_host.len());
            let detail = format!(
                "what people write in chat reaches jobs of {agents} on the host, which can read the tokens"
            );
            report(Check::warn(name, detail, "set `docker.enabled`"));
        }
    }
}

async fn status_of_supervisor(location: &Location) -> Option<Status> {
    Client::connect_to_fleet(location).await.ok()??.request(Request::Status(View::Whole)).await.ok()
}

/// The proof publishes no port, so that it can run beside a supervisor whose containers hold them.
fn ports(agent: &Agent, report: Reporter) {
    let tcp = agent
        .sandbox()
        .into_iter()
        .flat_map(|docker| &docker.ports)
        .filter(|port| !port.container.ends_with("/udp"));
    for address in tcp.map(|port| SocketAddr::new(port.address, port.host.get())) {
        if TcpListener::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
            let name = format!("ports of {}", agent.name);
            report(Check::fail(
                name,
                format!("{address} is in use"),
                "stop what listens there, or change `docker.ports`",
            ));
        }
    }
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
    let of_folders = fleet.iter().flat_map(|fleet| [fleet.container_gaps(), fleet.shared_folders()]);
    for problem in problems.listed.into_iter().chain(of_folders.flat_map(|problems| problems.listed)) {
        let status = if problem.severity == Severity::Error { CheckStatus::Fail } else { CheckStatus::Warn };
        report(Check {
            status,
            ..Check::warn("config", format!("{}: {}", problem.location(), problem.message), problem.help)
        });
    }
    fleet
}

/// Checks each agent's credential. Agents with the same result share a line.
async fn credentials(fleet: &Fleet, no_history: &Path, report: Reporter<'_>) -> Result<()> {
    let status = Status::of_stopped_fleet(fleet, false, &StateDir::at(no_history)?).await?;
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    // That has a check of its own.
    let no_claude = find_claude(&fleet.environment).err();
    for agent in &status.agents {
        let payment = &agent.payment;
        let obstacle = payment.obstacle.as_ref().filter(|why| Some(*why) != no_claude.as_ref());
        let key = (obstacle, &payment.credential, &payment.billing_note, &payment.auth_reason);
        alike.entry(key).or_default().push(&*agent.qualified_name);
    }
    for ((obstacle, credential, note, no_broker), agents) in alike {
        let name = format!("credential of {}", crate::output::excerpt(&agents.join(", "), 60));
        let get_one = "set ANTHROPIC_API_KEY in the environment or in .env, or log in with `claude`";
        report(match (obstacle, note, no_broker) {
            (Some(obstacle), ..) => Check::from_error_message(name, obstacle),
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
