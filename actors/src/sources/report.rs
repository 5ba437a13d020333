//! The text of the comment that shows how an issue stands.

use drover_config::{Fleet, WorkSource};

use crate::forge::{MARKER, job_link, quote};
use crate::job::{Assignment, Job, JobStatus, Phase};

/// Quoting can triple it, and GitHub takes 65,536 characters.
const MAX_ANSWER_BYTES: usize = 20_000;
const MAX_ERROR_BYTES: usize = 4_000;

/// What the comment tells that the assignment does not hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Activity {
    pub job_is_running: bool,
    pub feedback_waits_for_budget: bool,
    pub conflict_remains: bool,
}

/// Why a pull request is no longer followed.
#[derive(Clone, Copy)]
pub(super) enum Unfollowed {
    Merged,
    Closed,
    IssueClosed,
    NotPublishing,
}

pub(super) fn marker(assignment: &Assignment) -> String {
    format!("{MARKER}{} -->", assignment.comment.key)
}

pub(super) fn comment(
    fleet: &Fleet,
    assignment: &Assignment,
    source: &WorkSource,
    activity: Activity,
) -> String {
    let Assignment { agent, labels, rounds, outcome, .. } = assignment;
    let (ready, max_rounds) = (&labels.ready, source.max_rounds);
    let pull =
        assignment.pull.as_ref().map(|pull| format!("Pull request: {}\n\n", pull.url)).unwrap_or_default();
    let again = format!("Add the label `{ready}` to start another job.");
    let text = match &assignment.phase {
        Phase::Working(job) => {
            let state = if activity.job_is_running { "running" } else { "queued" };
            let (what, label) = match rounds {
                0 => ("The job".to_owned(), ready),
                _ => (format!("Follow-up job {rounds} of at most {max_rounds}"), &labels.in_progress),
            };
            format!(
                "**{what} is {state}.**\n\n{pull}To cancel it, remove the label `{label}` or close the issue.\n\n\
                 <sub>{} of the drover agent `{agent}`</sub>",
                job_link(fleet, job)
            )
        }
        Phase::Following => {
            let next = if assignment.is_over_budget {
                format!("Feedback there starts no more jobs, as the last has run out of budget. {again}")
            } else if *rounds >= max_rounds {
                format!("Feedback there starts no more jobs, as `max_rounds` is {max_rounds}. {again}")
            } else if activity.feedback_waits_for_budget {
                "Its feedback waits, as the day's budget is spent.".into()
            } else if activity.conflict_remains {
                "**It still conflicts with its base.** A comment there starts a job that tries again.".into()
            } else {
                "A review, a comment, a failed check or a conflict there starts a follow-up job.".into()
            };
            format!("{outcome}\n\n{pull}{next}")
        }
        Phase::Closing | Phase::Closed => outcome.clone(),
    };
    format!("{text}\n\n{}", marker(assignment))
}

/// How the assignment's job has ended.
pub(super) fn of_job(fleet: &Fleet, job: &Job, assignment: &Assignment) -> String {
    let again = match assignment.rounds {
        0 => format!("Add the label `{}` to start another.", assignment.labels.ready),
        _ => "The next follow-up job gets this one's feedback too.".into(),
    };
    let reason = job.exit_reason.map(|reason| reason.to_string()).unwrap_or_default();
    let headline = match (job.status, &job.changes) {
        (JobStatus::Completed, Some(changes)) if changes.published => {
            format!(
                "**The job has completed,** and pushed `{}`.",
                changes.branch.as_deref().unwrap_or_default()
            )
        }
        (JobStatus::Completed, Some(_)) => "**The job has completed,** and pushed nothing.".into(),
        (JobStatus::Completed, None) => "**The job has completed.**".into(),
        (JobStatus::Cancelled, _) => {
            format!("**The job was cancelled.** {again}")
        }
        _ => format!("**The job has failed** (`{reason}`). {again}"),
    };
    let (said, limit) = match &job.error {
        Some(error) => (error.as_str(), MAX_ERROR_BYTES),
        None => (job.summary.as_deref().unwrap_or_default(), MAX_ANSWER_BYTES),
    };
    let rest = if said.len() > limit { "; `drover job` shows the rest" } else { "" };
    let (id, agent, cost) = (job_link(fleet, &job.id), &job.agent, job.cost_usd.unwrap_or_default());
    format!(
        "{headline}\n\n{}\n\n<sub>{id} of the drover agent `{agent}`, ${cost:.2}{rest}</sub>",
        quote(said, limit)
    )
}

/// What follows the last job's report.
pub(super) fn of_pull(why: Unfollowed, url: &str, ready: &str) -> String {
    let again = format!("\n\nTo go on, reopen what is closed, and add the label `{ready}`.");
    let (state, advice) = match why {
        Unfollowed::Merged => ("is merged", ""),
        Unfollowed::Closed => ("was closed without a merge", &*again),
        Unfollowed::IssueClosed => ("is no longer followed, as this issue was closed", &*again),
        Unfollowed::NotPublishing => ("is no longer followed, as the agent does not publish", ""),
    };
    format!("\n\n**The pull request {state}:** {url}{advice}")
}

pub(super) fn of_edited_issue(ready: &str) -> String {
    format!(
        "**No job was started.** This issue has changed since it was labelled, and its author may have edited its text. \
         Read it again, and add the label `{ready}` if it is still to be done."
    )
}
