//! Whose container it is.

use std::path::PathBuf;
use std::sync::Arc;

use drover_config::{Agent, Fleet, Login};

use crate::launcher::context::LaunchContext;
use crate::store::StateDir;
use crate::workspace::Workspace;

/// The agent that a container is made for. Nothing here is particular to a job, so that a container can serve
/// several.
#[derive(Clone)]
pub(crate) struct ContainerOwner {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub state: StateDir,
    pub workspace: Workspace,
}

impl ContainerOwner {
    /// The host's folder for the sessions of the agent's containers.
    pub(in crate::launcher) fn sessions(&self) -> PathBuf {
        self.state.docker_sessions().join(&*self.agent.name)
    }

    /// The host's files that no container may see.
    pub(in crate::launcher) fn secret_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let certificates =
            self.fleet.settings.cluster.as_ref().and_then(|cluster| cluster.certificates.as_ref());
        let of_cluster = certificates.map(|folder| folder.join("key.pem"));
        [self.state.path().to_owned(), self.fleet.dotenv()]
            .into_iter()
            .chain(Login::file(&self.fleet.environment))
            .chain(of_cluster)
    }
}

impl From<&LaunchContext> for ContainerOwner {
    fn from(context: &LaunchContext) -> Self {
        Self {
            fleet: context.fleet.clone(),
            agent: context.agent.clone(),
            state: context.state.clone(),
            workspace: context.workspace.clone(),
        }
    }
}
