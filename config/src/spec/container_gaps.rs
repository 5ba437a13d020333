//! What a job would see on the host, and does not see in a container.

use std::collections::BTreeSet;
use std::path::Path;

use super::container_variables::matches_any;
use super::{Agent, ContainerPath, Credential, Fleet, Network, SettingSource, workspace_gaps};
use crate::problem::{Diagnostic, Position, Problems, Report, diagnostic, list};

/// Variables that Claude Code reads.
const CLAUDES: [&str; 7] =
    ["ANTHROPIC_*", "CLAUDE_*", "MCP_*", "OTEL_*", "USE_BUILTIN_RIPGREP", "GIT_AUTHOR_*", "GIT_COMMITTER_*"];

/// Those that drover acts on itself, and those that a session of Claude Code's sets for its own children.
const DEALT_WITH: [&str; 11] = [
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_EFFORT",
    "CLAUDE_PID",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_MESSAGING_*",
    "CLAUDE_CODE_SESSION_*",
    "CLAUDE_CODE_SIMPLE",
];

const PROXIES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const CERTIFICATES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"];

const USER_FILES: [&str; 7] =
    ["settings.json", "CLAUDE.md", "agents", "commands", "rules", "skills", "output-styles"];
const MANAGED_FOLDERS: [&str; 2] = ["/etc/claude-code", "/Library/Application Support/ClaudeCode"];

impl Fleet {
    /// A warning for each thing that an agent's jobs would see on the host, and do not see in its container. It looks
    /// at the workspaces and at Claude Code's folder, so it is no part of a load.
    pub fn container_gaps(&self) -> Problems {
        let report = Report::default();
        for agent in self.agents.values().filter(|agent| agent.docker.enabled) {
            // These are alike for most agents, and are then listed once.
            for gap in
                [self.missing_variables(agent), self.missing_network(agent), self.missing_user_files(agent)]
            {
                gap.into_iter().for_each(|gap| report.warn(Position::file(&self.file, None), gap));
            }
            let of_workspace = agent.checkout.is_none().then(|| workspace_gaps::of(agent, &self.environment));
            for gap in of_workspace.into_iter().flatten().chain(moved_config(agent)) {
                report.warn(Position::file(&agent.file, None), gap);
            }
        }
        report.finish(&self.secrets)
    }

    fn missing_variables(&self, agent: &Agent) -> Option<Diagnostic> {
        let passed: BTreeSet<_> = self.container_variables().map(|(name, _)| name).collect();
        let prefixes = match Credential::choose(agent, true, &self.environment, None) {
            Credential::Provider(provider) => provider.prefixes,
            _ => &[],
        };
        let names = self.not_in_container(agent, |name| {
            matches_any(&CLAUDES, name)
                && !matches_any(&DEALT_WITH, name)
                && !passed.contains(name)
                && !prefixes.iter().any(|prefix| name.starts_with(prefix))
        })?;
        let help = "add what a job needs to `docker.env`, as in `NAME: ${NAME}`";
        Some(diagnostic(format!("a job in a container does not get {names}"), help))
    }

    fn missing_network(&self, agent: &Agent) -> Option<Diagnostic> {
        let docker = &agent.docker;
        let has_own_network = docker.network != Network::None;
        let reaches_hosts = has_own_network || docker.egress.as_ref().is_some_and(|hosts| !hosts.is_empty());
        let names = self.not_in_container(agent, |name| {
            has_own_network && PROXIES.contains(&name) || reaches_hosts && CERTIFICATES.contains(&name)
        })?;
        let help = "set them in `docker.env` as the container sees them, and mount certificates with `docker.volumes`";
        Some(diagnostic(format!("tools in a container do not get {names}"), help))
    }

    /// The names of the host's variables that are `wanted`, and that `docker.env` does not set.
    fn not_in_container(&self, agent: &Agent, wanted: impl Fn(&str) -> bool) -> Option<String> {
        let names = self.inherited_variables().map(|(name, _)| name);
        list(names.filter(|name| wanted(name) && !agent.docker.env.contains_key(*name)).map(Into::into))
    }

    fn missing_user_files(&self, agent: &Agent) -> Option<Diagnostic> {
        let loads_own = agent.loads(SettingSource::User);
        let own = self.environment.claude_folder().filter(|_| loads_own).into_iter().flat_map(|folder| {
            USER_FILES
                .map(|name| (folder.join(name), ContainerPath::from_root("/home/claude/.claude").join(name)))
        });
        let managed =
            MANAGED_FOLDERS.map(|folder| (folder.into(), ContainerPath::from_root(MANAGED_FOLDERS[0])));
        let missing =
            own.chain(managed).filter(|(path, inside)| path.exists() && !agent.docker.has_volume_at(inside));
        let paths = list(missing.map(|(path, _)| path.display().to_string()))?;
        let how = if agent.docker.is_on_cluster() {
            "put what it needs in the image"
        } else {
            "mount what it needs with `docker.volumes`"
        };
        Some(diagnostic(
            format!("a job in a container does not see {paths}"),
            format!(
                "{how}, under /home/claude/.claude or at /etc/claude-code, or leave `user` out of `setting_sources`"
            ),
        ))
    }
}

fn moved_config(agent: &Agent) -> Option<Diagnostic> {
    agent
        .docker
        .variable("CLAUDE_CONFIG_DIR")
        .filter(|folder| Path::new(folder) != "/home/claude/.claude")?;
    let message =
        "with CLAUDE_CONFIG_DIR in `docker.env`, sessions are not kept, and a cli job's log has no messages";
    Some(diagnostic(message, "remove it, and mount what it needs under /home/claude/.claude"))
}
