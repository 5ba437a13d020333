//! Where a job's process runs. A launcher serves any runtime without knowing which.

mod api;
mod command;
pub(crate) mod credential;
pub(crate) mod docker;
mod guard;
mod host;
mod interface;
mod locate;
mod scratch;
pub(crate) mod settings;
mod transcripts;

pub(crate) use api::BASE_URL;
pub(crate) use command::Command;
pub(crate) use guard::{JobEvent, JobGuard};
pub(crate) use host::HostLauncher;
pub(crate) use interface::Launcher;
pub use locate::find_claude;
pub(crate) use scratch::Scratch;
pub(crate) use transcripts::Transcripts;
