//! Brings an issue's labels and drover's comment in line with its assignment.

use super::link::PollError;
use super::report::{self, Activity};
use super::take::from_labelling;
use super::tracker::Tracker;
use crate::forge::{ForgeError, Issue, is_same_label};
use crate::job::{Assignment, LabelState, Phase, StatusComment};
use crate::support::text::digest;

/// Each write can be done twice, and is noted only once it has been done.
pub(super) async fn show(
    tracker: &Tracker,
    assignment: &mut Assignment,
    issue: Option<&Issue>,
    activity: Activity,
) -> Result<(), PollError> {
    // A user who may not set labels may still comment.
    let labels = match show_labels(tracker, assignment, issue).await {
        Err(error @ PollError::Forge(ForgeError::Transient { .. })) => return Err(error),
        other => other,
    };
    show_comment(tracker, assignment, activity).await?;
    labels?;
    if assignment.phase == Phase::Closing {
        close(tracker, assignment).await?;
    }
    Ok(())
}

pub(super) async fn close(tracker: &Tracker, assignment: &mut Assignment) -> Result<(), PollError> {
    (assignment.phase, assignment.outcome) = (Phase::Closed, String::new());
    tracker.link.save(assignment, None).await
}

/// `issue` is as it was just read, if it was.
async fn show_labels(
    tracker: &Tracker,
    assignment: &mut Assignment,
    issue: Option<&Issue>,
) -> Result<(), PollError> {
    let wanted = if assignment.job().is_some() { LabelState::Added } else { LabelState::Removed };
    match (wanted, issue) {
        _ if wanted == assignment.labels.state => return Ok(()),
        (LabelState::Added, _) => {
            tracker.issues.add_label(assignment.number, &assignment.labels.in_progress).await?
        }
        (_, Some(issue)) => remove_labels(tracker, assignment, issue).await?,
        // The next poll reads it.
        (_, None) => return Ok(()),
    }
    assignment.labels.state = wanted;
    tracker.link.save(assignment, None).await
}

async fn remove_labels(tracker: &Tracker, assignment: &Assignment, issue: &Issue) -> Result<(), PollError> {
    let (ready, in_progress) = (&assignment.labels.ready, &assignment.labels.in_progress);
    // One that has been set anew asks for another job.
    if issue.has_label(ready) && !is_relabelled(tracker, assignment).await? {
        tracker.issues.remove_label(issue, ready).await?;
    }
    let needs_it = |other: &Assignment| {
        other.job().is_some()
            && is_same_label(&other.labels.in_progress, in_progress)
            && tracker.fleet.agents.get(&other.agent).is_some_and(|agent| agent.work_source.is_some())
    };
    if !tracker.assignments_of(issue.number).await?.iter().any(needs_it) {
        tracker.issues.remove_label(issue, in_progress).await?;
    }
    Ok(())
}

/// Whether the label that the issue has now was set after the one that the assignment is for.
pub(super) async fn is_relabelled(tracker: &Tracker, assignment: &Assignment) -> Result<bool, PollError> {
    let events = tracker.issues.issue_events(assignment.number).await?;
    Ok(from_labelling(&events, &assignment.labels.ready)
        .is_none_or(|since| since[0].id != assignment.labelling))
}

async fn show_comment(
    tracker: &Tracker,
    assignment: &mut Assignment,
    activity: Activity,
) -> Result<(), PollError> {
    let text = |assignment: &Assignment| {
        tracker
            .fleet
            .secrets
            .redact(&report::comment(&tracker.fleet, assignment, &tracker.source, activity))
            .into_owned()
    };
    if assignment.comment.shown == digest(text(assignment)) {
        return Ok(());
    }
    if let Some(id) = assignment.comment.id
        && !tracker.issues.edit_comment(id, &text(assignment)).await?
    {
        // Someone has deleted it, and anyone may have copied its marker.
        assignment.comment = StatusComment::unposted();
        tracker.link.save(assignment, None).await?;
    }
    if assignment.comment.id.is_none() {
        let (body, marker) = (text(assignment), report::marker(assignment));
        assignment.comment.id = Some(tracker.issues.post_comment(assignment.number, &body, &marker).await?);
    }
    assignment.comment.shown = digest(text(assignment));
    tracker.link.save(assignment, None).await
}
