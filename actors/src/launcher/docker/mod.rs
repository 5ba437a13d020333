//! Runs jobs in Docker. The ContainerActor owns a container's life, and the launcher that it leases
//! out runs `claude` in it as an exec.

mod access;
mod actor;
mod archive;
mod backend;
mod cgroup;
mod container;
mod diagnostics;
mod engine;
mod exec;
mod image;
mod inspect;
mod inventory;
mod labels;
mod lease;
mod loosened;
mod mount_plan;
mod mounts;
mod network;
mod owner;
mod ownership;
mod plan;
mod prestarted;
mod protect;
mod relay;
mod shell;

pub(crate) use actor::{ContainerActor, ContainerEvent, ContainerMsg, LeaseRequest, StartError};
pub(crate) use backend::DockerBackend;
pub use diagnostics::{EngineFacts, check_workspace, engine_facts};
pub(crate) use engine::shares_kernel;
pub(crate) use image::ProgressSink;
pub use image::{build_default_image, has_image};
pub(crate) use inventory::KeptContainers;
pub use inventory::{ContainerState, ContainerSummary, containers};
pub(crate) use lease::Lease;
pub(crate) use loosened::loosened;
pub(crate) use owner::ContainerOwner;
pub use shell::Shell;
