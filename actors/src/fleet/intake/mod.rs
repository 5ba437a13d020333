//! How jobs get into the queue. Nothing is acknowledged before it is committed.
//!
//! Each kind of trigger makes a `Submission`, and a `Batch` is the one way from there into the queue.

mod batch;
mod issues;
mod requests;
mod scheduled;
mod sessions;
mod submission;

pub(crate) use requests::Requests;
pub(crate) use scheduled::{ScheduledRuns, set_paused};
