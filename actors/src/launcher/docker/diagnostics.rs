//! What `drover doctor` asks the engine.

use drover_config::{Agent, Environment};

use super::engine::{Engine, describe};
use super::{ownership, plan};
use crate::workspace::Workspace;

#[derive(Debug)]
#[non_exhaustive]
pub struct EngineFacts {
    pub version: String,
    pub runc_version: Option<String>,
    pub shares_kernel: bool,
    /// The limits that it cannot enforce.
    pub missing_limits: Vec<&'static str>,
    /// It is rootless, or remaps users.
    pub remaps_users: bool,
}

pub async fn engine_facts(environment: &Environment) -> Result<EngineFacts, String> {
    let Engine { api, shares_kernel, .. } =
        Engine::connect(environment).await.map_err(|failure| failure.message)?;
    let (version, info) = tokio::try_join!(api.version(), api.info()).map_err(describe)?;
    let runc = version.components.into_iter().flatten().find(|component| component.name == "runc");
    let limits = [
        ("memory", info.memory_limit),
        ("swap", info.swap_limit),
        ("processes", info.pids_limit),
        ("CPU", info.cpu_cfs_quota),
    ];
    let is_remap = |option: &String| option.contains("name=userns") || option.contains("name=rootless");
    Ok(EngineFacts {
        version: version.version.unwrap_or_default(),
        runc_version: runc.map(|runc| runc.version),
        shares_kernel,
        missing_limits: limits
            .into_iter()
            .filter(|(_, works)| *works == Some(false))
            .map(|(name, _)| name)
            .collect(),
        remaps_users: info.security_options.iter().flatten().any(is_remap),
    })
}

/// Says what keeps the agent's jobs from using their workspace.
pub fn check_workspace(agent: &Agent) -> Result<(), String> {
    let workspace = Workspace::of(agent);
    let checked = workspace.real_path().and_then(|path| match agent.sandbox() {
        Some(docker) => ownership::check_access(&path, plan::user(agent, &workspace), docker.workspace_mode),
        None => Ok(()),
    });
    checked.map_err(|failure| failure.message)
}
