//! A job while it waits for its launch.

use drover_config::AgentName;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::session::SessionChoice;

/// A job in the queue. Its prompt stays on disk until it is launched.
#[derive(Clone, Debug)]
pub(crate) struct QueuedJob {
    pub id: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub options: LaunchOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LaunchOptions {
    pub session: SessionChoice,
    pub no_sandbox: bool,
    /// The prompt holds text from outside, so `@path` and `/command` in it must stay text.
    pub verbatim: bool,
    /// A schedule or a webhook started it, and not a person.
    #[serde(default)]
    pub unattended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited: Option<UsageWaits>,
    /// While this is set, it stands in for `session`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<SessionOfJob>,
}

/// A wish for the session of a job that had none yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionOfJob {
    pub job: JobId,
    pub forks: bool,
}

impl LaunchOptions {
    pub fn new(session: SessionChoice) -> Self {
        Self { session, no_sandbox: false, verbatim: false, unattended: false, waited: None, follows: None }
    }
}

/// A job that has run before, and was stopped by a usage limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UsageWaits {
    pub times: u32,
    pub seconds_run: u64,
    /// Its session holds its prompt.
    pub has_begun: bool,
    /// The model whose limit it met, if that was one model's.
    pub model: Option<String>,
}
