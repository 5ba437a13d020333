//! Containers that a Docker Swarm places. Each is the one replica of a service, whose worker dials back to drover.
//!
//! | Step | In |
//! |---|---|
//! | Find the image's digest, and which `claude` runs in it | `site.rs`, `image.rs`, `lend.rs` |
//! | Create the service, and wait for its worker | `service.rs`, `spec.rs`, `arrival.rs`, `miss.rs`, `remote.rs` |
//! | Give a node the worker and `claude`, if it lacks them | `programs.rs` |
//! | Set the container up, and copy the job's files in and out | `placing.rs`, `workspace.rs`, `sessions.rs` |
//! | Remove what was left behind | `sweep.rs` |

mod arrival;
mod backend;
mod container;
mod image;
mod lend;
mod manager;
mod miss;
mod nodes;
mod placing;
mod port;
mod programs;
mod remote;
mod sandbox;
mod service;
mod sessions;
mod site;
mod spec;
mod sweep;
mod workspace;

pub(crate) use backend::SwarmBackend;
pub(crate) use container::create;
pub use nodes::{NodeJob, NodeSummary, nodes};
