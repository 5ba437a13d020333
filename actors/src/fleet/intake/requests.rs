//! Jobs that someone asks for: on the command line, in the dashboard, or through a webhook.

use std::sync::Arc;

use drover_config::{Agent, Timing};

use super::batch::Batch;
use super::submission::{OutsideText, Source, Submission, WantedSession};
use super::{rerun, sessions};
use crate::fleet::context::{Context, find_schedule};
use crate::fleet::jobs::JobTable;
use crate::fleet::supervision::{Agents, Shutdown};
use crate::job::{Job, JobRequest, JobStatus, Origin, SessionChoice, Subject, configured_prompt};
use crate::refusal::{Refusal, RefusalCode};
use crate::store::Tables;
use crate::support::text::digest;
use crate::workspace::Workspace;

const MAX_KEY_BYTES: usize = 200;

/// The parts that decide on a request, lent for one message.
pub(crate) struct Requests<'a> {
    pub context: &'a Context,
    pub jobs: &'a mut JobTable,
    pub agents: &'a Agents,
    pub shutdown: &'a Shutdown,
}

impl Requests<'_> {
    /// Returns the job once it is committed to the queue, or the one that the same request has made before.
    pub async fn submit(&mut self, mut request: JobRequest) -> Result<Job, Refusal> {
        self.take_on_unpublished().await?;
        let is_for_supervisor = request.was_supervised;
        let job = match self.find_or_free_id(&mut request).await? {
            Some(known) => known,
            None => self.accept(request).await?,
        };
        if !self.context.is_supervisor() && !is_for_supervisor {
            self.take_on_run(&job).await?;
        }
        Ok(job)
    }

    async fn accept(&mut self, request: JobRequest) -> Result<Job, Refusal> {
        let agent = &match request.origin {
            // Few senders try again, so during a shutdown its job waits in the queue for the next start.
            Origin::Webhook { .. } => self.working_agent(&request.agent),
            _ => self.open_agent(&request.agent),
        }?;
        let prompt = prompt(agent, &request)?;
        if let Origin::Webhook { delivery, .. } = &request.origin
            && let Some(earlier) =
                self.screen_webhook(agent, request.schedule.clone(), delivery.clone()).await?
        {
            return Ok(earlier);
        }

        let mut batch = Batch::new(self.context, self.jobs);
        if let Some(refusal) = batch.refusal(agent).await? {
            return Err(refusal);
        }
        self.context.store().check_room().await?;
        match request.rerun.clone() {
            Some(of) => batch.add_rerun(rerun::job(self.context, of, request).await?),
            None => batch.add(submission(self.context, agent.clone(), request, prompt).await?),
        }
        batch.commit().await?.pop().ok_or_else(|| RefusalCode::StoreError.because("the job was not stored"))
    }

    /// The agent, if it takes jobs.
    pub(super) fn open_agent(&self, name: &str) -> Result<Arc<Agent>, Refusal> {
        if self.shutdown.has_begun() {
            let code = self.shutdown.refusal_code();
            return Err(code.because("drover is shutting down, and accepts no more jobs"));
        }
        self.working_agent(name)
    }

    /// The agent, unless it is quarantined.
    pub(super) fn working_agent(&self, name: &str) -> Result<Arc<Agent>, Refusal> {
        let agent = self.context.agent(name)?;
        match self.agents.quarantine(&agent.name) {
            Some(why) => Err(RefusalCode::Quarantined.because(why)),
            None => Ok(agent.clone()),
        }
    }

    /// Has a one-off owner finish the jobs that a crash left to be published. The new job may build on one of them.
    async fn take_on_unpublished(&mut self) -> Result<(), Refusal> {
        if !self.context.is_supervisor() {
            let mut queue = self.context.store().transact(|tables| tables.queue(None)).await?;
            queue.retain(|job| job.options.only_publishes && !self.jobs.contains(&job.id));
            self.jobs.enqueue(queue);
        }
        Ok(())
    }

    /// Finds the job that this request has made before. Failing that, leaves it with an id that no job has.
    async fn find_or_free_id(&self, request: &mut JobRequest) -> Result<Option<Job>, Refusal> {
        if let (Some(key), agent) = (idempotency_key(request)?, request.agent.clone())
            && let Some(known) =
                self.context.store().transact(move |tables| tables.job_for_key(&agent, &key)).await?
        {
            return Ok(Some(known));
        }
        loop {
            let id = request.id.clone();
            match self.context.store().transact(move |tables| tables.job(&id)).await? {
                Some(known) if request.made(&known) => return Ok(Some(known)),
                Some(_) => request.take_next_id(),
                None if request.was_accepted => return Err(Refusal::job_was_forgotten(&request.id)),
                None => return Ok(None),
            }
        }
    }

    /// Has a one-off owner see `job`'s run to its end, with what an earlier owner has left of it in the queue.
    async fn take_on_run(&mut self, job: &Job) -> Result<(), Refusal> {
        let run = job.run_id.clone();
        self.jobs.take_on_run(run.clone());
        let mut queue = self.context.store().transact(move |tables| tables.queue(Some(&run))).await?;
        queue.retain(|job| !self.jobs.contains(&job.id));
        self.jobs.enqueue(queue);
        Ok(())
    }

    /// Refuses a call that the schedule does not take, and finds the job of one that has been made before,
    /// unless that job and its retries have failed.
    async fn screen_webhook(
        &self,
        agent: &Agent,
        name: Option<String>,
        delivery: Option<String>,
    ) -> Result<Option<Job>, Refusal> {
        let name = name.unwrap_or_default();
        let schedule = find_schedule(agent, &name)?;
        if schedule.timing != Timing::Webhook {
            return Err(RefusalCode::ScheduleNotFound
                .because(format!("the schedule `{name}` is not of `type: webhook`")));
        }
        let refusal =
            RefusalCode::SchedulePaused.because(format!("the schedule `{name}` is paused or disabled"));
        let agent = agent.name.clone();
        let look_up = move |tables: &Tables| {
            let earlier = match delivery {
                Some(delivery) => tables.job_for_delivery(&agent, &name, &delivery)?,
                None => None,
            };
            let earlier = earlier.map(|job| tables.latest_attempt(&job.id)).transpose()?.flatten();
            let earlier = earlier.filter(|job| job.status != JobStatus::Failed);
            Ok((earlier, tables.schedule(&agent, &name)?.paused))
        };
        let (earlier, is_paused) = self.context.store().transact(look_up).await?;
        if earlier.is_none() && (is_paused || !schedule.enabled) {
            return Err(refusal);
        }
        Ok(earlier)
    }
}

