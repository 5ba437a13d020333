//! A job as plain data: how it is asked for, what it reports, how it ends, and how it is shown.

mod approval;
mod assignment;
mod changes;
mod credential;
mod event;
mod id;
mod message;
mod outcome;
mod progress;
mod queued;
mod record;
mod request;
mod run;
mod session;
mod status;
mod subject;

pub use approval::{Answer, Approval, Denial};
pub(crate) use assignment::{Assignment, LabelState, Phase, PullRequest, StatusComment};
pub use changes::{ChangedFile, JobChanges, Verification};
pub(crate) use credential::{CredentialProblem, LOG_IN};
pub(crate) use event::Entry;
pub use event::{Event, LogLine};
pub use id::JobId;
pub(crate) use message::{MESSAGE_UNREAD, UserMessage};
pub(crate) use outcome::{Outcome, UsageLimit};
pub(crate) use progress::Progress;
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
