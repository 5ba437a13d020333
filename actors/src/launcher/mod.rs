//! Where a job's process runs. A launcher serves any runtime without knowing which.

mod api;
mod attended;
mod backend;
pub(crate) mod backends;
mod command;
pub(crate) mod container;
mod context;
pub(crate) mod credential;
pub(crate) mod docker;
#[cfg(test)]
pub(crate) mod fake;
mod guard;
pub(crate) mod host;
mod interface;
mod locate;
mod reporter;
mod scratch;
mod settings_files;
pub(crate) mod swarm;
mod transcripts;
mod version;
mod worker;
mod zone;

pub(crate) use api::{ApiRoute, BASE_URL};
pub use attended::Attended;
pub(crate) use attended::attend;
pub(crate) use backend::{Backend, SandboxFacts};
pub(crate) use command::{Argument, Command, JobFile, Program};
pub(crate) use context::{Budget, LaunchContext};
pub(crate) use guard::{JobEvent, JobGuard};
pub(crate) use interface::Launcher;
pub use locate::find_claude;
pub(crate) use reporter::JobReporter;
pub(crate) use scratch::Scratch;
pub(crate) use settings_files::settings_files;
pub(crate) use transcripts::Transcripts;
pub use version::ClaudeVersion;
