//! Where Claude Code's own settings are.

use std::path::PathBuf;

use drover_config::{Agent, Fleet, SettingSource};

use crate::workspace::Workspace;

/// The settings files that the agent's `claude` loads on the host.
pub(crate) fn settings_files(
    fleet: &Fleet,
    agent: &Agent,
    workspace: &Workspace,
) -> impl Iterator<Item = (SettingSource, PathBuf)> {
    let project = workspace.path().join(".claude");
    let user =
        fleet.environment.claude_folder().map(|folder| (SettingSource::User, folder.join("settings.json")));
    let of_project = [
        (SettingSource::Project, project.join("settings.json")),
        (SettingSource::Local, project.join("settings.local.json")),
    ];
    let sources = agent.claude.setting_sources.as_ref();
    user.into_iter()
        .chain(of_project)
        .filter(move |(source, _)| sources.is_none_or(|all| all.contains(source)))
}
