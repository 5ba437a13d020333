//! A job's steps in its place: check out, set up, run `claude`, commit and verify. The last three are repeated while
//! the check fails and attempts are left.

use std::sync::Arc;

use drover_config::{Checkout, Timeout, Verify};

use super::claude::{ActorLink, Attempt, PumpEvent, RunReport, Runtime, StopTokens, execute};
use super::command::{self, Ran};
use super::spec::{Prompt, PromptSource, RunSpec, UsedBeforeWait};
use crate::checkout::{CatchUp, EarlierWork, JobClone, briefing};
use crate::job::{Event, ExitReason, Failure, JobChanges, Progress, SessionPlan, Verification};
use crate::launcher::{LaunchContext, Launcher};
use crate::publish::{self, CheckedChange};
use crate::support::text::quote_as_data;
use crate::usage::Usage;

/// How often a job merges what people push to its branch, before it leaves the race to the push.
const MAX_MERGES: u32 = 3;

pub(super) struct Steps {
    pub context: Arc<LaunchContext>,
    pub runtime: &'static dyn Runtime,
    pub launcher: Arc<dyn Launcher>,
    pub actor: ActorLink,
    pub stops: StopTokens,
}

/// How far the steps have got.
#[derive(Default)]
pub(crate) struct Done {
    /// The report of `claude`'s last run, with what all its runs have used.
    pub(super) report: RunReport,
    pub(super) clone: Option<JobClone>,
    /// Whether the clone may hold work that the host has not saved.
    pub(super) has_unsaved_work: bool,
    /// The content of `metadata_file` before `claude` ran, which is not the job's word.
    pub(super) old_metadata: Option<String>,
    /// Set once there is nothing left but to publish.
    pub(super) checked: Option<CheckedChange>,
}

/// What has come of one of the agent's answers.
enum Checked {
    Passed {
        changes: Option<JobChanges>,
        verification: Option<Verification>,
    },
    /// It failed, and this goes back to the agent.
    Failed(Prompt),
}

impl Steps {
    pub async fn take(self, run: RunSpec) -> Box<Done> {
        let mut done = Box::<Done>::default();
        if let Err(failure) = self.take_all(run, &mut done).await {
            done.report.outcome.fail(failure);
        }
        done
    }

    async fn take_all(&self, run: RunSpec, done: &mut Done) -> Result<(), Failure> {
        let (agent, RunSpec { session, prompt, used, earlier }) = (&self.context.agent, run);
        if let Some(spec) = &agent.checkout {
            self.actor.events.report(PumpEvent::Running(false));
            self.unless_stopped(self.prepare(spec, earlier.as_ref(), done)).await?;
        }
        let briefing = briefing(agent, done.clone.as_ref().map(JobClone::branch));
        let mut attempt =
            Attempt { session, prompt, briefing: briefing.clone(), turns_used: used.turns, spent_usd: 0.0 };
        for number in used.attempts + 1.. {
            self.actor.events.report(PumpEvent::Running(true));
            done.has_unsaved_work = true;
            let (actor, stops) = (self.actor.clone(), self.stops.clone());
            let report =
                execute(self.context.clone(), attempt, self.runtime, &*self.launcher, actor, stops).await?;
            done.report.add(report);
            let has_more_steps = agent.checkout.is_some() || agent.verify.is_some();
            let Some(session) = done.report.answered_in.filter(|_| has_more_steps) else { break };

            self.actor.events.report(PumpEvent::Running(false));
            match self.unless_stopped(self.check(number, done)).await? {
                Checked::Passed { changes, verification } => {
                    return self.hand_over(changes, verification, used, done).await;
                }
                Checked::Failed(feedback) => {
                    let (turns_used, spent_usd) = self.check_limits(used, done)?;
                    let (session, prompt) = (SessionPlan::Resume(session), PromptSource::Given(feedback));
                    attempt = Attempt { session, prompt, briefing: briefing.clone(), turns_used, spent_usd };
                }
            }
        }
        Ok(())
    }

