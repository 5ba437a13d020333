//! Whose container it is.

use std::sync::Arc;

use drover_config::{Agent, Fleet};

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
