//! What the model is told about the steps around its work.

use drover_config::Agent;

use super::start::Earlier;
use crate::git::Branch;

/// An addition to the system prompt. `None` if the job has no such steps.
pub(crate) fn briefing(agent: &Agent, branch: Option<&Branch>, earlier: &Earlier) -> Option<String> {
    let mut lines = Vec::new();
    if let Some(Branch { name, base, .. }) = branch {
        lines.push(format!(
            "The working directory is a new clone, on the branch {name}. Files and paths from earlier in this \
             conversation may be gone, so look before you build on them."
        ));
        if earlier.work.as_ref().is_some_and(|work| work.is_own) {
            lines.push(
                "Your earlier commits on this branch and your uncommitted files have been carried over. Any stash, \
                 other branch or ignored file has not."
                    .into(),
            );
        }
        if earlier.dropped.is_some() {
            lines
                .push("The last job on this branch did not complete, and none of its edits are here.".into());
        }
        lines.push(
            "You may commit, and whatever you leave uncommitted is committed for you. Stay on this branch, and do \
             not amend, reset or rebase the commits that it had when you began. Leave no work in a stash or a \
             worktree, and no conflict unresolved. You cannot fetch or push."
                .into(),
        );
        lines.extend(
            base.iter()
                .map(|(base, _)| format!("The branch is meant for origin/{base}, which you may merge.")),
        );
        if agent.output_schema.is_none() {
            lines.push("Begin your final answer with a title for the change, on a line of its own.".into());
        }
    }
    if let Some(publish) = agent.publish.as_ref().filter(|publish| !publish.protected.is_empty()) {
        lines.push(format!(
            "The work is refused if it changes any of these paths: {}",
            publish.protected.join(" ")
        ));
    }
    if let Some(verify) = &agent.verify {
        lines.push(format!("When you have finished, this command checks your work:\n{}", verify.command));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
