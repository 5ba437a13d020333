//! What a launch takes over from the job's earlier launches, from earlier attempts, and from its subject's jobs.

use std::time::Duration;

use drover_config::SealedText;

use crate::checkout::{Earlier, EarlierWork};
use crate::fleet::context::Context;
use crate::job::{ExitReason, Failure, Job, JobStatus, QueuedJob, SessionPlan};
use crate::runtime::{Prompt, PromptSource, UsedBeforeWait};
use crate::store::{StoreError, Tables};
use crate::support::text::quote_as_data;

/// The prompts for a job whose session already holds its own.
const AFTER_WAIT: &str = "You were stopped by a usage limit, which should now be over. Carry on with the task from where you left off.";
const AFTER_FAILURE: &str = "Your attempt at the task has failed, with the error below. Carry on with the task from where you left off. Check what is already done, and do not repeat it.";

/// What follows the prompt of a retry that cannot simply carry on.
const TRIED_BEFORE: &str = "An earlier attempt at this task has failed part of the way through. Check what is already done, and do not repeat it.";

#[derive(Default)]
pub(super) struct Past {
    /// The job's own record, if it has had to wait out a usage limit.
    before_wait: Option<Job>,
    /// The attempts that it is a retry of, latest first.
    attempts: Vec<Job>,
    /// The latest job in the session that it is to continue.
    last_in_session: Option<Job>,
    /// What people have sent to it and to those attempts.
    messages: Vec<SealedText>,
}

impl Past {
    pub async fn read(context: &Context, job: &QueuedJob) -> Result<Self, StoreError> {
        let QueuedJob { id, options, .. } = job.clone();
        if options.waited.is_none() && options.retry.is_none() {
            return Ok(Self::default());
        }
        let read = move |tables: &Tables| {
            let session = options.session.named();
            let attempts = tables.attempts_before(&id, options.retry.map_or(0, |retry| retry.failures))?;
            let mut messages = Vec::new();
            for id in attempts.iter().rev().map(|attempt| &attempt.id).chain([&id]) {
                messages.extend(tables.messages(id)?);
            }
            Ok(Self {
                attempts,
                messages,
                before_wait: tables.job(&id)?.filter(|_| options.waited.is_some()),
                last_in_session: session.map(|id| tables.last_job_in_session(id)).transpose()?.flatten(),
            })
        };
        context.store().transact(read).await
    }

    pub fn attempts(&self) -> &[Job] {
        &self.attempts
    }

    /// A secret in one that has since changed stays masked.
    pub fn messages(&self, context: &Context) -> Vec<String> {
        let unseal =
            |text: &SealedText| context.config().secrets.unseal(text).unwrap_or_else(|_| text.to_string());
        self.messages.iter().map(unseal).collect()
    }

    pub fn used(&self, job: &QueuedJob) -> UsedBeforeWait {
        let Some((waited, record)) = job.options.waited.as_ref().zip(self.before_wait.as_ref()) else {
            return UsedBeforeWait::default();
        };
        UsedBeforeWait {
            time: Duration::from_secs(waited.seconds_run),
            // Each call that met the limit was counted as a turn.
            turns: record
                .usage
                .as_ref()
                .map_or(0, |usage| usage.num_turns)
                .saturating_sub(waited.times.into()),
            cost_usd: record.cost_usd.unwrap_or_default(),
            attempts: record.verification.as_ref().map_or(0, |result| result.attempts),
        }
    }

    /// What the job has left before its wait or its retry, or else what its subject's jobs have.
    pub async fn work(&self, context: &Context, job: &QueuedJob) -> Result<Earlier, StoreError> {
        let work = |job: &Job, is_own| {
            Some(EarlierWork { job: job.id.clone(), changes: job.changes.clone()?, is_own })
        };
        let mut own = self.before_wait.iter().chain(&self.attempts).find_map(|job| work(job, true));
        // The commit holds no more of a conflict or a rebase than its markers, which would then be published.
        let unfinished = own.take_if(|own| own.changes.unfinished.is_some()).map(|own| own.job);
        let own = own.filter(|own| !own.changes.is_empty());
        // A crash takes a clone along, and the session still tells of the edits in it.
        let crashed = self.attempts.first().filter(|last| last.changes.is_none() && has_worked(last));
        let lost = unfinished.or(crashed.map(|crashed| crashed.id.clone()));
        let (None, agent, Some(subject)) = (&own, job.agent.clone(), job.subject.clone()) else {
            return Ok(Earlier { work: own, dropped: lost });
        };
        let (completed, last) = (context.store())
            .transact(move |tables| {
                Ok((tables.last_change_of(&agent, &subject)?, tables.last_job_of(&agent, &subject)?))
            })
            .await?;
        let failed =
            last.filter(|last| last.status != JobStatus::Completed).and_then(|job| work(&job, false));
        let dropped = failed.filter(|failed| !failed.changes.is_empty() && !failed.changes.published);
        Ok(Earlier {
            work: completed.and_then(|job| work(&job, false)),
            dropped: dropped.map(|dropped| dropped.job).or(lost),
        })
    }

    /// What `claude` is told in `session`. `stored` is the job's own prompt.
    pub fn prompt(
        &self,
        context: &Context,
        job: &QueuedJob,
        session: SessionPlan,
        stored: &SealedText,
    ) -> Result<PromptSource, Failure> {
        let verbatim = job.options.verbatim;
        if job.options.only_publishes {
            return Ok(PromptSource::Answered);
        }
        if job.options.waited.as_ref().is_some_and(|waited| waited.has_begun) {
            return Ok(PromptSource::Given(Prompt { text: AFTER_WAIT.into(), verbatim }));
        }
        let mut text = context.config().secrets.unseal(stored).map_err(|name| {
            ExitReason::Error.because(format!(
                "its prompt holds the secret {name}, which has changed or is no longer set; trigger it anew"
            ))
        })?;
        // After a slash command, it would be taken for an argument.
        if self.attempts.iter().any(has_worked) && (verbatim || !text.starts_with('/')) {
            text = format!("{}\n\n{TRIED_BEFORE}", text.trim_end());
        }
        let task = Prompt { text, verbatim };
        Ok(match self.attempts.first().and_then(|last| last.error.as_ref()) {
            Some(error) if self.was_left_off_in(session) => {
                let prompt = Prompt { text: quote_as_data(AFTER_FAILURE, "error", error), verbatim: true };
                PromptSource::CarryOn { prompt, task }
            }
            _ => PromptSource::Given(task),
        })
    }

    /// Whether the model has worked on the task in this session, and on no other task since.
    fn was_left_off_in(&self, session: SessionPlan) -> bool {
        let Some((session, last)) = session.existing().zip(self.last_in_session.as_ref()) else {
            return false;
        };
        let in_session = || self.attempts.iter().filter(|attempt| attempt.session_id == Some(session));
        in_session().any(has_worked) && in_session().any(|attempt| attempt.id == last.id)
    }
}

/// Whether the model has answered in it at all.
fn has_worked(job: &Job) -> bool {
    job.usage.as_ref().is_some_and(|usage| usage.total.output_tokens > 0)
}
