//! The FleetSupervisor: accepts jobs, admits them, records how they end, and supervises the agents.
//!
//! `supervisor.rs` routes each message to a part. A part has private fields, owns its timers, and is lent the
//! others that it needs.

mod approvals;
mod budgets;
mod context;
mod handle;
mod intake;
mod jobs;
mod link;
mod message;
mod outbox;
mod outcomes;
mod pauses;
mod pruner;
mod pull_watch;
pub(crate) mod reload;
mod reply;
mod runs;
mod supervision;
mod supervisor;
mod writer;

pub use context::Mode;
pub use handle::FleetHandle;
pub(crate) use supervision::recovery::abandon_work;
