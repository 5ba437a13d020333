//! Git on the host. It runs only in repositories that no job can write: a mirror of the user's, and a quarantine for
//! what a job hands over.

mod branch;
mod command;
mod mirror;
mod quarantine;
mod remote;

pub(crate) use branch::{Branch, Commit};
pub(crate) use command::{GitError, check_version};
pub(crate) use mirror::{Mirror, Refs};
pub(crate) use quarantine::{Entry, Quarantine};
pub(crate) use remote::{PushError, Remote};
