//! What an AgentActor is given to run a job.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::checkout::Earlier;
use crate::job::{JobId, SessionPlan};
use crate::launcher::{Backend, LaunchContext};
use crate::store::JobLog;

pub(crate) struct JobSpec {
    pub context: Arc<LaunchContext>,
    pub backend: &'static dyn Backend,
    pub run: RunSpec,
}

/// What `claude` is to do.
pub(crate) struct RunSpec {
    pub session: SessionPlan,
    pub prompt: PromptSource,
    pub used: UsedBeforeWait,
    pub earlier: Earlier,
    /// What people have sent to the job's earlier launches and attempts, oldest first.
    pub messages: Vec<String>,
}

impl RunSpec {
    /// A run with nothing before it.
    pub fn new(session: SessionPlan, prompt: PromptSource) -> Self {
        Self {
            session,
            prompt,
            used: UsedBeforeWait::default(),
            earlier: Earlier::default(),
            messages: Vec::new(),
        }
    }

    pub fn only_publishes(&self) -> bool {
        matches!(self.prompt, PromptSource::Answered)
    }
}

pub(crate) enum PromptSource {
    Given(Prompt),
    /// `prompt` has the session go on with its task. If the session is gone, a fresh one gets `task` itself.
    CarryOn {
        prompt: Prompt,
        task: Prompt,
    },
    /// `claude` starts ahead, and waits to be offered a job. Dropping the sender dismisses it.
    Standby(oneshot::Receiver<Offer>),
    /// `claude` has answered in an earlier launch, and all that is left is to publish the change.
    Answered,
}

/// A job that is offered to a standby.
pub(crate) struct Offer {
    pub job: JobId,
    pub log: JobLog,
    pub prompt: Prompt,
}

#[derive(Clone)]
pub(crate) struct Prompt {
    pub text: String,
    /// Whether it holds text from outside, so that `@path` and `/command` in it must stay text.
    pub verbatim: bool,
}

/// What a job used of its limits before it had to wait for a subscription's reset.
#[derive(Clone, Copy, Default)]
pub(crate) struct UsedBeforeWait {
    pub time: Duration,
    pub turns: u64,
    pub cost_usd: f64,
    /// How many of its answers `verify` has failed.
    pub attempts: u32,
}
