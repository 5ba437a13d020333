//! A job's own clone. All that touches it runs where the job runs, through the job's launcher, and only a bundle
//! comes back to the host.

mod briefing;
mod cache;
mod job_clone;
mod save;
mod script;
mod start;

pub(crate) use briefing::briefing;
pub(crate) use job_clone::{Committed, JobClone};
pub(crate) use start::{Earlier, EarlierWork};
