//! Publishes a job's change from the host, where the job has no say. Each step can be done again after a crash.

mod access;
mod checked;
mod description;
mod rules;
mod steps;

pub use access::check_repository;
pub(crate) use checked::CheckedChange;
pub(crate) use description::title;
pub(crate) use steps::{check_token, publish};
