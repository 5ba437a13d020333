//! What a listener hears: messages, commands and clicks.

mod attachments;
mod click;
mod command;
mod history;
mod inlet;
mod message;
mod queue;
mod reconnects;
mod route;

pub(super) use click::Click;
pub(super) use command::Command;
pub(crate) use command::is_command;
pub(super) use inlet::Inlet;
pub(super) use queue::start;
pub(super) use reconnects::Reconnects;
