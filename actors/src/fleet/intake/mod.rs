//! How jobs get into the queue. Nothing is acknowledged before it is committed.
//!
//! Each kind of trigger makes a `Submission`, and a `Batch` is the one way from there into the queue. Retries and
//! stages are not asked for, and come from `runs`.

mod batch;
mod chat;
mod issues;
mod requests;
mod rerun;
mod scheduled;
mod sessions;
mod submission;

pub(crate) use requests::Requests;
pub(crate) use scheduled::{ScheduledRuns, set_paused};