    async fn prepare(
        &self,
        spec: &Checkout,
        earlier: Option<&EarlierWork>,
        done: &mut Done,
    ) -> Result<(), Failure> {
        let (context, launcher) = (&self.context, &*self.launcher);
        publish::check_token(context)?;
        let mut clone = JobClone::check_out(context.clone(), launcher, spec, earlier).await?;
        if let Some(setup) = &spec.setup {
            self.log(format!("setup: {setup}"));
            let ran = command::run(context, launcher, "setup", setup, Timeout(None)).await?;
            if let Some(how) = &ran.failure {
                return Err(ExitReason::Setup.because(format!("`checkout.setup` {how}{}", ran.excerpt())));
            }
            clone.note_setup(launcher).await?;
        }
        done.old_metadata = clone.read_metadata(launcher).await;
        done.clone = Some(clone);
        Ok(())
    }

    /// Commits the agent's work, and verifies that commit.
    async fn check(&self, attempt: u32, done: &mut Done) -> Result<Checked, Failure> {
        let (context, launcher) = (&self.context, &*self.launcher);
        // Nothing of the agent's may change a file from here on.
        let leftovers = launcher.end_processes().await.or(done.report.leftovers.take());
        leftovers
            .and_then(|left| left.warning(ExitReason::Success))
            .into_iter()
            .for_each(|text| context.job.warn(text));

        let mut changes = None;
        if let Some(clone) = &mut done.clone {
            let title = publish::title(context, done.report.outcome.summary.as_deref());
            let committed = clone.commit(launcher, &title).await;
            // Whatever has kept this commit from being saved would do so again.
            done.has_unsaved_work = false;
            let committed = committed?;
            if committed.rewrote_history && context.agent.publish.is_some() {
                return Err(ExitReason::Publish.because(format!(
                    "the change is refused: the job has dropped or rewritten commits that it started from, and drover \
                     never pushes by force. `drover diff {}` shows the change",
                    context.job.id()
                )));
            }
            changes = Some(committed.changes);
        }
        let mut merges = 0;
        loop {
            let verification = match &context.agent.verify {
                Some(spec) => match self.verify(spec, attempt, done.clone.as_ref()).await? {
                    Ok(verification) => Some(verification),
                    Err(feedback) => return Ok(Checked::Failed(feedback)),
                },
                None => None,
            };
            let may_have_moved = context.subject.is_some()
                && context.agent.publish.is_some()
                && changes.as_ref().is_some_and(|changes| !changes.is_empty());
            let caught_up = match done.clone.as_mut().filter(|_| may_have_moved && merges < MAX_MERGES) {
                Some(clone) => clone.catch_up(launcher).await?,
                None => CatchUp::NoneNew,
            };
            match caught_up {
                CatchUp::Merged(merged) => (changes, merges) = (Some(merged), merges + 1),
                CatchUp::NoneNew => return Ok(Checked::Passed { changes, verification }),
            }
        }
    }

    /// Runs the user's check. If that fails with attempts left, the inner error is the agent's next prompt.
    async fn verify(
        &self,
        spec: &Verify,
        attempt: u32,
        clone: Option<&JobClone>,
    ) -> Result<Result<Verification, Prompt>, Failure> {
        let (context, launcher) = (&self.context, &*self.launcher);
        let removed = match clone {
            Some(clone) => clone.remove_ignored(launcher).await?,
            None => None,
        };
        removed.iter().for_each(|paths| self.log(format!("removed what the commit does not hold: {paths}")));
        self.log(format!("verify, attempt {attempt} of {}: {}", spec.attempts, spec.command));
        let ran = command::run(context, launcher, "verify", &spec.command, spec.timeout).await?;
        let result =
            Verification { passed: ran.failure.is_none(), attempts: attempt, output: ran.output.clone() };
        context.job.record(Progress::Verification(result.clone()));
        let Some(how) = &ran.failure else {
            self.log("verify passed".into());
            return Ok(Ok(result));
        };
        if attempt >= spec.attempts {
            let why = format!("`verify` {how}, at attempt {attempt} of {}{}", spec.attempts, ran.excerpt());
            return Err(ExitReason::Verify.because(why));
        }
        self.log(format!("verify {how}{}", ran.excerpt()));
        if let Some(clone) = clone {
            clone.restore(launcher).await?;
        }
        Ok(Err(feedback(how, &ran, removed)))
    }

