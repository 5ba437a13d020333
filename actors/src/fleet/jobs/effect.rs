//! What the `JobTable` asks to have done.

use std::collections::VecDeque;
use std::sync::Arc;

use drover_config::{AgentName, Login};

use super::work::Work;
use crate::gateway::Pass;
use crate::job::{Approval, Failure, JobId, Progress};
use crate::usage::Meter;

/// The effects that are yet to be carried out, oldest first. A job's outcome comes after all that it has reported.
pub(super) type Effects = VecDeque<Effect>;

pub(super) enum Effect {
    /// Hand the job to its agent.
    Start(JobId, Box<Work>),
    Stop {
        agent: AgentName,
        guard_id: JobId,
        why: Failure,
        force: bool,
    },
    /// Add to the job's record.
    Record(JobId, Progress),
    /// Add a warning to the job's log and to its record.
    Warn(JobId, String),
    /// Store the job's cost so far, and check the daily budgets.
    Charge(JobId, Meter),
    /// Note the host's login, as a job has found it.
    NoteLogin(Option<Login>),
    /// Have the gateway serve the job.
    Serve(Arc<Pass>),
    /// Set off the hooks for a tool call that waits.
    AnnounceApproval(Box<Approval>),
    /// Read the metadata that the job has left.
    ReadMetadata(JobId),
    /// Store the job's outcome.
    Save(JobId),
    /// Follow up on a job of this agent that has left the table, or on the end of a run that it began.
    Finished(AgentName),
}
