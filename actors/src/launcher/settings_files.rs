//! Where Claude Code's own settings are.

use std::path::{Path, PathBuf};

use drover_config::{Agent, Fleet, SettingSource};

/// The settings files that the agent's `claude` loads on the host.
pub(crate) fn settings_files(
    fleet: &Fleet,
    agent: &Agent,
    workspace: Option<&Path>,
) -> impl Iterator<Item = (SettingSource, PathBuf)> {
    let user =
        fleet.environment.claude_folder().map(|folder| (SettingSource::User, folder.join("settings.json")));
    let of_project = workspace.into_iter().flat_map(|folder| {
        [
            (SettingSource::Project, folder.join(".claude/settings.json")),
            (SettingSource::Local, folder.join(".claude/settings.local.json")),
        ]
    });
    let sources = agent.claude.setting_sources.as_ref();
    user.into_iter()
        .chain(of_project)
        .filter(move |(source, _)| sources.is_none_or(|all| all.contains(source)))
}
