//! Whose container it is.

use std::sync::Arc;

use drover_config::{Agent, Fleet};

use crate::runtime::Order;
use crate::store::StateDir;

/// Whose container it is. Nothing here is particular to a job, so that a container can serve several.
#[derive(Clone)]
pub(super) struct Site {
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub state: StateDir,
}

impl From<&Order> for Site {
    fn from(order: &Order) -> Self {
        Self { fleet: order.fleet.clone(), agent: order.agent.clone(), state: order.state.clone() }
    }
}
