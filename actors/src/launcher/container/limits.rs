//! What a job has used of its container's limits.

use std::num::NonZeroU32;

use drover_config::Docker as Spec;
use drover_worker::{Cleanup, Counters};

use super::interface::Condition;
use crate::job::{ExitReason, Failure, Progress};
use crate::launcher::context::LaunchContext;
use crate::process::Leftovers;

pub(in crate::launcher) fn record_peak(context: &LaunchContext, bytes: Option<u64>) {
    bytes
        .into_iter()
        .for_each(|peak| context.job.record(Progress::PeakMemory(peak.min(i64::MAX.unsigned_abs()))));
}

/// Warns of what a job that ended for `reason` has left running, and of the limits that it has met since `before`.
pub(in crate::launcher) fn assess(
    cleanup: Cleanup,
    before: &Counters,
    context: &LaunchContext,
    reason: ExitReason,
) -> Condition {
    let (Cleanup { leftovers, is_complete, counters }, spec) = (cleanup, &context.agent.docker);
    if !leftovers.is_empty()
        && let Some(warning) = Leftovers::Ended(Leftovers::list(leftovers)).warning(reason)
    {
        context.job.warn(warning);
    }
    met(before, &counters, spec).into_iter().for_each(|words| context.job.warn(words));
    let cause = if counters.oom_kills > before.oom_kills {
        Some(out_of_memory(spec))
    } else {
        let message = format!(
            "the container reached its limit of {} processes; raise `docker.pids_limit`",
            spec.pids_limit
        );
        (counters.refused_forks > before.refused_forks).then(|| ExitReason::Sandbox.because(message))
    };
    Condition { is_clean: is_complete && cause.is_none(), cause }
}

pub(in crate::launcher) fn out_of_memory(Spec { memory, .. }: &Spec) -> Failure {
    ExitReason::OutOfMemory
        .because(format!("the container ran out of memory at its limit of {memory}; raise `docker.memory`"))
}

/// The peak of the job that ran between the two readings. It is known only if that job set a new one.
pub(in crate::launcher) fn peak(before: &Counters, after: &Counters) -> Option<u64> {
    after.peak_memory.filter(|peak| Some(*peak) > before.peak_memory)
}

/// The limits that were met between the two readings, in words.
fn met(before: &Counters, after: &Counters, spec: &Spec) -> Vec<String> {
    let limits = [
        (
            after.oom_kills > before.oom_kills,
            format!("a process was killed at the memory limit of {} (`docker.memory`)", spec.memory),
        ),
        (
            after.refused_forks > before.refused_forks,
            format!("the limit of {} processes was reached (`docker.pids_limit`)", spec.pids_limit),
        ),
        (
            after.throttled_periods > before.throttled_periods,
            "the job was slowed by its CPU limit (`docker.cpus`)".to_owned(),
        ),
    ];
    limits.into_iter().filter(|(met, _)| *met).map(|(_, words)| words).collect()
}

/// How many cores a container may use, if that is limited.
pub(in crate::launcher) fn cores(docker: &Spec) -> Option<f64> {
    let period = docker.cpu_period.map_or(100_000, NonZeroU32::get);
    docker.cpus.or(docker.cpu_quota.map(|quota| f64::from(quota.get()) / f64::from(period)))
}
