//! Turns a queued job into an order for its agent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_config::Agent;

use super::{FleetMsg, Running, State};
use crate::actor::Reporter;
use crate::job::{Event, ExitReason, Failure, JobId, QueuedJob, SessionChoice, SessionPlan};
use crate::launcher::{Backend, Budget, JobEvent, JobGuard, JobReporter, LaunchContext};
use crate::policy::admission::Claim;
use crate::policy::budget::{self, Allowance};
use crate::policy::session;
use crate::runtime::{JobSpec, Prompt, PromptSource, RunSpec, UsedBeforeWait};
use crate::store::{JobLog, StoreError};
use crate::support::clock::now;
use crate::usage::{Meter, Usage};
use crate::workspace::Workspace;

/// What a job is told in place of its prompt, which its session already holds.
const CARRY_ON: &str = "You were stopped by a usage limit, which should now be over. Carry on with the task from where you left off.";

/// What an order is made from.
pub(super) struct Work {
    pub agent: Arc<Agent>,
    pub workspace: Workspace,
    pub log: JobLog,
    pub backend: &'static dyn Backend,
    pub session: SessionPlan,
    pub prompt_source: PromptSource,
    pub allowance: Option<Allowance>,
    pub earlier: UsedBeforeWait,
}

/// A job that its agent's standby has yet to accept.
pub(super) struct Offered {
    /// For a cold start.
    pub work: Work,
    pub reported: Vec<JobEvent>,
}

impl State {
    /// The job stays queued if anything here cannot be written.
    pub(super) async fn launch(
        &mut self,
        job: QueuedJob,
        agent: Arc<Agent>,
        mut claim: Claim,
    ) -> Result<(), StoreError> {
        let (backend, used) =
            (self.context.backend(&agent, job.options.no_sandbox), self.used_before(&job).await?);
        let allowance = budget::for_job(self.left_today(&agent).await?, &agent, used.total.cost_usd);
        if let Some(spent) = allowance.filter(Allowance::is_spent) {
            return self.finish(job.id, ExitReason::Budget.because(spent.to_string()).into()).await;
        }
        let workspace = Workspace::of(&agent);
        let (session, notice) =
            match self.plan_session(job.options.session, &agent, &workspace, backend).await? {
                Ok(planned) => planned,
                Err(failure) => return self.finish(job.id, failure.into()).await,
            };
        let start = Event::system("start", format!("{} runtime, {}", agent.runtime, backend.place()));
        let first = [start].into_iter().chain(notice).collect();
        let log = self
            .context
            .store()
            .open_log(job.id.clone(), self.context.config().secrets.clone(), first)
            .await?;
        let (id, runtime, day) = (job.id.clone(), agent.runtime, self.today());
        let fork_of = if let SessionPlan::Fork(parent) = session { Some(parent) } else { None };
        let (sealed, started_at) = self
            .context
            .store()
            .transact(move |tables| tables.launch_job(&id, runtime, fork_of, (now(), day)))
            .await?;

        tracing::info!(agent = %job.agent, job = %job.id, schedule = job.schedule, "job started");
        self.dequeue(&job.id);
        claim.session = session.existing();
        let waited = job.options.waited.clone().unwrap_or_default();
        let text = match if waited.has_begun {
            Ok(CARRY_ON.into())
        } else {
            self.context.config().secrets.unseal(&sealed)
        } {
            Ok(text) => text,
            Err(name) => {
                let why =
                    format!("its prompt holds the secret {name}, which has changed or is no longer set");
                return self.finish(job.id, ExitReason::Error.because(why).into()).await;
            }
        };
        // Each call that met the limit was counted as a turn.
        let turns = used.num_turns.saturating_sub(waited.times.into());
        let earlier = UsedBeforeWait { time: Duration::from_secs(waited.seconds_run), turns };
        let prompt_source = PromptSource::Given(Prompt { text, verbatim: job.options.verbatim });
        let work = Work {
            agent: agent.clone(),
            workspace: workspace.clone(),
            log,
            backend,
            session,
            prompt_source,
            allowance,
            earlier,
        };
        let (run, offered) = match self.standbys.offer(&job.agent, &job.id, job.options.session, &work) {
            Some(standby) => (standby.run, Some(Offered { work, reported: standby.reported })),
            None => {
                self.send_to_agent(job.id.clone(), work);
                (job.id.clone(), None)
            }
        };
        let probes = self.pauses.on_launch(&self.context, &agent, &job.options);
        let running = Running {
            probes,
            queued: job.clone(),
            launched: Instant::now(),
            container: None,
            pass: None,
            approvals: Vec::new(),
            fallback: None,
            reading: None,
            unsaved: None,
            started_at,
            run,
            offered,
            agent,
            workspace,
            claim,
            day,
            allowance,
        };
        self.running.insert(job.id, running);
        Ok(())
    }

