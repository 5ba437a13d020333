//! The trait through which a runtime starts its processes.

use std::path::Path;

use async_trait::async_trait;
use uuid::Uuid;

use super::api::ApiRoute;
use super::backend::Backend;
use super::command::{Command, JobFile};
use super::transcripts::Transcripts;
use crate::job::{ExitReason, Failure};
use crate::process::{Leftovers, Process, Signal};

/// Starts and stops the processes of one job, in one place.
#[async_trait]
pub(crate) trait Launcher: Send + Sync {
    fn backend(&self) -> &'static dyn Backend;

    fn runs_as_root(&self) -> bool;

    /// A variable as it is set for this job.
    fn variable(&self, name: &str) -> Option<&str>;

    fn api(&self) -> ApiRoute;

    /// The job's workspace, if the host sees it.
    fn workspace(&self) -> Option<&Path>;

    /// A host path as the job sees it.
    fn locate(&self, path: &Path) -> Result<String, Failure>;

    /// Lets the job read the objects that a mirror has now. Returns their folder as the job sees it.
    async fn share_objects(&self, objects: &Path) -> Result<String, Failure> {
        self.locate(objects)
    }

    /// Puts an earlier session where the job's `claude` finds it.
    async fn bring_session(&self, _session: Uuid) -> Result<(), Failure> {
        Ok(())
    }

    /// What the job has written to `metadata_file`, if it works in a copy of the `working_directory`.
    async fn metadata(&self) -> Option<String> {
        None
    }

    /// Replaces a file that the job's command has brought.
    async fn replace_file(&self, file: &JobFile) -> Result<(), Failure>;

    fn transcripts(&self) -> Transcripts;

    async fn spawn(&self, command: Command) -> Result<Process, Failure>;

    /// Whether the way to its processes is broken for now, so that their exit would not be heard of.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// False if its processes have been frozen from outside, and so would never answer.
    async fn can_answer(&self) -> bool {
        true
    }

    /// Whether a launcher that was made now would be the same as this one.
    async fn is_current(&self) -> bool;

    /// Signals all the job's processes.
    async fn signal(&self, signal: Signal);

    /// Kills what the job's last step has left running, and waits until that is gone. The job can then go on.
    async fn end_processes(&self) -> Option<Leftovers>;

    /// Clears up after a job that ended for `reason`. Returns a better explanation for a process that
    /// died, if the launcher has one.
    async fn release(&self, reason: ExitReason) -> Option<Failure>;
}
