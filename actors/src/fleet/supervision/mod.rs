//! The FleetSupervisor's children, and the start and end of the tree.

mod agents;
pub(crate) mod recovery;
mod services;
mod shutdown;

pub(crate) use agents::Agents;
pub(crate) use services::Services;
pub(crate) use shutdown::Shutdown;
