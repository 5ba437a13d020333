//! What the tree is given to run a job, and the ticket that it gives back.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use drover_config::{Agent, Fleet};
use tokio::sync::oneshot;

use crate::actor::Reporter;
use crate::gateway::Notice;
use crate::job::{Event, JobId, Place, Progress, SessionPlan};
use crate::launcher::{JobEvent, JobGuard};
use crate::policy::budget::Allowance;
use crate::store::{JobLog, StateDir};
use crate::support::text::shorten;
use crate::usage::Meter;
use crate::workspace::Workspace;

/// Caps the warnings, and the blocked hosts, that are stored for one job.
const MAX_WARNINGS: usize = 100;
const MAX_WARNING_BYTES: usize = 1000;

/// A job keeps the config that it started with, whatever is reloaded meanwhile.
pub(crate) struct Order {
    pub guard: JobGuard,
    pub fleet: Arc<Fleet>,
    pub agent: Arc<Agent>,
    pub state: StateDir,
    pub workspace: Workspace,
    pub log: JobLog,
    pub place: Place,
    pub session: SessionPlan,
    pub prompt_source: PromptSource,
    pub meter: Meter,
    pub allowance: Option<Allowance>,
    pub earlier: UsedBeforeWait,
    pub warned: WarningSet,
}

/// The warnings that a job has been given.
#[derive(Default)]
pub(crate) struct WarningSet(Mutex<HashSet<String>>);

pub(crate) enum PromptSource {
    Given(Prompt),
    /// The order is for a standby, and its ticket's id is no job's.
    Standby(Offers),
}

/// A job, for a standby. Dropping the sender dismisses the standby.
pub(crate) struct Offer {
    pub job: JobId,
    pub log: JobLog,
    pub prompt: Prompt,
}

pub(crate) struct Offers(Mutex<Option<oneshot::Receiver<Offer>>>);

#[derive(Clone, Default)]
pub(crate) struct Prompt {
    pub text: String,
    /// It holds text from outside, so `@path` and `/command` in it must stay text.
    pub verbatim: bool,
}

/// What a job used of its limits before it had to wait for a subscription's reset.
#[derive(Clone, Copy, Default)]
pub(crate) struct UsedBeforeWait {
    pub time: Duration,
    pub turns: u64,
}

impl WarningSet {
    /// Notes the warning. None is new once there are too many.
    fn is_new(&self, warning: &str) -> bool {
        let mut given = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        given.len() < MAX_WARNINGS && given.insert(warning.to_owned())
    }
}

impl Offers {
    pub fn new() -> (oneshot::Sender<Offer>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(Mutex::new(Some(receiver))))
    }

    pub fn take(&self) -> Option<oneshot::Receiver<Offer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Order {
    /// Says something in drover's log, in the job's, and on the job.
    pub fn warn(&self, warning: String) {
        let _ = self.log.append(self.note_warning(warning));
    }

    /// As [`Self::warn`], but leaves the line for the job's log to the caller. Each warning is given once.
    pub fn note_warning(&self, mut warning: String) -> Option<Event> {
        self.log.secrets.redact_in_place(&mut warning);
        shorten(&mut warning, MAX_WARNING_BYTES);
        self.warned.is_new(&warning).then(|| {
            tracing::warn!(agent = %self.agent.name, job = %self.guard.id(), "{warning}");
            self.guard.report(Progress::Warning(warning.clone()));
            Event::warning(warning)
        })
    }

    /// Records the gateway's notices, each once. It does not keep the job from ending.
    pub fn notices(&self) -> Reporter<Notice> {
        let (log, job, said) = (self.log.clone(), self.guard.reporter(), WarningSet::default());
        Reporter::new(move |notice| {
            let (text, progress) = match notice {
                Notice::Overdrawn => return job.report(JobEvent::Overdrawn),
                Notice::Blocked(host, why) => {
                    (why, Progress::Blocked(log.secrets.redact(&host.to_string()).into()))
                }
                Notice::Warning(why) => (why.clone(), Progress::Warning(why)),
            };
            if said.is_new(&text) {
                let _ = log.append([Event::warning(text)]);
                job.report(JobEvent::Progress(progress));
            }
        })
    }
}
