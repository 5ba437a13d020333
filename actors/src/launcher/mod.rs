//! Where a job's process runs. A launcher serves any runtime without knowing which.

mod api;
mod attended;
mod command;
mod context;
pub(crate) mod credential;
pub(crate) mod docker;
mod guard;
mod host;
mod interface;
mod locate;
mod reporter;
mod scratch;
pub(crate) mod settings;
mod transcripts;

pub(crate) use api::{ApiRoute, BASE_URL};
pub use attended::Attended;
pub(crate) use attended::attend;
pub(crate) use command::{Argument, Command, JobFile, Program};
pub(crate) use context::{Budget, LaunchContext};
pub(crate) use guard::{JobEvent, JobGuard};
pub(crate) use host::HostLauncher;
pub(crate) use interface::Launcher;
pub use locate::find_claude;
pub(crate) use reporter::JobReporter;
pub(crate) use scratch::Scratch;
pub(crate) use transcripts::Transcripts;
