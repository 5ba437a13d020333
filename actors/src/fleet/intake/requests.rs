//! Jobs that someone asks for: on the command line, in the dashboard, or through a webhook.

use drover_config::{Agent, Timing};

use super::limits;
use super::prompt::{configured_prompt, with_outside_text};
use crate::fleet::context::{Context, find_schedule};
use crate::fleet::jobs::JobTable;
use crate::fleet::supervision::{Agents, Shutdown};
use crate::job::{
    Job, JobRequest, JobStatus, LaunchOptions, Origin, QueuedJob, SessionChoice, SessionOfJob,
    SessionRequest, SessionScope, TriggerType,
};
use crate::policy::session;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{NewJob, Tables};
use crate::workspace::Workspace;

/// The parts that decide on a request, lent for one message.
pub(crate) struct Requests<'a> {
    pub context: &'a Context,
    pub jobs: &'a mut JobTable,
    pub agents: &'a Agents,
    pub shutdown: &'a Shutdown,
}

impl Requests<'_> {
    pub async fn submit(&mut self, mut request: JobRequest) -> Result<Job, Refusal> {
        loop {
            let id = request.id.clone();
            match self.context.store().transact(move |tables| tables.job(&id)).await? {
                Some(known) if request.made(&known) => return self.resubmit(known).await,
                Some(_) => request.take_next_id(),
                None if request.was_accepted => return Err(Refusal::job_was_forgotten(&request.id)),
                None => break,
            }
        }
        if self.shutdown.has_begun() {
            return Err(self
                .shutdown
                .refusal_code()
                .because("drover is shutting down, and accepts no more jobs"));
        }
        let agent = self.context.agent(&request.agent)?.clone();
        if let Some(why) = self.agents.quarantine(&agent.name) {
            return Err(RefusalCode::Quarantined.because(why));
        }
        let schedule = request.schedule.as_deref().map(|name| find_schedule(&agent, name)).transpose()?;
        let prompt = request.prompt.as_deref().unwrap_or_else(|| configured_prompt(&agent, schedule));
        if prompt.trim().is_empty() {
            return Err(RefusalCode::InvalidPrompt.because("the prompt is empty"));
        }
        if prompt.len() > JobRequest::MAX_PROMPT_BYTES {
            return Err(Refusal::prompt_too_long());
        }
        let (prompt, verbatim, delivery) = match &request.origin {
            Origin::Webhook { body, delivery } => {
                if let Some(earlier) =
                    self.screen_webhook(&agent, request.schedule.clone(), delivery.clone()).await?
                {
                    return Ok(earlier);
                }
                (with_outside_text(prompt, "webhook-body", body), true, delivery.clone())
            }
            _ => (prompt.to_owned(), false, None),
        };
        if let Some(refusal) = limits::refusal(self.context, self.jobs, &agent, &[]).await? {
            return Err(refusal);
        }
        self.context.store().check_room().await?;

        let scope = Workspace::of(&agent)
            .session_scope(&agent, self.context.backend(&agent, request.no_sandbox).place());
        let by_hand =
            if matches!(request.origin, Origin::Web) { TriggerType::Web } else { TriggerType::Manual };
        let (options, trigger_type) = match request.session {
            _ if verbatim => (
                LaunchOptions::new(schedule.map_or(SessionChoice::Fresh, SessionChoice::of)),
                TriggerType::Webhook,
            ),
            SessionRequest::Latest => (LaunchOptions::new(SessionChoice::Latest), by_hand),
            SessionRequest::Fresh => (LaunchOptions::new(SessionChoice::Fresh), by_hand),
            SessionRequest::Resume(name) => (self.in_session(Some(name), false, scope).await?, by_hand),
            SessionRequest::Fork(name) => (self.in_session(name, true, scope).await?, TriggerType::Fork),
        };
        let unattended = trigger_type == TriggerType::Webhook;
        let options = LaunchOptions { no_sandbox: request.no_sandbox, verbatim, unattended, ..options };
        let queued =
            QueuedJob { id: request.id, agent: agent.name.clone(), schedule: request.schedule, options };
        let job = NewJob {
            queued: queued.clone(),
            trigger_type,
            created_at: request.created_at,
            due_at: None,
            delivery,
            runtime: agent.runtime,
            prompt: self.context.config().secrets.seal(&prompt),
        };
        let insert = move |tables: &Tables| {
            tables.insert_job(&job)?;
            tables.existing_job(&job.queued.id)
        };
        let accepted = self.context.store().transact(insert).await?;
        self.jobs.enqueue([queued]);
        Ok(accepted)
    }

    /// Refuses a call that the schedule does not take, and finds the job of one that has been made before.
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
        let held =
            RefusalCode::SchedulePaused.because(format!("the schedule `{name}` is paused or disabled"));
        let agent = agent.name.clone();
        let found = self.context.store().transact(move |tables| {
            let earlier =
                delivery.map(|delivery| tables.job_for_delivery(&agent, &name, &delivery)).transpose()?;
            Ok((earlier.flatten(), tables.schedule(&agent, &name)?.paused))
        });
        match found.await? {
            (None, paused) if paused || !schedule.enabled => Err(held),
            (earlier, _) => Ok(earlier),
        }
    }

    /// A client sends its request again when it has lost the owner that it first sent it to.
    async fn resubmit(&mut self, known: Job) -> Result<Job, Refusal> {
        if known.status == JobStatus::Pending && !self.jobs.contains(&known.id) {
            let id = known.id.clone();
            self.jobs.enqueue(self.context.store().transact(move |tables| tables.queue(Some(&id))).await?);
        }
        Ok(known)
    }

    /// Options for resuming or forking the session that `name` stands for, or the agent's latest.
    async fn in_session(
        &self,
        name: Option<String>,
        forks: bool,
        here: SessionScope,
    ) -> Result<LaunchOptions, Refusal> {
        let (agent, wanted) = (here.agent.clone(), name.clone());
        let found = self.context.store().transact(move |tables| {
            let Some(name) = wanted else { return Ok((tables.latest_session(&agent)?, None)) };
            Ok(match &tables.jobs_named(&name)?[..] {
                [Job { session_id: Some(id), .. }] => (tables.session(&id.to_string())?, None),
                [job] if !job.status.is_final() && job.agent == agent => (None, Some(job.id.clone())),
                _ => (tables.session(&name)?, None),
            })
        });
        let (session, starting) = found.await?;
        if let Some(job) = starting {
            return Ok(LaunchOptions {
                follows: Some(SessionOfJob { job, forks }),
                ..LaunchOptions::new(SessionChoice::Fresh)
            });
        }
        let session = session.ok_or_else(|| {
            RefusalCode::SessionNotFound.because(match name {
                Some(name) => {
                    format!("`{name}` names no session of this fleet; `drover job ID` shows a job's session")
                }
                None => format!("{} has no session to fork yet", here.agent),
            })
        })?;
        match session::mismatch(&session, &here) {
            Some(why) => {
                Err(RefusalCode::SessionUnusable.because(format!("{why}; start a new one with --fresh")))
            }
            None => Ok(LaunchOptions::new(SessionChoice::for_session(session.id, forks))),
        }
    }
}
