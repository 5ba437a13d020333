//! What a commit and a pull request say about a job.

use serde_json::Value;

use super::checked::CheckedChange;
use crate::forge;
use crate::launcher::LaunchContext;

const MAX_ANSWER_BYTES: usize = 10_000;

/// The title of a job's commit and of its pull request. The summary of a job with an `output` is only its JSON.
pub(crate) fn title(context: &LaunchContext, summary: Option<&str>, output: Option<&Value>) -> String {
    output
        .map_or(summary, |output| output["title"].as_str())
        .and_then(forge::title)
        .unwrap_or_else(|| format!("Changes by {}", context.agent.name))
}

/// Text that only this job's section holds. What an agent writes has its `<` broken up.
pub(super) fn marker(context: &LaunchContext) -> String {
    format!("{}{} -->", forge::MARKER, context.job.id())
}

/// The job's section of the description: its answer, and then what drover itself knows.
pub(super) fn section(context: &LaunchContext, checked: &CheckedChange) -> String {
    let CheckedChange { changes, verification, summary, cost_usd, .. } = checked;
    let check = match context.agent.verify.as_ref().zip(verification.as_ref()) {
        Some((verify, result)) => {
            let command = context.job.log.secrets.redact(&verify.command).replace('`', "'");
            let command = command.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("`{command:.200}` passed, at attempt {} of {}", result.attempts, verify.attempts)
        }
        None => "none is configured".into(),
    };
    let commit = match &changes.head_commit {
        Some(head) if !changes.is_empty() => head,
        _ => "none, as the job changed nothing",
    };
    let issue = context.issue.as_ref().map(|issue| format!("- **Issue:** {issue}\n")).unwrap_or_default();
    format!(
        "{}\n\n{issue}- **Check:** {check}\n- **Commit:** {commit}\n- **Cost:** ${cost_usd:.2}\n- **Job:** {} of the drover agent `{}`\n\n{}",
        forge::quote(summary.as_deref().unwrap_or_default(), MAX_ANSWER_BYTES),
        forge::job_link(&context.fleet, context.job.id()),
        context.agent.name,
        marker(context),
    )
}
