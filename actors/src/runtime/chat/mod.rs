//! What a job that answers a chat message has beside its prompt: earlier messages, attachments, and a tool that
//! sends a file.

mod earlier;
mod files;
mod prompt;
mod send_file;

pub(super) use prompt::{briefing, clean_up, complete};
pub(super) use send_file::{FileSender, SERVER, TOOL_RULE};
