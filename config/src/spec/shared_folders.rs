//! Folders in which one job can get in the way of another.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Access, Agent, Fleet, VolumeSource};
use crate::paths::real;
use crate::problem::{Position, Problems, Report, diagnostic, list};

impl Fleet {
    /// A warning for each folder that several jobs can change at once, and for each local repository that a container
    /// can change. It looks at the folders, so it is no part of a load.
    pub fn shared_folders(&self) -> Problems {
        let report = Report::default();
        let warn = |agent: &Agent, message: String, help: &str| {
            report.warn(Position::file(&agent.file, None), diagnostic(message, help));
        };
        let mut writers: BTreeMap<PathBuf, Vec<&Agent>> = BTreeMap::new();
        for agent in self.agents.values().filter(|agent| writes_working_directory(agent)) {
            writers.entry(real(&agent.working_directory)).or_default().push(agent);
        }
        for (folder, agents) in &writers {
            let shown = folder.display();
            for agent in agents.iter().filter(|agent| agent.instances.max_concurrent.get() > 1) {
                let (name, count) = (&agent.name, agent.instances.max_concurrent);
                let message =
                    format!("up to {count} jobs of `{name}` share {shown}, and can mix their edits");
                warn(
                    agent,
                    message,
                    "give each job a clone with `checkout`, or lower `instances.max_concurrent`",
                );
            }
            // Agents often stand in one folder only because their files do.
            if agents.len() > 1 && folder.join(".git").exists() {
                let names = list(agents.iter().map(|agent| format!("`{}`", agent.name))).unwrap_or_default();
                let message = format!("{names} share the repository {shown}, and can mix their edits");
                warn(
                    agents[0],
                    message,
                    "give each job a clone with `checkout`, or each agent its own folder",
                );
            }
        }

        let exposed: BTreeMap<_, _> = self.agents.values().flat_map(|agent| writable_mounts(agent)).collect();
        for agent in self.agents.values() {
            let Some(repository) = agent.checkout.as_ref().and_then(|spec| spec.local_path()).map(real)
            else {
                continue;
            };
            if let Some(other) = repository.ancestors().find_map(|folder| exposed.get(folder)) {
                let message = format!(
                    "the containers of `{}` can change {}, whose hooks run on the host when drover pushes to it",
                    other.name,
                    repository.display()
                );
                warn(agent, message, "move the repository out of that agent's workspace and volumes");
            }
        }
        report.finish(&self.secrets)
    }
}

fn writes_working_directory(agent: &Agent) -> bool {
    agent.checkout.is_none()
        && agent.sandbox().is_none_or(|docker| docker.workspace_mode == Access::ReadWrite)
}

fn writable_mounts(agent: &Agent) -> Vec<(PathBuf, &Agent)> {
    let Some(docker) = agent.sandbox() else { return Vec::new() };
    let volumes = docker.volumes.iter().filter_map(|volume| match &volume.source {
        VolumeSource::Host(path) if volume.access == Access::ReadWrite => Some(path),
        _ => None,
    });
    let workspace = writes_working_directory(agent).then_some(&agent.working_directory);
    volumes.chain(workspace).map(|path| (real(path), agent)).collect()
}
