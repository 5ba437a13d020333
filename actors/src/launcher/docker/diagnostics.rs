//! What `drover doctor` asks the engine.

use std::os::unix::fs::MetadataExt;

use drover_config::{Agent, Environment};

use super::engine::{Engine, describe};
use super::traits::UserMapping;
use super::{ownership, proof, user};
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
    let Engine { api, traits, .. } = Engine::connect(environment).await.map_err(|failure| failure.message)?;
    let (version, info) = tokio::try_join!(api.version(), api.info()).map_err(describe)?;
    let runc = version.components.into_iter().flatten().find(|component| component.name == "runc");
    let limits = [
        ("memory", info.memory_limit),
        ("swap", info.swap_limit),
        ("processes", info.pids_limit),
        ("CPU", info.cpu_cfs_quota),
    ];
    Ok(EngineFacts {
        version: version.version.unwrap_or_default(),
        runc_version: runc.map(|runc| runc.version),
        shares_kernel: traits.shares_kernel,
        missing_limits: limits
            .into_iter()
            .filter(|(_, works)| *works == Some(false))
            .map(|(name, _)| name)
            .collect(),
        remaps_users: traits.users != UserMapping::Unchanged,
    })
}

/// Says what keeps the agent's jobs from using their workspace. Its owner is judged as an engine on this host sees
/// it that does not remap users.
pub fn check_workspace(agent: &Agent) -> Result<(), String> {
    let workspace = Workspace::of(agent);
    if workspace.repo().is_some() {
        return Ok(());
    }
    let path = workspace.real_path().map_err(|failure| failure.message)?;
    let Some((docker, folder)) =
        agent.sandbox().filter(|docker| !docker.is_on_cluster()).zip(path.metadata().ok())
    else {
        return Ok(());
    };
    let (user, access) = (user::unmapped(agent, &workspace), docker.workspace_mode);
    if ownership::mode_allows(&folder, user, access) {
        return Ok(());
    }
    let advice =
        if folder.uid() == user.uid { proof::CHECK_MODE.into() } else { proof::change_owner(user, &path) };
    Err(format!("{}; {advice}", proof::cannot_use(user, access, &path)))
}
