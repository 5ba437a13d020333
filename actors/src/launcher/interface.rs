//! The trait through which a runtime starts its processes.

use std::path::Path;

use async_trait::async_trait;

use super::command::Command;
use super::scratch::Scratch;
use super::transcripts::Transcripts;
use crate::job::{ExitReason, Failure, Place};
use crate::process::{Process, Signal};

#[async_trait]
pub(crate) trait Launcher: Send + Sync {
    fn place(&self) -> Place;

    fn runs_as_root(&self) -> bool;

    /// A variable as it is set for this job.
    fn variable(&self, name: &str) -> Option<&str>;

    /// The API's address as `claude` sees it.
    fn api(&self) -> String;

    /// The API's real address, if [`Self::api`] is that of a relay.
    fn relayed_api(&self) -> Option<&str>;

    /// What `claude` gets in the place of the credential, if that stays outside.
    fn placeholder(&self) -> Option<&str>;

    /// Whether the job reaches only the hosts on a list.
    fn has_host_list(&self) -> bool;

    /// A host path as `claude` sees it.
    fn locate(&self, path: &Path) -> Result<String, Failure>;

    /// A folder for files that `claude` is to read. [`Self::locate`] finds what is in it.
    fn scratch(&self) -> &Scratch;

    fn transcripts(&self) -> Transcripts;

    async fn spawn(&self, command: Command<'_>) -> Result<Process, Failure>;

    /// Whether one that was made now would be the same.
    async fn is_current(&self) -> bool;

    /// Signals all the job's processes.
    async fn signal(&self, signal: Signal);

    /// Clears up after a job that ended for `reason`. Returns a better explanation for a process that
    /// died, if the launcher has one.
    async fn release(&self, reason: ExitReason) -> Option<Failure>;
}
