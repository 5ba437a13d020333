//! Hooks: which ones an event sets off, what they are told, and their delivery from the outbox.

mod actor;
mod chat;
mod deliver;
mod error;
mod http;
mod metadata;
pub(crate) mod payload;

pub(crate) use actor::{HookActor, HookMsg};
pub(crate) use deliver::Attempt;
pub(crate) use metadata::Metadata;
pub(crate) use payload::HookFacts;