    /// Its events come back under the id `run`.
    pub(super) fn send_to_agent(&mut self, run: JobId, work: Work) {
        let Work { agent, workspace, log, backend, session, prompt_source, allowance, earlier } = work;
        let guard = JobGuard::new(
            run.clone(),
            Reporter::to(&self.me, move |event| FleetMsg::Job(run.clone(), event)),
        );
        let reporter = guard.reporter();
        let meter = Meter::new(Reporter::new(move |meter| reporter.report(JobEvent::Metered(meter))));
        let (fleet, state, name) =
            (self.context.config().clone(), self.context.store().state().clone(), agent.name.clone());
        let job = JobReporter::new(guard, name, log);
        let budget = Budget { meter, allowance };
        let context = Arc::new(LaunchContext { fleet, agent, state, workspace, budget, job });
        let run = RunSpec { session, prompt: prompt_source, used: earlier };
        self.agents.start_job(JobSpec { context, backend, run });
    }

    async fn used_before(&self, job: &QueuedJob) -> Result<Usage, StoreError> {
        let Some(id) = job.options.waited.as_ref().map(|_| job.id.clone()) else {
            return Ok(Usage::default());
        };
        Ok(self
            .context
            .store()
            .transact(move |tables| tables.job(&id))
            .await?
            .and_then(|job| job.usage)
            .unwrap_or_default())
    }

    /// The plan, with a notice if it is not what was wished for.
    pub(super) async fn plan_session(
        &self,
        choice: SessionChoice,
        agent: &Agent,
        workspace: &Workspace,
        backend: &'static dyn Backend,
    ) -> Result<Result<(SessionPlan, Option<Event>), Failure>, StoreError> {
        let (here, name) = (workspace.session_scope(agent, backend.place()), agent.name.clone());
        let found = self.context.store().transact(move |tables| match choice {
            SessionChoice::Fresh => Ok(None),
            SessionChoice::Latest => tables.latest_session(&name),
            SessionChoice::Resume(id) | SessionChoice::Fork(id) => tables.session(&id.to_string()),
        });
        let Some(session) = found.await? else { return Ok(Ok((SessionPlan::Fresh, None))) };
        // A reload may have changed the agent while the job waited.
        if let Some(why) = choice.required().and_then(|_| session::mismatch(&session, &here)) {
            return Ok(Err(ExitReason::Error.because(why)));
        }
        let busy = self.running.values().any(|job| job.claim.session == Some(session.id));
        Ok(Ok(
            match (
                choice,
                session::reason_to_start_fresh(&session, &here, busy, agent.session.timeout, now()),
            ) {
                (SessionChoice::Resume(id), _) => (SessionPlan::Resume(id), None),
                (SessionChoice::Fork(id), _) => (SessionPlan::Fork(id), None),
                (_, None) => (SessionPlan::Continue(session.id), None),
                (_, Some(why)) => {
                    (SessionPlan::Fresh, Some(Event::notice(format!("starting a fresh session: {why}"))))
                }
            },
        ))
    }
}
