//! Runs one job for each agent, with the real `claude` against the scripted model.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use drover_actors::{ClaudeVersion, FleetHandle, Job, JobRequest, Mode, StateDir};
use drover_config::{
    Agent, Approvals, Billing, Credential, Environment, Fallback, Fleet, Keep, McpServer, Period,
    PermissionMode, Timeout, VolumeSource,
};

use super::check::{Check, Reporter};

/// The script that inspects a sandbox from inside. It uses only builtins, since an image needs nothing but
/// bash. On a cluster the network is there but locked, which shows without a packet being sent.
const PROBE: &str = r#"RUN: echo uid=$UID; echo claude=$(claude --version); [ -w /workspace ] && echo writes-workspace; while read -r key value _; do case $key$value in CapBnd:0000000000000000) echo no-capabilities;; NoNewPrivs:1) echo no-new-privileges;; esac; done < /proc/self/status; while read -r _ at _ how _; do [[ $at = / && $how = ro* ]] && echo read-only-root; done < /proc/mounts; [[ $ANTHROPIC_API_KEY = drover-placeholder-* ]] && echo placeholder; mapfile routes < /proc/net/route; ((${#routes[@]} < 2)) && echo no-network; [[ $DROVER_NODE ]] && ! bash -c ': >/dev/udp/192.0.2.1/9' 2>/dev/null && echo no-network; true
SAY: {output}"#;

/// How a job's warning begins if it is about a setting that the engine does not honour.
const ENGINE_WARNING: &str = "the engine warns";

/// `environment` leads to the scripted model, and `state` is the fleet's own.
pub(super) async fn run(
    mut trial: Fleet,
    agents: &[&Agent],
    environment: Environment,
    state: &StateDir,
    report: Reporter<'_>,
) -> Result<()> {
    if agents.is_empty() {
        return Ok(());
    }
    // An engine may see only some of the host's folders, so the trial keeps its state where the fleet does.
    let place = state.path().ancestors().find(|folder| folder.exists()).unwrap_or(state.path());
    let folder = match tempfile::Builder::new().prefix(".drover-doctor-").tempdir_in(place) {
        Ok(folder) => folder,
        Err(error) => {
            let detail = format!("cannot write to {}: {}", place.display(), error.kind());
            report(Check::fail(
                "state",
                detail,
                "run drover as that folder's owner, or name another with --state",
            ));
            return Ok(());
        }
    };
    let repository = std::path::absolute(folder.path().join("repository"))?;
    if agents.iter().any(|agent| agent.checkout.is_some()) {
        // If git is missing, each such agent's job says so.
        let _ = crate::demo::repository::create(&repository, &[]);
    }
    trial.environment = environment.clone();
    trial.agents = agents
        .iter()
        .map(|agent| (agent.name.clone(), Arc::new(without_side_effects(agent, &repository))))
        .collect();
    trial.settings.limits.per_day_usd = None;
    trial.settings.limits.max_jobs = trial.settings.limits.max_jobs.min(4);
    let state = StateDir::at(&folder.path().join("state"))?.create()?;
    let handle = FleetHandle::start(trial, environment, state, Mode::OneOff, false).await?;
    let mut ids = Vec::new();
    for agent in agents {
        let mut request = JobRequest::new(&agent.name);
        request.prompt =
            Some(if agent.docker.enabled { PROBE } else { "RUN: echo uid=$UID\nSAY: {output}" }.into());
        ids.push(handle.submit(request).await?.id);
    }
    for (agent, id) in agents.iter().zip(ids) {
        report(evaluate(agent, &handle.wait(id).await?));
    }
    handle.retire();
    Ok(handle.stopped().await?)
}

