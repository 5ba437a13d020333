//! Runs one job, in steps. The RuntimeActor moves from one to the next, and decides when the job has to stop.
//!
//! 1. Prepare: waits for the launcher, which decides where the job runs.
//! 2. Run: `steps.rs` checks out and sets up, has `claude/` run `claude` and judge its result, commits and verifies.
//! 3. Collect: releases the launcher, and settles the outcome.
//! 4. Publish: from the host, if the job has a checkout and has succeeded so far.

mod actor;
mod chat;
mod check;
pub(crate) mod claude;
mod collect;
mod command;
mod spec;
mod standby;
mod steps;
#[cfg(test)]
mod tests;

pub(crate) use actor::{Assignment, Prepared, RuntimeActor, RuntimeMsg};
pub(crate) use spec::{JobSpec, Offer, Prompt, PromptSource, RunSpec, UsedBeforeWait};
