//! What all the actors are built with.

mod alarm;
#[cfg(debug_assertions)]
mod faults;
mod mailbox;
mod task;
mod watchdog;

pub(crate) use alarm::{Alarm, AlarmClock};
pub(crate) use mailbox::{Handled, Reporter, tell};
pub(crate) use task::{Deadline, Panicked, Task};
pub(crate) use watchdog::Watchdog;
