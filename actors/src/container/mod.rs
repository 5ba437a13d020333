//! Runs jobs in Docker. The ContainerActor owns a container's life, and the launcher that it leases
//! out runs `claude` in it as an exec.

mod access;
mod actor;
mod archive;
mod blueprint;
mod cgroup;
mod checkup;
mod engine;
mod exec;
mod image;
mod instance;
mod inventory;
mod launcher;
mod mounts;
mod network;
mod ownership;
mod plan;
mod primed;
mod relay;
mod shell;
mod shield;
mod survey;

pub(crate) use access::ApiAccess;
pub(crate) use actor::{BecameIdle, ContainerActor, ContainerMsg, LeaseRequest, StartError};
pub use checkup::{EngineFacts, check_workspace, engine_facts};
pub(crate) use engine::shares_kernel;
pub use image::{build_default_image, has_image};
pub(crate) use inventory::reconcile;
pub use inventory::{ContainerState, ContainerSummary, containers};
pub use shell::Shell;

use std::sync::Arc;

use drover_config::{Agent, Fleet};

use crate::runtime::Order;
use crate::store::StateDir;

/// Whose container it is. Nothing here is particular to a job, so that a container can serve several.
#[derive(Clone)]
struct Site {
    fleet: Arc<Fleet>,
    agent: Arc<Agent>,
    state: StateDir,
}

impl From<&Order> for Site {
    fn from(order: &Order) -> Self {
        Self { fleet: order.fleet.clone(), agent: order.agent.clone(), state: order.state.clone() }
    }
}

/// Is told how a slow step, such as a pull, is getting on.
type Narrator<'a> = &'a (dyn Fn(&str) + Sync);
