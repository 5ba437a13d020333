//! Checks one of the agent's answers with `verify`, on the commit that would be published.

use drover_config::Verify;

use super::command::{self, Ran};
use super::spec::Prompt;
use crate::checkout::{Committed, JobClone};
use crate::job::{ExitReason, Failure, JobChanges, Progress, Verification};
use crate::launcher::{LaunchContext, Launcher};
use crate::support::text::quote_as_data;

/// How often a job merges what people push to its branch, before it leaves the race to the push.
const MAX_MERGES: u32 = 3;

pub(super) struct Check<'a> {
    pub context: &'a LaunchContext,
    pub launcher: &'a dyn Launcher,
    /// Which of the agent's answers this is, from 1.
    pub attempt: u32,
}

pub(super) enum Checked {
    Passed {
        changes: Option<JobChanges>,
        verification: Option<Verification>,
    },
    /// It has failed with attempts left, and this goes back to the agent.
    Failed(Prompt),
}

impl Check<'_> {
    /// Checks the clone's commit, or else the working directory.
    pub async fn run(&self, committed: Option<(&mut JobClone, Committed)>) -> Result<Checked, Failure> {
        let Some((clone, Committed { changes, rewrote_history })) = committed else {
            return self.verify(None, None).await;
        };
        let kept = format!("`drover diff {}` shows the change", self.context.job.id());
        if let Some(what) = &changes.unfinished {
            return Err(ExitReason::Publish.because(format!("the job has left {what}. {kept}")));
        }
        let publishes = self.context.agent.publish.is_some();
        if rewrote_history && publishes {
            return Err(ExitReason::Publish.because(format!(
                "the change is refused: the job has dropped or rewritten commits that it started from, and drover \
                 never pushes by force. {kept}"
            )));
        }
        // People know a subject's branch from its earlier jobs, and may have pushed to it meanwhile.
        let merges =
            if publishes && self.context.subject.is_some() && !changes.is_empty() { MAX_MERGES } else { 0 };
        let mut checked = self.verify(Some(clone), Some(changes)).await?;
        for _ in 0..merges {
            let Checked::Passed { .. } = checked else { break };
            let Some(merged) = clone.catch_up(self.launcher).await? else { break };
            checked = self.verify(Some(clone), Some(merged)).await?;
        }
        Ok(checked)
    }

    async fn verify(
        &self,
        clone: Option<&JobClone>,
        changes: Option<JobChanges>,
    ) -> Result<Checked, Failure> {
        let Self { context, launcher, attempt } = *self;
        let Some(Verify { command, attempts, timeout, .. }) = context.agent.verify.as_deref() else {
            return Ok(Checked::Passed { changes, verification: None });
        };
        let removed = match clone {
            Some(clone) => clone.remove_ignored(launcher).await?,
            None => None,
        };
        if let Some(paths) = &removed {
            context.job.notice(format!("removed what the commit does not hold: {paths}"));
        }
        context.job.notice(format!("verify, attempt {attempt} of {attempts}: {command}"));
        let ran = command::run(context, launcher, "verify", command, *timeout).await?;
        let result =
            Verification { passed: ran.failure.is_none(), attempts: attempt, output: ran.output.clone() };
        context.job.record(Progress::Verification(result.clone()));

        let Some(how) = &ran.failure else {
            context.job.notice("verify passed".into());
            return Ok(Checked::Passed { changes, verification: Some(result) });
        };
        if attempt >= *attempts {
            let why = format!("`verify` {how}, at attempt {attempt} of {attempts}{}", ran.excerpt());
            return Err(ExitReason::Verify.because(why));
        }
        context.job.notice(format!("verify {how}{}", ran.excerpt()));
        if let Some(clone) = clone {
            clone.restore(launcher).await?;
        }
        Ok(Checked::Failed(feedback(how, &ran, removed)))
    }
}

/// The prompt after a check that has failed. Whatever the agent's own code has printed is data.
fn feedback(how: &str, ran: &Ran, removed: Option<String>) -> Prompt {
    let prompt = format!(
        "The command that checks your work {how}. Fix the cause, and do not weaken the check. \
         Then answer as before, for the whole of your work."
    );
    let removed =
        removed.map(|paths| format!("(Removed before the check, since git ignores them: {paths})\n"));
    let output = removed.unwrap_or_default() + &ran.output;
    Prompt { text: quote_as_data(&prompt, "verify-output", &output), verbatim: true }
}
