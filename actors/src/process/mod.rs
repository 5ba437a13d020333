//! Processes: what a started one looks like, and how those on the host are kept from outliving their job.

mod child;
mod script;
pub(crate) mod sweep;
pub(crate) mod tether;
mod tethered;

pub(crate) use child::{Exit, Leftovers, Process, Signal, Tail};
pub(crate) use script::{Script, ScriptError};
pub(crate) use sweep::JOB_ID;
pub(crate) use tethered::{Tethered, inherit};
