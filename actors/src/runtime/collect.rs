//! A job's last step in its place: saves what it has left, releases its launcher, and settles its outcome.

use std::sync::Arc;
use std::time::Duration;

use super::chat;
use super::claude::RunReport;
use super::steps::Done;
use crate::job::{ExitReason, Failure, Outcome};
use crate::launcher::{LaunchContext, Launcher};
use crate::publish::CheckedChange;
use crate::support::awake;

/// How long a job that has failed or was stopped is given to hand over its work.
const SALVAGE_DEADLINE: Duration = Duration::from_secs(60);

/// An outcome, with the change that is yet to be published if it is a success.
pub(crate) type Collected = (Outcome, Option<CheckedChange>);

/// Settles the outcome. `stopped_for` is why the RuntimeActor stopped the job, if it did, and outranks what
/// `claude` said.
pub(super) async fn collect(
    context: Arc<LaunchContext>,
    launcher: Arc<dyn Launcher>,
    mut done: Box<Done>,
    stopped_for: Option<Failure>,
) -> Collected {
    chat::clean_up(&context, &*launcher).await;
    let metadata = match &done.checked {
        Some(checked) => checked.metadata.clone(),
        None if done.clone.is_none() => launcher.metadata().await,
        None => salvage(&context, &*launcher, &mut done).await,
    };
    let Done { report: RunReport { mut outcome, stderr, leftovers, .. }, checked, step, .. } = *done;
    outcome.metadata = metadata;
    let ended_by_itself = stopped_for.is_none();
    if let Some(mut why) = stopped_for {
        if matches!(why.reason, ExitReason::Stalled | ExitReason::Timeout) {
            match step {
                Some(step) => why.message += &format!(". It was in {step}"),
                None if !stderr.is_empty() => why.message += &format!(". On stderr, claude said: {stderr}"),
                None => {}
            }
        }
        // A job that was stopped for another reason says nothing about its session.
        if why.reason != ExitReason::Stalled {
            outcome.session = None;
        }
        outcome.fail(why);
    }
    if let Some(warning) = leftovers.and_then(|leftovers| leftovers.warning(outcome.reason())) {
        context.job.warn(warning);
    }
    let cause = launcher.release(outcome.reason()).await;
    if ended_by_itself && outcome.reason() == ExitReason::Error {
        outcome.failure = cause.or(outcome.failure);
    }
    let checked = checked.filter(|_| outcome.failure.is_none());
    (outcome, checked)
}

/// Saves the work in a clone that is about to go, and returns the job's metadata.
async fn salvage(context: &LaunchContext, launcher: &dyn Launcher, done: &mut Done) -> Option<String> {
    let work = async {
        launcher.end_processes().await;
        if let Some(clone) = done.clone.as_mut().filter(|_| done.has_unsaved_work) {
            let committed =
                clone.commit(launcher, "Unfinished work").await.map_err(|failure| failure.message)?;
            if let Some(what) = committed.changes.unfinished {
                context.job.warn(format!("the job was interrupted, and had left {what}"));
            }
        }
        Ok(done.new_metadata(launcher).await)
    };
    let saved =
        awake::timeout(SALVAGE_DEADLINE, work).await.unwrap_or_else(|| Err("git took too long".to_owned()));
    saved
        .inspect_err(|why| context.job.warn(format!("the job's latest work is not in its diff: {why}")))
        .ok()?
}
