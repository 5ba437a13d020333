//! A job's last step: releases its launcher, and settles its outcome.

use std::sync::Arc;

use super::claude::RunReport;
use crate::job::{ExitReason, Failure, Outcome};
use crate::launcher::{LaunchContext, Launcher};

/// Settles the outcome. `stopped_for` is why the RuntimeActor stopped the job, if it did, and outranks what
/// `claude` said.
pub(super) async fn collect(
    context: Arc<LaunchContext>,
    launcher: Arc<dyn Launcher>,
    RunReport { mut outcome, stderr, leftovers }: RunReport,
    stopped_for: Option<Failure>,
) -> Outcome {
    let ended_by_itself = stopped_for.is_none();
    if let Some(mut why) = stopped_for {
        if matches!(why.reason, ExitReason::Stalled | ExitReason::Timeout) && !stderr.is_empty() {
            why.message += &format!(". On stderr, claude said: {stderr}");
        }
        // A job that was stopped for another reason says nothing about its session.
        if why.reason != ExitReason::Stalled {
            outcome.session = None;
        }
        outcome.failure = Some(why);
        outcome.summary = None;
    }
    if let Some(warning) = leftovers.and_then(|leftovers| leftovers.warning(outcome.reason())) {
        context.job.warn(warning);
    }
    let cause = launcher.release(outcome.reason()).await;
    if ended_by_itself && outcome.reason() == ExitReason::Error {
        outcome.failure = cause.or(outcome.failure);
    }
    outcome
}
