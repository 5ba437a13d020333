//! Containers on the local Docker engine.

mod archive;
mod backend;
mod container;
mod created;
mod diagnostics;
pub(super) mod engine;
mod image;
mod inventory;
mod lend;
pub(super) mod login;
mod mount_plan;
mod mounts;
mod network;
mod ownership;
mod plan;
mod programs;
mod proof;
mod protect;
mod request;
mod sampler;
mod sandbox;
mod setup;
mod shell;
mod site;
mod traits;
mod user;

pub(crate) use backend::DockerBackend;
pub(crate) use container::create;
pub use diagnostics::{EngineFacts, check_workspace, engine_facts};
pub use image::{build_default_image, has_image};
pub(crate) use inventory::KeptContainers;
pub use inventory::{ContainerState, ContainerSummary, containers};
pub use shell::Shell;
