//! The messages that say how a job has ended.

use drover_config::{Bot, Fleet};

use crate::chat::markup::{self, Parts};
use crate::job::{ExitReason, Job, JobId, JobStatus};

/// The most messages for one answer.
const MAX_PARTS: usize = 20;

pub(super) fn of(job: &Job, bot: &Bot, fleet: &Fleet) -> Vec<String> {
    let (service, error) = (bot.service, job.error.as_deref().unwrap_or_default());
    let body = match (job.status, &job.output, job.summary.as_deref().map(str::trim)) {
        (JobStatus::Completed, Some(output), _) => markup::code(service, &format!("{output:#}")),
        (JobStatus::Completed, _, Some(said)) if !said.is_empty() => {
            markup::markdown(service, said, &fleet.secrets)
        }
        (JobStatus::Completed, ..) => String::new(),
        (JobStatus::Cancelled, ..) => markup::plain(service, &format!("The job was cancelled: {error}")),
        _ => {
            let reason = job.exit_reason.unwrap_or(ExitReason::Error);
            let why = if bot.output.errors { format!(": {error}") } else { ".".into() };
            let failure = markup::plain(service, &format!("The job failed ({reason}){why}"));
            format!("{failure}\n{}", details(&job.id, bot, fleet))
        }
    };
    let body = if body.is_empty() { "The job has completed, and gave no answer." } else { &body };
    let Parts { mut messages, is_cut } = markup::split(body, markup::limit(service), MAX_PARTS);
    let cut =
        is_cut.then(|| format!("The answer is too long, and is cut here. {}", details(&job.id, bot, fleet)));
    let footer: Vec<_> = cut.into_iter().chain(footer(job, bot)).collect();
    if !footer.is_empty() {
        let last = format!("{}\n\n{}", messages.pop().unwrap_or_default(), footer.join("\n"));
        messages.extend(markup::split(&last, markup::limit(service), MAX_PARTS).messages);
    }
    messages
}

/// Where the rest can be read.
pub(super) fn details(job: &JobId, bot: &Bot, fleet: &Fleet) -> String {
    match fleet.settings.web.job_url(job.as_str()) {
        Some(url) => markup::link(bot.service, "Open the job", &url),
        None => format!("See `drover job {job}`."),
    }
}

fn footer(job: &Job, bot: &Bot) -> impl Iterator<Item = String> {
    let pull =
        job.pull_request_url.as_ref().map(|url| markup::link(bot.service, "Open the pull request", url));
    let pushed =
        job.changes.as_ref().filter(|changes| changes.published).and_then(|changes| changes.branch.as_ref());
    let work = pull.or(pushed.map(|branch| markup::plain(bot.service, &format!("Pushed to `{branch}`."))));
    let mut denied: Vec<_> = job.permission_denials.iter().map(|denial| denial.tool.as_str()).collect();
    denied.sort_unstable();
    denied.dedup();
    let denied = (!denied.is_empty()).then(|| {
        markup::plain(bot.service, &format!("The agent was denied calls of {:.300}.", denied.join(", ")))
    });
    let summary = job.duration_seconds.filter(|_| bot.output.result_summary).map(|seconds| {
        let turns = job.usage.as_ref().map_or(0, |usage| usage.num_turns);
        format!("{seconds:.1} s, {turns} turns, ${:.4}", job.cost_usd.unwrap_or_default())
    });
    [work, denied, summary].into_iter().flatten()
}
