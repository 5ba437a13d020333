//! Follows an issue's pull request: starts a job for its feedback, and cleans up once it has ended.

use std::time::Duration;

use tokio::time::Instant;

use super::feedback::Feedback;
use super::link::{IssueJob, PollError};
use super::memory::IssueMemory;
use super::prompt;
use super::report::{self, Activity, Unfollowed};
use super::tracker::Tracker;
use crate::forge::{Issue, PullState};
use crate::git::Branch;
use crate::job::{Assignment, JobId, Phase, PullRequest};
use crate::refusal::RefusalCode;

/// How long feedback must have stayed the same, so that what arrives together is one job.
const QUIET: Duration = Duration::from_secs(3);

pub(super) async fn follow(
    tracker: &Tracker,
    memory: &mut IssueMemory,
    assignment: &mut Assignment,
    issue: &Issue,
) -> Result<Activity, PollError> {
    let Some(PullRequest { number, url }) = assignment.pull.clone() else { return Ok(Activity::default()) };
    let why = match tracker.pulls()?.pull_state(number).await? {
        Some(pull) if pull.is_open() && !issue.is_open() => Unfollowed::IssueClosed,
        Some(pull) if pull.is_open() && tracker.agent.publish.is_none() => Unfollowed::NotPublishing,
        Some(pull) if pull.is_open() => {
            return answer_feedback(tracker, memory, assignment, (number, &pull)).await;
        }
        Some(pull) if pull.is_merged => delete_branch(tracker, &pull).await.map(|()| Unfollowed::Merged)?,
        _ => Unfollowed::Closed,
    };
    assignment.pull.take_if(|_| matches!(why, Unfollowed::Merged | Unfollowed::Closed));
    assignment.outcome += &report::of_pull(why, &url, &assignment.labels.ready);
    assignment.phase = Phase::Closing;
    tracker.link.save(assignment, None).await.map(|()| Activity::default())
}

async fn answer_feedback(
    tracker: &Tracker,
    memory: &mut IssueMemory,
    assignment: &mut Assignment,
    (number, pull): (u64, &PullState),
) -> Result<Activity, PollError> {
    let pending = memory.pull.pending.take();
    if assignment.is_over_budget || assignment.rounds >= tracker.source.max_rounds {
        return Ok(Activity::default());
    }
    let feedback = Feedback::gather(tracker, memory, assignment, (number, pull)).await?;
    let keys = &feedback.keys() - &assignment.attempted;
    let since = pending.filter(|(known, _)| *known == keys).map_or_else(Instant::now, |(_, since)| since);
    memory.pull.pending = (!keys.is_empty()).then_some((keys, since));
    if memory.pull.pending.is_none() || since.elapsed() < QUIET {
        return Ok(Activity { conflict_remains: feedback.conflict_remains, ..Activity::default() });
    }
    start_follow_up(tracker, assignment, pull, feedback).await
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
