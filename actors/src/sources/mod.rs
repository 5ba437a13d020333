//! Work that comes from outside: labelled issues, and the feedback on their pull requests.
//!
//! A ConnectorActor times the polls of one agent's `work_source`. Each poll compares the forge with the agent's
//! stored assignments, and takes whatever step is missing. So a poll can be cut off anywhere, and the next carries on.
//! It reads the store itself, and asks the FleetSupervisor for each write.

mod access;
mod actor;
mod advance;
mod feedback;
mod follow;
mod link;
mod memory;
mod poll;
mod prompt;
mod report;
mod show;
mod take;
mod tracker;
mod trust;

pub use access::{WorkSourceCheck, check_work_source};
pub(crate) use actor::{ConnectorActor, ConnectorMsg};
pub(crate) use link::{ConnectorEvent, IssueJob};
pub(crate) use tracker::ConnectorSetup;
