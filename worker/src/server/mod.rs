//! The worker itself. It has one thread, so it takes one of the sandbox's pids, and it needs no further one to end
//! a job.

mod chores;
mod counters;
mod gateway;
mod install;
mod network;
mod processes;
mod requests;
mod setup;
mod spawn;
mod start;
mod transfer;

pub use start::main;
