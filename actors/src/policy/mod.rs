//! The decisions that the actors act on, as pure functions: facts and the time in, a decision and its
//! reason out.

pub(crate) mod admission;
pub(crate) mod backoff;
pub(crate) mod budget;
pub(crate) mod clock;
pub(crate) mod containers;
pub(crate) mod egress;
pub(crate) mod identify;
pub(crate) mod memory;
pub(crate) mod polling;
pub(crate) mod queue;
pub(crate) mod rejections;
pub(crate) mod restart;
pub(crate) mod retry;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod session;
pub(crate) mod usage_limit;
