//! How jobs get into the queue. Nothing is acknowledged before it is committed.

mod limits;
mod prompt;
mod requests;
mod scheduled;

pub(crate) use requests::Requests;
pub(crate) use scheduled::{ScheduledRuns, set_paused};
