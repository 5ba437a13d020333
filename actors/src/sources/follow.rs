//! Takes an assignment one step further: through its job, and then through the life of its pull request.

use std::time::Duration;

use tokio::time::Instant;

use super::feedback::Feedback;
use super::link::{IssueJob, PollError};
use super::memory::{IssueMemory, Memory};
use super::prompt;
use super::report::{self, Activity};
use super::show::{close, is_relabelled, show};
use super::tracker::Tracker;
use crate::forge::{Issue, PullState};
use crate::git::Branch;
use crate::job::{Assignment, ExitReason, Job, JobId, JobStatus, LabelState, PullRequest, Stage};
use crate::refusal::RefusalCode;

/// How long feedback must have stayed the same, so that what arrives together is one job.
const QUIET: Duration = Duration::from_secs(3);

pub(super) async fn advance(
    tracker: &Tracker,
    memory: &mut Memory,
    mut assignment: Assignment,
) -> Result<(), PollError> {
    let issue = tracker.issues.issue(assignment.number).await?;
    let mut activity = Activity::default();
    if let Some(id) = assignment.job().cloned() {
        match tracker.link.read(move |tables| tables.job(&id)).await? {
            Some(job) if !job.status.is_final() => {
                if let Some(why) = reason_to_cancel(tracker, &assignment, issue.as_ref()).await? {
                    tracker.link.cancel(job.id, format!("cancelled because {why}"));
                    return Ok(());
                }
                activity.job_is_running = job.status == JobStatus::Running;
            }
            ended => {
                note_ending(&mut assignment, ended.as_ref());
                tracker.link.save(&mut assignment, None).await?;
                memory.note_ending(ended.and_then(|job| job.exit_reason));
            }
        }
    }
    let Some(issue) = issue else { return close(tracker, &mut assignment).await };
    // A job's end is shown first, so that nothing about the pull request can hold that up.
    if assignment.stage == Stage::Following && assignment.labels.state != LabelState::Removed {
        show(tracker, &mut assignment, Some(&issue), activity).await?;
    }
    if assignment.stage == Stage::Following {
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
        _ if is_follow_up => None,
        _ if !issue.has_label(&labels.ready) || is_relabelled(tracker, assignment).await? => {
            removed(&labels.ready)
        }
        _ => None,
    })
}

fn note_ending(assignment: &mut Assignment, job: Option<&Job>) {
    let Some(job) = job else { return assignment.end_with("**The job's record is gone.**".into()) };
    let pull = job
        .pull_request_url
        .clone()
        .and_then(|url| Some(PullRequest { number: url.rsplit('/').next()?.parse().ok()?, url }));
    assignment.pull = pull.or(assignment.pull.take());
    if job.status == JobStatus::Completed {
        assignment.handled.append(&mut assignment.attempted);
    }
    assignment.is_over_budget = job.exit_reason == Some(ExitReason::Budget);
    assignment.end_with(report::of_job(job, &assignment.labels.ready));
}

async fn follow(
    tracker: &Tracker,
    memory: &mut IssueMemory,
    assignment: &mut Assignment,
    issue: &Issue,
) -> Result<Activity, PollError> {
    let Some(PullRequest { number, url }) = assignment.pull.clone() else { return Ok(Activity::default()) };
    let pending = memory.pull.pending.take();
    let last_word = match tracker.pulls()?.pull_state(number).await? {
        Some(pull) if pull.is_open() && !issue.is_open() => "is no longer followed, as this issue is closed",
        Some(pull) if pull.is_open() && tracker.agent.publish.is_none() => {
            "is no longer followed, as the agent does not publish"
        }
        Some(pull) if pull.is_open() => {
            if assignment.is_over_budget || assignment.rounds >= tracker.source.max_rounds {
                return Ok(Activity::default());
            }
            let feedback = Feedback::gather(tracker, memory, assignment, (number, &pull)).await?;
            let keys = &feedback.keys() - &assignment.attempted;
            let since =
                pending.filter(|(known, _)| *known == keys).map_or_else(Instant::now, |(_, since)| since);
            memory.pull.pending = (!keys.is_empty()).then_some((keys, since));
            if memory.pull.pending.is_none() || since.elapsed() < QUIET {
                return Ok(Activity::default());
            }
            return start_follow_up(tracker, assignment, &pull, feedback).await;
        }
        Some(pull) if pull.is_merged => {
            delete_branch(tracker, &pull).await?;
            assignment.pull = None;
            "is merged"
        }
        _ => {
            assignment.pull = None;
            "was closed without a merge"
        }
    };
    assignment.outcome += &format!("\n\n**The pull request {last_word}:** {url}");
    assignment.stage = Stage::Closing;
    tracker.link.save(assignment, None).await.map(|()| Activity::default())
}

async fn start_follow_up(
    tracker: &Tracker,
    assignment: &mut Assignment,
    pull: &PullState,
    feedback: Feedback,
) -> Result<Activity, PollError> {
    if let Err(refusal) = tracker.link.check_room().await {
        return Ok(Activity {
            feedback_waits_for_budget: refusal.code == RefusalCode::BudgetSpent,
            ..Activity::default()
        });
    }
    let base = feedback.has_conflict().then_some(pull.base.branch.as_str());
    let (text, keys) = feedback.into_text(tracker).await?;
    let job = IssueJob {
        id: JobId::mint(),
        prompt: prompt::for_feedback(&tracker.agent, &tracker.source, assignment.number, base),
        outside_text: ("feedback", text),
        reference: tracker.reference_to(assignment.number),
    };
    assignment.begin(job.id.clone());
    assignment.rounds += 1;
    assignment.attempted.extend(keys);
    tracker.link.save(assignment, Some(job)).await.map(|()| Activity::default())
}

/// The issue's next job then starts from the base. A branch that may not be deleted does no harm.
async fn delete_branch(tracker: &Tracker, pull: &PullState) -> Result<(), PollError> {
    let Some(merged) = pull.head.commit().filter(|_| pull.head.branch.starts_with(Branch::PREFIX)) else {
        return Ok(());
    };
    match tracker.pulls()?.delete_branch(&pull.head.branch, merged.as_str()).await {
        Err(error) if error.has_status(&[403, 409, 422, 423]) => {
            tracing::warn!(agent = %tracker.agent.name, "cannot delete {}: {error}", pull.head.branch);
            Ok(())
        }
        other => Ok(other?),
    }
}
