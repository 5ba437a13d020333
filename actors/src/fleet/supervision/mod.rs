//! The FleetSupervisor's children, and the start and end of the tree.

mod agents;
mod chats;
mod connectors;
pub(crate) mod recovery;
mod service;
mod services;
mod shutdown;

pub(crate) use agents::Agents;
pub(crate) use chats::{ChatId, Chats};
pub(crate) use connectors::Connectors;
pub(crate) use services::Services;
pub(crate) use shutdown::Shutdown;
