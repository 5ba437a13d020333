//! What a listener hears: messages, commands and clicks.

mod attachments;
mod click;
mod command;
mod message;
mod queue;
mod reconnects;
mod route;

pub(super) use click::Click;
pub(super) use command::Command;
pub(super) use queue::{Inlet, start};
pub(super) use reconnects::Reconnects;
