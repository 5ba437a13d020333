//! Runs one job, in steps. The RuntimeActor moves from one to the next, and decides when the job has to stop.
//!
//! 1. Prepare: waits for the launcher, which decides where the job runs.
//! 2. Run: `claude/` starts `claude` through the launcher, talks to it, and judges its result.
//! 3. Collect: releases the launcher, and settles the outcome.

mod actor;
pub(crate) mod claude;
mod collect;
mod spec;
mod standby;
#[cfg(test)]
mod tests;

pub(crate) use actor::{Assignment, Prepared, RuntimeActor, RuntimeMsg};
pub(crate) use spec::{JobSpec, Offer, Prompt, PromptSource, RunSpec, UsedBeforeWait};
