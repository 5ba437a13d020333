//! A `claude` that is started ahead, and then takes a job if nothing that it has read has changed.

mod handover;
mod snapshot;

pub(crate) use handover::Standby;
