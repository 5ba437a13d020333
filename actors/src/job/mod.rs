//! A job as plain data: how it is asked for, what it reports, how it ends, and how it is shown.

mod approval;
mod assignment;
mod changes;
mod chat;
mod credential;
mod event;
mod failure_group;
mod id;
mod message;
mod outcome;
mod progress;
mod pull_request;
mod queued;
mod record;
mod request;
mod run;
mod session;
mod status;
mod subject;

pub use approval::{Answer, Approval, Denial};
pub(crate) use approval::{ApprovalDecision, ApprovalRecord, SignedAnswer};
pub(crate) use assignment::{Assignment, LabelState, Phase, PullRequest, StatusComment};
pub use changes::{ChangedFile, JobChanges, Verification};
pub(crate) use chat::{
    Attachment, Buttons, ChatAddress, ChatOrigin, ChatText, MessageId, POST_PATIENCE, PostContent,
};
pub(crate) use credential::{CredentialProblem, LOG_IN};
pub(crate) use event::Entry;
pub use event::{Event, LogLine};
pub use failure_group::FailureGroup;
pub(crate) use failure_group::{cause, gist};
pub use id::JobId;
pub(crate) use message::{MESSAGE_UNREAD, UserMessage};
pub(crate) use outcome::{Outcome, UsageLimit};
pub(crate) use progress::Progress;
pub use pull_request::OpenPullRequest;
pub(crate) use queued::{LaunchOptions, QueuedJob, RetryState, SessionOfJob};
pub use record::{HookResult, HookStatus, Job, Place, TriggerType};
pub(crate) use request::configured_prompt;
pub use request::{JobRequest, Origin, SessionRequest};
pub(crate) use run::{Lineage, PlannedStage};
pub use run::{Run, RunJob, RunStage};
pub(crate) use session::{Session, SessionChoice, SessionHealth, SessionPlan, SessionScope, WorkspaceId};
pub(crate) use status::Failure;
pub use status::{ExitReason, JobStatus};
pub(crate) use subject::Subject;