/// The request's own prompt, or else the configured one.
fn prompt(agent: &Agent, request: &JobRequest) -> Result<String, Refusal> {
    let schedule = request.schedule.as_deref().map(|name| find_schedule(agent, name)).transpose()?;
    let of_schedule = schedule.and_then(|schedule| schedule.prompt.as_deref());
    let prompt = request.prompt.as_deref().unwrap_or_else(|| configured_prompt(agent, of_schedule));
    if prompt.trim().is_empty() {
        return Err(RefusalCode::InvalidPrompt.because("the prompt is empty"));
    }
    if prompt.len() > JobRequest::MAX_PROMPT_BYTES {
        return Err(Refusal::prompt_too_long());
    }
    Ok(match &request.event {
        Some(event) => format!("{}\n\nThe event is `{event}`.", prompt.trim_end()),
        None => prompt.to_owned(),
    })
}

/// The request's key as it is stored: a digest, since a script may build it from anything.
fn idempotency_key(request: &JobRequest) -> Result<Option<String>, Refusal> {
    match &request.idempotency_key {
        Some(key) if key.trim().is_empty() || key.len() > MAX_KEY_BYTES => {
            Err(RefusalCode::InvalidIdempotencyKey
                .because(format!("an idempotency key is 1 to {MAX_KEY_BYTES} bytes, such as `deploy-4711`")))
        }
        key => Ok(key.as_ref().map(digest)),
    }
}

async fn submission(
    context: &Context,
    agent: Arc<Agent>,
    request: JobRequest,
    prompt: String,
) -> Result<Submission, Refusal> {
    let idempotency_key = idempotency_key(&request)?;
    let JobRequest { id, created_at, schedule, subject, session, no_sandbox, origin, .. } = request;
    if subject.as_ref().is_some_and(|subject| !context.config().secrets.found_in(subject).is_empty()) {
        return Err(RefusalCode::InvalidSubject
            .because("the subject holds a secret, and would put it in a branch's name"));
    }
    let subject =
        subject.map(Subject::try_from).transpose().map_err(|why| RefusalCode::InvalidSubject.because(why))?;
    let (source, outside_text) = match origin {
        Origin::CommandLine => (Source::CommandLine, None),
        Origin::Web => (Source::Dashboard, None),
        Origin::Webhook { body, delivery } => {
            (Source::Webhook { delivery }, Some(OutsideText { tag: "webhook-body", text: body }))
        }
    };
    let (session, subject) = if let Source::Webhook { .. } = source {
        let schedule = schedule.as_ref().and_then(|name| agent.schedules.get(name));
        let of_schedule = schedule.map_or(SessionChoice::Fresh, SessionChoice::of);
        (WantedSession::Choice(if subject.is_some() { SessionChoice::Latest } else { of_schedule }), subject)
    } else {
        let scope = Workspace::of(&agent).session_scope(&agent, context.backend(&agent, no_sandbox).place());
        sessions::resolve(context, session, subject, scope).await?
    };
    Ok(Submission {
        id,
        created_at,
        agent,
        schedule,
        subject,
        source,
        prompt,
        outside_text,
        session,
        no_sandbox,
        idempotency_key,
    })
}
