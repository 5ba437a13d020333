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
mod labels;
mod lease;
mod loosened;
mod mounts;
mod network;
mod owner;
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
pub(crate) use loosened::loosened;
pub use shell::Shell;
