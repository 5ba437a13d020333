//! Whose container it is.

use std::sync::Arc;

use drover_config::{Agent, Fleet};

use crate::runtime::Order;
use crate::store::StateDir;
use crate::workspace::Workspace;

/// Whose container it is. Nothing here is particular to a job, so that a container can serve several.
#[derive(Clone)]
pub(super) struct ContainerOwner {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub state: StateDir,
    pub workspace: Workspace,
}

impl From<&Order> for ContainerOwner {
    fn from(order: &Order) -> Self {
        Self {
            fleet: order.fleet.clone(),
            agent: order.agent.clone(),
            state: order.state.clone(),
            workspace: order.workspace.clone(),
        }
    }
}
