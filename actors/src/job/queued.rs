//! A job while it waits for its launch.

use drover_config::AgentName;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::session::SessionChoice;
use super::subject::Subject;

/// A job in the queue. Its prompt stays on disk until it is launched.
#[derive(Clone, Debug)]
pub(crate) struct QueuedJob {
    pub id: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub subject: Option<Subject>,
    pub options: LaunchOptions,
}

/// How a queued job is to be launched. It is stored with the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LaunchOptions {
    pub session: SessionChoice,
    pub no_sandbox: bool,
    /// Whether the prompt holds text from outside, so `@path` and `/command` in it must stay text.
    pub verbatim: bool,
    /// Whether a schedule, a webhook or an issue started it, and not a person who waits for it.
    #[serde(default)]
    pub unattended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited: Option<UsageWaits>,
    /// The job whose session it waits for. While this is set, it stands in for `session`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<SessionOfJob>,
    /// Whether its change had passed the check when a crash cut it off. It then needs no `claude`, and no place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_publishes: bool,
    /// The words by which its pull request names its issue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<String>,
}

/// The session of a job that had none yet when it was asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionOfJob {
    pub job: JobId,
    pub forks: bool,
}

impl LaunchOptions {
    pub fn new(session: SessionChoice) -> Self {
        Self {
            session,
            no_sandbox: false,
            verbatim: false,
            unattended: false,
            waited: None,
            follows: None,
            only_publishes: false,
            issue: None,
        }
    }
}

/// The earlier launches of a job, which a usage limit stopped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UsageWaits {
    pub times: u32,
    pub seconds_run: u64,
    /// Whether its session holds its prompt.
    pub has_begun: bool,
    /// The model whose limit it met, if that was one model's.
    pub model: Option<String>,
}