/// The agent's sandbox, without whatever else its jobs would set off or spend. A `checkout` is of `repository`.
fn without_side_effects(agent: &Agent, repository: &Path) -> Agent {
    let volumes = agent.docker.volumes.iter().filter_map(|volume| match &volume.source {
        VolumeSource::Host(path) => Some(path),
        VolumeSource::Named(_) => None,
    });
    let workspace = agent.checkout.is_none().then_some(&agent.working_directory);
    let mounted: Vec<_> = volumes.chain(workspace).filter_map(|path| path.canonicalize().ok()).collect();
    let can_load = |plugin: &Path| {
        plugin
            .canonicalize()
            .is_ok_and(|path| !agent.docker.enabled || mounted.iter().any(|root| path.starts_with(root)))
    };

    let mut agent = agent.clone();
    let claude = &mut agent.claude;
    claude.tools.clear();
    claude.denied_tools.clear();
    claude.mcp_servers.retain(|_, server| disarm(server));
    // One that cannot be loaded fails the job before `claude` starts.
    claude.plugins.retain(|plugin| !can_load(&plugin.path));
    claude.max_turns = None;
    claude.allowed_tools = vec!["Bash".into()];
    claude.setting_sources = Some(Vec::new());
    // This mode is kept, because `claude` refuses it as root.
    if claude.permission_mode != PermissionMode::BypassPermissions {
        claude.permission_mode = PermissionMode::Default;
    }

    let docker = &mut agent.docker;
    docker.env.retain(|name, _| {
        !name.starts_with("ANTHROPIC_") && Credential::variables().all(|other| other != name)
    });
    docker.ports.clear();
    docker.keep = Keep::None;
    docker.ephemeral = true;
    docker.fallback = Fallback::None;

    if let Some(checkout) = &mut agent.checkout {
        checkout.repo = repository.to_string_lossy().into_owned();
        (checkout.base, checkout.setup) = (None, None);
    }
    (agent.verify, agent.publish, agent.work_source) = (None, None, None);
    (agent.output_schema, agent.retry) = (None, None);
    agent.schedules.clear();
    agent.hooks = Default::default();
    agent.standby = false;
    agent.budget.per_job_usd = None;
    agent.budget.per_day_usd = None;
    agent.billing = Billing::Api;
    agent.approvals = Approvals::Deny;
    // The first job on an engine may have to fetch `claude`.
    agent.timeout = Timeout(Some(Period(Duration::from_secs(20 * 60))));
    agent.stall_timeout = Timeout(Some(Period(Duration::from_secs(120))));
    agent
}

/// Has the server run nothing, while its paths are still checked. False for one that is no local program.
fn disarm(server: &mut McpServer) -> bool {
    let Some(command) = server.command.take() else { return false };
    server.args.splice(..0, ["-c".into(), ":".into(), command]);
    server.command = Some("bash".into());
    true
}

fn evaluate(agent: &Agent, job: &Job) -> Check {
    let name = format!("{} of {}", if agent.docker.enabled { "sandbox" } else { "job" }, agent.name);
    let said = job.summary.as_deref().unwrap_or_default();
    let found = |fact: &str| said.lines().any(|line| line == fact);
    let uid = match (&job.error, said.lines().find_map(|line| line.strip_prefix("uid="))) {
        (Some(error), _) => return Check::from_error_message(name, error),
        (None, None) => {
            return Check::fail(
                name,
                format!("the Bash tool did not work: {said:.200}"),
                "install bash where the job runs",
            );
        }
        (None, Some(uid)) => uid,
    };
    let Some(docker) = agent.sandbox() else {
        return Check::ok(name, format!("a scripted job ran on the host, with no sandbox, as uid {uid}"));
    };
    // What was seen, whether the config promises it, and how to say it.
    let facts = [
        (found("no-capabilities"), !docker.privileged, "no capabilities"),
        (found("no-new-privileges"), true, "no way to gain privileges"),
        (found("read-only-root"), docker.read_only, "a read-only root"),
        (
            found("writes-workspace"),
            docker.workspace_mode == drover_config::Access::ReadWrite,
            "a writable workspace",
        ),
        (found("no-network"), docker.network == drover_config::Network::None, "no network of its own"),
        (
            found("placeholder"),
            docker.auth == drover_config::DockerAuth::Broker,
            "only a placeholder for a key",
        ),
    ];
    match facts.iter().find(|(seen, promised, _)| *promised && !seen) {
        Some((.., what)) => Check::fail(
            name,
            format!("the job should have had {what}"),
            "check `docker.host_config`, and the engine's own settings",
        ),
        None => {
            let seen: Vec<_> = facts.iter().filter(|(seen, ..)| *seen).map(|(.., what)| *what).collect();
            let version = said.lines().find_map(|line| ClaudeVersion::parse(line.strip_prefix("claude=")?));
            let claude = version.map(|version| format!(" on claude {version}")).unwrap_or_default();
            let node = job.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            let detail = format!("a scripted job ran{node} as uid {uid}{claude}, with {}", seen.join(", "));
            match job.warnings.iter().find(|warning| warning.starts_with(ENGINE_WARNING)) {
                Some(warning) => Check::warn(name, format!("{detail}, but {warning}"), "see `docker info`"),
                None => Check::ok(name, detail),
            }
        }
    }
}
