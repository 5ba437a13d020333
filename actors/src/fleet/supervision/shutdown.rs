//! Shutdown: admit nothing, let running jobs finish, then cancel them. The queue is kept.

use std::time::Duration;

use tokio::time::Instant;

use crate::actor::Task;
use crate::fleet::{FleetMsg, State, answer};
use crate::job::ExitReason;
use crate::refusal::RefusalCode;

/// Hooks that take longer stay in the outbox, for the next start.
const HOOK_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Shutdown {
    /// When running jobs get cancelled.
    grace: Option<(Instant, Task)>,
    /// When hooks are no longer waited for.
    last_call: Option<(Instant, Task)>,
}

impl State {
    /// A later request can bring the deadline forward, but never put it off.
    pub(crate) fn begin_shutdown(&mut self, grace: Option<Duration>) {
        let first = self.shutdown.is_none();
        let shutdown = self.shutdown.get_or_insert_default();
        if let Some((grace, deadline)) =
            grace.and_then(|grace| Some((grace, Instant::now().checked_add(grace)?)))
            && shutdown.grace.as_ref().is_none_or(|(current, _)| deadline < *current)
        {
            shutdown.grace = Some((deadline, Task::timer(&self.me, grace, FleetMsg::GraceOver)));
            if !self.running.is_empty() && !grace.is_zero() {
                tracing::info!(
                    jobs = self.running.len(),
                    "stopping: running jobs have {} to finish",
                    humantime::format_duration(grace)
                );
            }
        }
        if first {
            self.configure_agents();
            self.stop_standbys();
        }
    }

    pub(crate) fn cancel_running_jobs(&mut self) {
        for id in self.running.keys().cloned().collect::<Vec<_>>() {
            self.stop_job(&id, ExitReason::Cancelled.because("cancelled because drover was stopped"), false);
        }
    }

    /// Without a deadline, the owner is only making way for the next one.
    pub(crate) fn refusal_code(&self) -> RefusalCode {
        let told_to_stop = self.shutdown.as_ref().is_some_and(|shutdown| shutdown.grace.is_some());
        if told_to_stop { RefusalCode::Stopping } else { RefusalCode::HandingOver }
    }

    pub(crate) fn stop_if_drained(&mut self) {
        if self.retiring && self.outbox.is_empty() && self.running.values().all(|job| job.unsaved.is_some()) {
            self.begin_shutdown(None);
        }
        // An outcome that cannot be saved must not hold up the exit. Its job counts as interrupted.
        if self.shutdown.is_none()
            || !self.agents.idle.is_empty()
            || !self.standbys.is_empty()
            || self.running.values().any(|job| job.unsaved.is_none())
        {
            return;
        }
        let last_call = || (Instant::now() + HOOK_GRACE, Task::timer(&self.me, HOOK_GRACE, FleetMsg::Review));
        if let Some(shutdown) = self.shutdown.as_mut().filter(|_| !self.outbox.is_empty())
            && shutdown.last_call.get_or_insert_with(last_call).0 > Instant::now()
        {
            return;
        }
        if !self.outbox.is_empty() {
            tracing::warn!(hooks = self.outbox.len(), "unfinished hooks will run at the next start");
        }
        let code = self.refusal_code();
        for (id, waiters) in self.waiters.drain() {
            let refusal = code.because(match &self.outage {
                Some(outage) if self.running.contains_key(&id) => {
                    format!("the outcome of {id} was not saved: {}", outage.why)
                }
                _ => format!("drover has stopped; {id} stays queued, and runs at the next start"),
            });
            waiters.into_iter().for_each(|reply| answer(reply, Err(refusal.clone())));
        }
        self.me.stop(None);
    }
}
