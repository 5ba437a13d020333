//! Talks to `claude`: its command line, the two runtimes, its messages, and the verdict on them.

mod approvals;
mod calls;
mod cli;
mod execute;
mod follower;
mod input;
pub(crate) mod invocation;
mod message;
mod missing;
mod output;
mod pump;
mod run;
mod sdk;
mod stdout;
mod steering;
mod verdict;

pub(crate) use cli::Cli;
pub(crate) use execute::{Attempt, RunReport, StopTokens, execute};
pub(crate) use invocation::Conversation;
pub(crate) use pump::{ActorLink, PumpEvent};
pub(crate) use run::Runtime;
pub(crate) use sdk::Sdk;
