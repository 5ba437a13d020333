//! Shutdown: admit nothing, let running jobs finish, then cancel them. The queue is kept.

use std::time::Duration;

use tokio::time::Instant;

use crate::actor::{Deadline, Reporter};
use crate::refusal::RefusalCode;

/// How long the exit waits for hooks and connectors. What takes longer is left for the next start.
const HOOK_GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Shutdown {
    grace_over: Reporter<()>,
    /// Told when hooks are no longer waited for.
    wake: Reporter<()>,
    phase: Phase,
}

enum Phase {
    Serving,
    /// Serving, until no job runs and no hook is left.
    Retiring,
    Stopping {
        grace: Grace,
        hook_grace: Option<Deadline>,
    },
}

/// How long running jobs may go on.
enum Grace {
    /// To their end, as the owner is only making way for the next one.
    Handover,
    Unlimited,
    Until(Deadline),
}

impl Shutdown {
    /// `grace_over` is told when running jobs are to be cancelled.
    pub fn new(grace_over: Reporter<()>, wake: Reporter<()>) -> Self {
        Self { grace_over, wake, phase: Phase::Serving }
    }

    pub fn has_begun(&self) -> bool {
        matches!(self.phase, Phase::Stopping { .. })
    }

    pub fn is_retiring(&self) -> bool {
        matches!(self.phase, Phase::Retiring)
    }

    pub fn retire(&mut self) {
        if !self.has_begun() {
            self.phase = Phase::Retiring;
        }
    }

    /// Begins the shutdown. A later call can bring its deadline forward, but never put it off.
    pub fn begin(&mut self, new_grace: Option<Duration>, running_jobs: usize) {
        if !self.has_begun() {
            self.phase = Phase::Stopping { grace: Grace::Handover, hook_grace: None };
        }
        let (Phase::Stopping { grace, .. }, Some(time)) = (&mut self.phase, new_grace) else { return };
        if matches!(grace, Grace::Until(current) if current.time_left() <= time) {
            return;
        }
        let allowed;
        (*grace, allowed) = match Instant::now().checked_add(time) {
            None => (Grace::Unlimited, "as long as they need".into()),
            Some(_) => (
                Grace::Until(Deadline::after(&self.grace_over, time, ())),
                humantime::format_duration(time).to_string(),
            ),
        };
        if running_jobs > 0 && !time.is_zero() {
            tracing::info!(jobs = running_jobs, "stopping: running jobs have {allowed} to finish");
        }
    }

    /// The code for a request that comes too late.
    pub fn refusal_code(&self) -> RefusalCode {
        match self.phase {
            Phase::Stopping { grace: Grace::Unlimited | Grace::Until(_), .. } => RefusalCode::Stopping,
            _ => RefusalCode::HandingOver,
        }
    }

    /// Whether drover may exit, now that nothing but `hooks` and the last polls of `connectors` is left. They get a
    /// few seconds from the first call.
    pub fn may_exit(&mut self, hooks: usize, connectors: usize) -> bool {
        let Phase::Stopping { hook_grace, .. } = &mut self.phase else { return false };
        if hooks + connectors == 0 {
            return true;
        }
        let is_over =
            hook_grace.get_or_insert_with(|| Deadline::after(&self.wake, HOOK_GRACE, ())).has_passed();
        if is_over && hooks > 0 {
            tracing::warn!(hooks, "unfinished hooks will run at the next start");
        }
        is_over
    }
}
