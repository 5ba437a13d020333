//! The supervision policies for containers: reuse, idle timeout and max-count clean-up.
//! `agent/containers.rs` applies them.

use std::cmp::Reverse;

use drover_config::{Agent, Docker, Keep};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::job::{ExitReason, JobStatus};
use crate::workspace::Workspace;

/// How a container goes out of service.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Disposal {
    /// Stopped, and kept for inspection.
    Keep,
    Remove,
}

/// Why a policy has decided as it did.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Reason {
    #[error("it was used last")]
    UsedLast,
    #[error("none is idle")]
    NoneIdle,
    #[error("its job completed, and left it clean")]
    Clean,
    #[error("its job did not complete")]
    JobIncomplete,
    #[error("its job met a limit, or may have left a process")]
    NotClean,
    #[error("`docker.ephemeral` is set")]
    Ephemeral,
    #[error("its config, its image or a mounted file has changed")]
    Outdated,
    #[error("it has stopped, or is paused")]
    Stopped,
    #[error("its agent is winding down")]
    WindingDown,
    #[error("its memory is needed")]
    Evicted,
    #[error("`docker.idle_timeout` has not passed")]
    WithinIdleTimeout,
    #[error("`docker.idle_timeout` has passed")]
    IdleTimeout,
    #[error("`docker.max_containers` is {0}, and it is among the oldest")]
    OverMaxCount(u32),
}

/// What a job that was about to reuse a container found wrong with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Defect {
    Outdated,
    Stopped,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ForJob<K> {
    Reuse(K),
    Create,
}

#[derive(Debug, PartialEq)]
pub(crate) enum AfterJob {
    /// The job ends at once, and [`while_idle`] decides from here on.
    Idle,
    /// The job ends when this is done.
    Dispose(Disposal),
}

#[derive(Debug, PartialEq)]
pub(crate) enum WhileIdle {
    WaitUntil(Instant),
    Dispose(Disposal),
}

/// Reuse: which container a job gets. The one that was used last is taken, so that spare ones run into their
/// timeout.
pub(crate) fn for_job<K>(idle_since: impl IntoIterator<Item = (K, Instant)>) -> (ForJob<K>, Reason) {
    match idle_since.into_iter().max_by_key(|(_, since)| *since) {
        Some((container, _)) => (ForJob::Reuse(container), Reason::UsedLast),
        None => (ForJob::Create, Reason::NoneIdle),
    }
}

/// Reuse: whether a container outlasts its job. `is_clean` means that the job's processes are known to be gone,
/// and that it broke no limit.
pub(crate) fn after_job(spec: &Docker, exit: ExitReason, is_clean: bool) -> (AfterJob, Reason) {
    let disposal = disposal(spec.keep, exit);
    // The next job may need the ports, and a kept container must be stopped by the time that it is named.
    let can_go_later = spec.ports.is_empty() && spec.host_config.is_empty() && disposal == Disposal::Remove;
    let reason = if exit != ExitReason::Success {
        Reason::JobIncomplete
    } else if !is_clean {
        Reason::NotClean
    } else if spec.ephemeral && !can_go_later {
        Reason::Ephemeral
    } else {
        return (AfterJob::Idle, Reason::Clean);
    };
    (AfterJob::Dispose(disposal), reason)
}

/// Reuse: what becomes of an idle container that turns out not to suit its next job.
pub(crate) fn when_defective(spec: &Docker, defect: Defect) -> (Disposal, Reason) {
    let reason = match defect {
        Defect::Outdated => Reason::Outdated,
        Defect::Stopped => Reason::Stopped,
    };
    (disposal_when_idle(spec), reason)
}

/// Idle timeout, and all else that ends a container's wait for a job. `current` is the agent as it is configured
/// now, or `None` if it is winding down.
pub(crate) fn while_idle(
    made_for: &Agent,
    current: Option<&Agent>,
    since: Instant,
    is_evicted: bool,
    now: Instant,
) -> (WhileIdle, Reason) {
    let spec = &made_for.docker;
    let deadline = since + spec.idle_timeout.0;
    let reason = match current {
        _ if spec.ephemeral => Reason::Ephemeral,
        None => Reason::WindingDown,
        Some(agent) if agent.docker != *spec || Workspace::of(agent) != Workspace::of(made_for) => {
            Reason::Outdated
        }
        Some(_) if is_evicted => Reason::Evicted,
        Some(_) if deadline <= now => Reason::IdleTimeout,
        Some(_) => return (WhileIdle::WaitUntil(deadline), Reason::WithinIdleTimeout),
    };
    (WhileIdle::Dispose(disposal_when_idle(spec)), reason)
}

/// Max count: which of an agent's kept containers are removed. They are given with their times of creation.
pub(crate) fn surplus<K>(spec: &Docker, mut kept: Vec<(K, Option<Timestamp>)>) -> (Vec<K>, Reason) {
    let max = spec.max_containers.get();
    kept.sort_by_key(|(_, created)| Reverse(*created));
    let surplus = kept.into_iter().skip(max as usize).map(|(container, _)| container);
    (surplus.collect(), Reason::OverMaxCount(max))
}

/// What `docker.keep` says of a container whose last job ended for `exit`.
pub(crate) fn disposal(keep: Keep, exit: ExitReason) -> Disposal {
    match keep {
        _ if matches!(exit, ExitReason::Interrupted | ExitReason::UsageLimit) => Disposal::Remove,
        Keep::All => Disposal::Keep,
        Keep::Failed if exit.status() == JobStatus::Failed => Disposal::Keep,
        Keep::Failed | Keep::None => Disposal::Remove,
    }
}

/// Only a job that completed leaves its container idle.
fn disposal_when_idle(spec: &Docker) -> Disposal {
    disposal(spec.keep, ExitReason::Success)
}

#[cfg(test)]
mod tests;
