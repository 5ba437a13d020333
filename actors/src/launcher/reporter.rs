//! How a running job reports: to the FleetSupervisor, and into its log.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use drover_config::AgentName;
use tokio::time::Instant;

use super::guard::{JobEvent, JobGuard};
use crate::actor::Reporter;
use crate::gateway::Notice;
use crate::job::{Event, JobId, Progress};
use crate::store::JobLog;
use crate::support::text::shorten;

/// Caps the warnings, and the blocked hosts, that are stored for one job.
const MAX_WARNINGS: usize = 100;
const MAX_WARNING_BYTES: usize = 1000;

pub(crate) struct JobReporter {
    pub guard: JobGuard,
    pub log: JobLog,
    agent: AgentName,
    warnings: WarningSet,
    wait: Mutex<Wait>,
}

/// A job's wait for a place to run.
#[derive(Default)]
struct Wait {
    /// Why it waits now, and since when.
    current: Option<(String, Instant)>,
    earlier: Duration,
}

/// The warnings that a job has been given.
#[derive(Default)]
struct WarningSet(Mutex<HashSet<String>>);

impl JobReporter {
    pub fn new(guard: JobGuard, agent: AgentName, log: JobLog) -> Self {
        Self { guard, log, agent, warnings: WarningSet::default(), wait: Mutex::default() }
    }

    pub fn id(&self) -> &JobId {
        self.guard.id()
    }

    pub fn send(&self, event: JobEvent) {
        self.guard.reporter().report(event);
    }

    /// Adds to the job's record.
    pub fn record(&self, progress: Progress) {
        self.send(JobEvent::Progress(progress));
    }

    /// Puts a remark of drover's in the job's log.
    pub fn notice(&self, text: String) {
        let _ = self.log.append([Event::notice(text)]);
    }

    /// Shows why the job cannot be given a place for now. `None` ends that wait.
    pub fn wait_for(&self, reason: Option<String>) {
        let mut wait = self.wait.lock().unwrap_or_else(PoisonError::into_inner);
        let reason = reason.map(|reason| self.log.secrets.redact(&reason).into_owned());
        if wait.current.as_ref().map(|(reason, _)| reason) == reason.as_ref() {
            return;
        }
        let ended =
            std::mem::replace(&mut wait.current, reason.clone().map(|reason| (reason, Instant::now())));
        wait.earlier += ended.map(|(_, since)| since.elapsed()).unwrap_or_default();
        reason.iter().for_each(|reason| self.notice(format!("waiting: {reason}")));
        self.send(JobEvent::Waiting(reason));
    }

    /// What the job waits for now, and how long its earlier waits have taken.
    pub fn waits(&self) -> (Option<String>, Duration) {
        let wait = self.wait.lock().unwrap_or_else(PoisonError::into_inner);
        (wait.current.as_ref().map(|(reason, _)| reason.clone()), wait.earlier)
    }

    /// Puts a warning in drover's log, in the job's log, and on the job's record. Each is given once.
    pub fn warn(&self, warning: String) {
        let _ = self.log.append(self.note_warning(warning));
    }

    /// As [`Self::warn`], but returns the line for the job's log, for the caller to write.
    pub fn note_warning(&self, mut warning: String) -> Option<Event> {
        self.log.secrets.redact_in_place(&mut warning);
        shorten(&mut warning, MAX_WARNING_BYTES);
        if !self.warnings.insert(&warning) {
            return None;
        }
        tracing::warn!(agent = %self.agent, job = %self.id(), "{warning}");
        self.record(Progress::Warning(warning.clone()));
        Some(Event::warning(warning))
    }

    /// A reporter that records the gateway's notices, each once. It does not keep the job from ending.
    pub fn notices(&self) -> Reporter<Notice> {
        let (log, job, seen) = (self.log.clone(), self.guard.reporter(), WarningSet::default());
        Reporter::new(move |notice| {
            let (text, progress) = match notice {
                Notice::OverBudget => return job.report(JobEvent::OverBudget),
                Notice::Blocked(host, why) => {
                    (why, Progress::Blocked(log.secrets.redact(&host.to_string()).into()))
                }
                Notice::Warning(why) => (why.clone(), Progress::Warning(why)),
            };
            if seen.insert(&text) {
                let _ = log.append([Event::warning(text)]);
                job.report(JobEvent::Progress(progress));
            }
        })
    }
}

impl WarningSet {
    /// Adds the warning. False if it is known, or if there are too many.
    fn insert(&self, warning: &str) -> bool {
        let mut given = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        given.len() < MAX_WARNINGS && given.insert(warning.to_owned())
    }
}
