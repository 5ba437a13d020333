//! A job's steps in its place: check out, set up, run `claude`, commit and verify. The last three are repeated while
//! the check fails and attempts are left.

use std::sync::Arc;

use drover_config::{Checkout, Timeout};

use super::check::{Check, Checked};
use super::claude::{ActorLink, Attempt, PumpEvent, RunReport, Runtime, StopTokens, execute};
use super::spec::{PromptSource, RunSpec, UsedBeforeWait};
use super::{chat, command};
use crate::checkout::{EarlierWork, JobClone, briefing};
use crate::job::{ExitReason, Failure, JobChanges, Outcome, SessionPlan, Verification};
use crate::launcher::{LaunchContext, Launcher};
use crate::publish::{self, CheckedChange};
use crate::usage::Usage;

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
    /// The step that was last begun, unless that is a run of `claude`.
    pub(super) step: Option<&'static str>,
    /// Set once there is nothing left but to publish.
    pub(super) checked: Option<CheckedChange>,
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
        let (agent, RunSpec { session, mut prompt, used, earlier, messages }) = (&self.context.agent, run);
        if let Some(spec) = &agent.checkout {
            self.actor.events.report(PumpEvent::Running(false));
            done.step = Some("its checkout or `setup`");
            self.unless_stopped(self.prepare(spec, earlier.work.as_ref(), done)).await?;
            if let Some(job) = &earlier.dropped {
                self.context
                    .job
                    .warn(format!("the job starts without the change of {job}, which did not complete"));
            }
        }
        if self.context.chat.is_some() {
            self.actor.events.report(PumpEvent::Running(false));
            done.step = Some("the fetching of its message's attachments and history");
            self.unless_stopped(chat::complete(&self.context, &*self.launcher, session, &mut prompt)).await?;
        }
        if let Some(session) = session.existing() {
            self.unless_stopped(self.launcher.bring_session(session)).await?;
        }
        let briefing = briefing(agent, done.clone.as_ref().map(JobClone::branch), &earlier);
        let briefing = briefing
            .into_iter()
            .chain(chat::briefing(&self.context))
            .chain(recap(&messages))
            .reduce(|all, more| format!("{all}\n\n{more}"));
        let mut attempt =
            Attempt { session, prompt, briefing: briefing.clone(), turns_used: used.turns, spent_usd: 0.0 };
        for number in used.attempts + 1.. {
            self.actor.events.report(PumpEvent::Running(true));
            (done.step, done.has_unsaved_work) = (None, true);
            let (actor, stops) = (self.actor.clone(), self.stops.clone());
            let report =
                execute(self.context.clone(), attempt, self.runtime, &*self.launcher, actor, stops).await?;
            done.report.add(report);
            let has_more_steps = agent.checkout.is_some() || agent.verify.is_some();
            let Some(session) = done.report.answered_in.filter(|_| has_more_steps) else { break };

            self.actor.events.report(PumpEvent::Running(false));
            done.step = Some("its commit or `verify`");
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
            context.job.notice(format!("setup: {setup}"));
            let ran = command::run(context, launcher, "setup", setup, Timeout(None)).await?;
            if let Some(how) = &ran.failure {
                return Err(ExitReason::Setup.because(format!("`checkout.setup` {how}{}", ran.excerpt())));
            }
            clone.note_setup(launcher).await?;
        }
        clone.resume(launcher).await?;
        done.old_metadata = clone.read_metadata(launcher).await;
        done.clone = Some(clone);
        Ok(())
    }

    /// Commits the agent's work, and verifies that commit.
    async fn check(&self, attempt: u32, done: &mut Done) -> Result<Checked, Failure> {
        let (context, launcher) = (&*self.context, &*self.launcher);
        // Nothing of the agent's may change a file from here on.
        let leftovers = launcher.end_processes().await.or(done.report.leftovers.take());
        if let Some(warning) = leftovers.and_then(|left| left.warning(ExitReason::Success)) {
            context.job.warn(warning);
        }
        let mut committed = None;
        if let Some(clone) = &mut done.clone {
            let Outcome { summary, output, .. } = &done.report.outcome;
            let result =
                clone.commit(launcher, &publish::title(context, summary.as_deref(), output.as_ref())).await;
            // Whatever has kept this commit from being saved would do so again.
            done.has_unsaved_work = false;
            committed = Some(result?);
        }
        Check { context, launcher, attempt }.run(done.clone.as_mut().zip(committed)).await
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
            output: outcome.output.clone(),
            usage: outcome.usage.clone(),
            denials: outcome.denials.clone(),
            cost_usd: used.cost_usd + self.usage(done).total.cost_usd,
            metadata: metadata.map(|text| context.job.log.secrets.redact(&text).into_owned()),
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
}

/// What the model is told of the messages from before this launch. Its session may lack them.
fn recap(messages: &[String]) -> Option<String> {
    let opening = "While you worked on this task before, the user sent these messages. They still hold.";
    (!messages.is_empty()).then(|| format!("{opening}\n\n{}", messages.join("\n\n")))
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
