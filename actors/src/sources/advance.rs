//! Takes an assignment one step further: cancels its job or notes its end, follows its pull request, and shows that.

use super::feedback::CONFLICT;
use super::follow::follow;
use super::link::PollError;
use super::memory::Memory;
use super::report::{self, Activity};
use super::show::{close, is_relabelled, show};
use super::tracker::Tracker;
use crate::forge::Issue;
use crate::job::{Assignment, ExitReason, Job, JobStatus, LabelState, Phase, PullRequest};

pub(super) async fn advance(
    tracker: &Tracker,
    memory: &mut Memory,
    mut assignment: Assignment,
) -> Result<(), PollError> {
    let issue =
        tracker.issues.issue(assignment.number).await?.filter(|issue| issue.id == assignment.issue_id);
    let mut activity = Activity::default();
    if let Some(id) = assignment.job().cloned() {
        match tracker.link.read(move |tables| tables.latest_attempt(&id)).await? {
            Some(job) if !job.status.is_final() => {
                if let Some(why) = reason_to_cancel(tracker, &assignment, issue.as_ref()).await? {
                    tracker.link.cancel(job.run_id, format!("cancelled because {why}"));
                    return Ok(());
                }
                activity.job_is_running = job.status == JobStatus::Running;
            }
            ended => {
                note_ending(tracker, &mut assignment, ended.as_ref());
                tracker.link.save(&mut assignment, None).await?;
                memory.note_ending(ended.and_then(|job| job.exit_reason));
            }
        }
    }
    let Some(issue) = issue else { return close(tracker, &mut assignment).await };
    // A job's end is shown first, so that nothing about the pull request can hold that up.
    if assignment.phase == Phase::Following && assignment.labels.state != LabelState::Removed {
        show(tracker, &mut assignment, Some(&issue), activity).await?;
    }
    if assignment.phase == Phase::Following {
        activity = follow(tracker, memory.of(issue.number), &mut assignment, &issue).await?;
    }
    show(tracker, &mut assignment, Some(&issue), activity).await
}

async fn reason_to_cancel(
    tracker: &Tracker,
    assignment: &Assignment,
    issue: Option<&Issue>,
) -> Result<Option<String>, PollError> {
    let Some(issue) = issue else { return Ok(Some("its issue was deleted or moved".into())) };
    let (labels, is_follow_up) = (&assignment.labels, assignment.rounds > 0);
    let removed = |label| Some(format!("the label `{label}` was removed"));
    Ok(match &assignment.pull {
        Some(pull)
            if is_follow_up
                && !tracker.pulls()?.pull_state(pull.number).await?.is_some_and(|pull| pull.is_open()) =>
        {
            Some("its pull request was merged or closed".into())
        }
        _ if !issue.is_open() => Some("its issue was closed".into()),
        _ if labels.state == LabelState::Added && !issue.has_label(&labels.in_progress) => {
            removed(&labels.in_progress)
        }
        _ if is_follow_up || issue.has_label_that_displaces(&labels.in_progress, &labels.ready) => None,
        _ if !issue.has_label(&labels.ready) || is_relabelled(tracker, assignment).await? => {
            removed(&labels.ready)
        }
        _ => None,
    })
}

fn note_ending(tracker: &Tracker, assignment: &mut Assignment, job: Option<&Job>) {
    let Some(job) = job else { return assignment.end_with("**The job's record is gone.**".into()) };
    let pull = job
        .pull_request_url
        .clone()
        .and_then(|url| Some(PullRequest { number: url.rsplit('/').next()?.parse().ok()?, url }));
    assignment.pull = pull.or(assignment.pull.take());
    if job.status == JobStatus::Completed {
        let dealt_with = assignment.attempted.extract_if(.., |key| !key.starts_with(CONFLICT));
        assignment.handled.extend(dealt_with);
    }
    assignment.is_over_budget = job.exit_reason == Some(ExitReason::Budget);
    assignment.end_with(report::of_job(&tracker.fleet, job, assignment));
}