    /// Stores all that publishing needs, and then the cache.
    async fn hand_over(
        &self,
        changes: Option<JobChanges>,
        verification: Option<Verification>,
        used: UsedBeforeWait,
        done: &mut Done,
    ) -> Result<(), Failure> {
        let (context, launcher) = (&self.context, &*self.launcher);
        let Some((clone, changes)) = done.clone.as_ref().zip(changes) else { return Ok(()) };
        let metadata = self.unless_stopped(async { Ok(done.new_metadata(launcher).await) }).await?;
        let outcome = &done.report.outcome;
        let checked = CheckedChange {
            branch: clone.branch().clone(),
            changes,
            verification,
            summary: outcome.summary.clone(),
            usage: outcome.usage.clone(),
            denials: outcome.denials.clone(),
            cost_usd: used.cost_usd + self.usage(done).total.cost_usd,
            metadata,
        };
        let stored = checked.store(&context.state, context.job.id()).await;
        stored.map_err(|error| {
            ExitReason::Publish.because(format!("cannot record the checked change: {error}"))
        })?;
        done.checked = Some(checked);
        self.stops.interrupt.run_until_cancelled(clone.store_cache(launcher)).await;
        Ok(())
    }

    /// The turns that the job has taken, and what it has spent since its launch. Fails if either leaves no room for
    /// another run of `claude`.
    fn check_limits(&self, used: UsedBeforeWait, done: &Done) -> Result<(u64, f64), Failure> {
        let usage = self.usage(done);
        let (turns, spent_usd) = (used.turns.saturating_add(usage.num_turns), usage.total.cost_usd);
        if let Some(allowance) =
            self.context.budget.allowance.filter(|allowance| allowance.is_spent_by(spent_usd))
        {
            return Err(ExitReason::Budget.because(format!("`verify` has failed, and {allowance}")));
        }
        if let Some(limit) = self.context.agent.claude.max_turns.filter(|limit| turns >= limit.get().into()) {
            let why = format!(
                "`verify` has failed, and the job has reached its turn limit of {limit}; raise `max_turns`"
            );
            return Err(ExitReason::MaxTurns.because(why));
        }
        Ok((turns, spent_usd))
    }

    /// What the job has used since its launch, as it will be booked.
    fn usage(&self, done: &Done) -> Usage {
        Usage::settle(done.report.outcome.usage.clone(), Some(self.context.budget.meter.peek()))
            .unwrap_or_default()
    }

    /// Gives a step up if the job is stopped. The RuntimeActor knows why, and has the last word.
    async fn unless_stopped<T>(&self, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let stopped = || Err(ExitReason::Cancelled.because("the job was stopped"));
        self.stops.interrupt.run_until_cancelled(step).await.unwrap_or_else(stopped)
    }

    fn log(&self, notice: String) {
        let _ = self.context.job.log.append([Event::notice(notice)]);
    }
}

impl Done {
    /// What the job has written to `metadata_file` in its clone.
    pub(super) async fn new_metadata(&self, launcher: &dyn Launcher) -> Option<String> {
        self.clone
            .as_ref()?
            .read_metadata(launcher)
            .await
            .filter(|new| self.old_metadata.as_ref() != Some(new))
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
    Prompt {
        text: quote_as_data(&prompt, "verify-output", &(removed.unwrap_or_default() + &ran.output)),
        verbatim: true,
    }
}
