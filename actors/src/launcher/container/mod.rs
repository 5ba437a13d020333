//! What all containers have in common, on a local engine or on a cluster. The ContainerActor owns a container's life,
//! and the launcher that it leases out runs `claude` through the container's worker.

pub(super) mod access;
pub(super) mod accounts;
mod actor;
pub(super) mod certificates;
pub(super) mod claude;
pub(super) mod gateway;
pub(super) mod home;
pub(super) mod interface;
pub(super) mod labels;
pub(super) mod lease;
pub(super) mod limits;
mod loosened;
mod owner;
pub(super) mod paths;
pub(super) mod probe;
pub(super) mod progress;
pub(super) mod setup;
mod variables;

pub(crate) use actor::{ContainerActor, ContainerEvent, ContainerMsg, LeaseRequest};
pub(crate) use interface::{Create, StartError};
pub(crate) use lease::Lease;
pub(crate) use loosened::loosened;
pub(crate) use owner::ContainerOwner;
pub(crate) use progress::ProgressSink;
