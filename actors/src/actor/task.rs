//! Work that an actor must not wait for.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::mailbox::Recipient;

/// A task that is aborted when it is dropped.
pub(crate) struct Task {
    handle: AbortOnDropHandle<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("a task panicked: {0}")]
pub(crate) struct Panicked(String);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { handle: AbortOnDropHandle::new(tokio::spawn(work)) }
    }

    /// Runs `work`, and sends its result or its panic to `actor`.
    pub fn run<T, M>(
        actor: &impl Recipient<M>,
        work: impl Future<Output = T> + Send + 'static,
        report: impl FnOnce(Result<T, Panicked>) -> M + Send + 'static,
    ) -> Self {
        let actor = actor.clone();
        Self::spawn(async move {
            let result = AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                Panicked(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default().to_owned())
            });
            actor.deliver(report(result));
        })
    }

    /// As [`Self::run`], for work that blocks. Such work runs to its end even if the task is dropped.
    pub fn blocking<T: Send + 'static, M>(
        actor: &impl Recipient<M>,
        work: impl FnOnce() -> T + Send + 'static,
        report: impl FnOnce(Result<T, Panicked>) -> M + Send + 'static,
    ) -> Self {
        let (actor, work) = (actor.clone(), tokio::task::spawn_blocking(work));
        Self::spawn(async move {
            let result = work.await.map_err(|error| Panicked(error.to_string()));
            actor.deliver(report(result));
        })
    }

    /// Lets the task run to its end without an owner.
    pub fn detach(self) {
        self.handle.detach();
    }

    /// Sends `message` after `delay`.
    ///
    /// A message may already be queued when its timer is dropped, so its handler must look at the
    /// actor's state and not assume that something is due.
    pub fn timer<M: Send + 'static>(actor: &impl Recipient<M>, delay: Duration, message: M) -> Self {
        Self::run(actor, tokio::time::sleep(delay), |_| message)
    }
}

/// A point in time, at which a message is sent.
pub(crate) struct Deadline {
    at: Instant,
    _timer: Task,
}

impl Deadline {
    pub fn after<M: Send + 'static>(actor: &impl Recipient<M>, delay: Duration, message: M) -> Self {
        Self { at: Instant::now() + delay, _timer: Task::timer(actor, delay, message) }
    }

    pub fn time_left(&self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    pub fn has_passed(&self) -> bool {
        self.time_left().is_zero()
    }
}
