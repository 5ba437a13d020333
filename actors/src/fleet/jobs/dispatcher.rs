//! The `Dispatcher`: launches what admission lets through, and carries out the `JobTable`'s effects.

use std::sync::Arc;

use drover_config::{Agent, RuntimeKind};
use jiff::civil::Date;

use super::active::{ActiveJob, MetadataResult, Start};
use super::effect::Effect;
use super::finish::Finisher;
use super::launch::{self, Committed, LaunchError};
use super::queue_view::QueueView;
use super::round::{Round, Step, agent_removed};
use super::standbys::Standbys;
use super::table::JobTable;
use super::work::Work;
use crate::actor::{Panicked, Reporter, Task};
use crate::agent::AgentMsg;
use crate::fleet::approvals::Announcement;
use crate::fleet::budgets;
use crate::fleet::context::Context;
use crate::fleet::outbox::Outbox;
use crate::fleet::pauses::Pauses;
use crate::fleet::pruner::Pruner;
use crate::fleet::reply::{Reply, answer};
use crate::fleet::supervision::{Agents, Chats, Services};
use crate::fleet::writer::{Write, Writer};
use crate::hooks::Metadata;
use crate::job::{
    Approval, Event, ExitReason, Failure, Job, JobId, JobStatus, Progress, QueuedJob, Run, UserMessage,
};
use crate::launcher::JobEvent;
use crate::policy::admission::{Admission, Claim};
use crate::policy::budget;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::StoreError;
use crate::support::clock::now;
use crate::usage::Meter;

/// The parts that a job touches on its way, lent for one message. It has no state of its own.
pub(crate) struct Dispatcher<'a> {
    pub reports: &'a Reporter<JobReport>,
    pub context: &'a Context,
    pub jobs: &'a mut JobTable,
    pub standbys: &'a mut Standbys,
    pub agents: &'a mut Agents,
    pub services: &'a Services,
    pub chats: &'a mut Chats,
    pub pauses: &'a mut Pauses,
    pub writer: &'a mut Writer,
    pub outbox: &'a mut Outbox,
    pub pruner: &'a mut Pruner,
}

/// What comes back from a job or a standby that was started.
pub(crate) enum JobReport {
    /// An event from the guard with this id.
    Event(JobId, JobEvent),
    MetadataRead(JobId, MetadataResult),
}

impl Dispatcher<'_> {
    pub fn on_report(&mut self, report: JobReport) {
        match report {
            JobReport::Event(guard_id, event) => match self.jobs.job_of_guard(&guard_id) {
                Some(id) => self.jobs.on_event(&id, event),
                None => self.standbys.on_event(self.context, &guard_id, event),
            },
            JobReport::MetadataRead(id, metadata) => self.jobs.on_metadata(&id, metadata),
        }
    }

    /// Answers once the job has finished.
    pub async fn wait(&mut self, id: JobId, reply: Reply<Job>) {
        if self.jobs.contains(&id) {
            self.jobs.add_waiter(id, reply);
        } else {
            answer(reply, stored_job(self.context, id).await);
        }
    }

    pub async fn wait_for_run(&mut self, run: JobId, reply: Reply<(Run, Job)>) {
        self.finisher().wait_for_run(run, reply).await;
    }

    /// Cancels a job, and answers once nothing of it is left.
    pub async fn cancel(&mut self, id: JobId, force: bool, reply: Reply<Job>) {
        let why = ExitReason::Cancelled.because("cancelled on request");
        match (self.jobs.active(&id), self.writer.outage()) {
            (None, _) => answer(reply, self.cancel_queued(id, why).await),
            (Some(job), Some(outage)) if job.ending().is_some() => {
                let why = format!("{id} has ended, but its outcome is not saved yet: {outage}");
                answer(reply, Err(RefusalCode::StoreError.because(why)));
            }
            (Some(_), _) => {
                self.jobs.stop(&id, why, force);
                self.jobs.add_waiter(id, reply);
            }
        }
    }

    pub async fn cancel_run(&mut self, run: JobId, why: String, force: bool) -> Result<(), Refusal> {
        self.finisher().cancel_run(run, ExitReason::Cancelled.because(why), force).await
    }

    /// Passes a person's message on to an active job.
    pub async fn send(&mut self, id: JobId, message: UserMessage) -> Result<(), Refusal> {
        match self.jobs.active(&id).map(|job| job.launch().agent.runtime) {
            Some(RuntimeKind::Sdk) => self.jobs.send(&id, message),
            Some(RuntimeKind::Cli) => {
                let why = format!(
                    "{id} uses the cli runtime, which takes no messages; give its agent `runtime: sdk`"
                );
                return Err(RefusalCode::UnsupportedRuntime.because(why));
            }
            None => return Err(not_running(self.context, id).await?),
        }
        Ok(())
    }

    /// Cancels the queued jobs of removed agents. A round does so too, but stops when the fleet is full.
    pub async fn cancel_jobs_of_removed_agents(&mut self) -> Result<(), StoreError> {
        let agents = &self.context.config().agents;
        self.jobs.recall(|agent| !agents.contains_key(agent), &agent_removed());
        let removed = self.jobs.queue().iter().filter(|job| !agents.contains_key(&job.agent));
        for id in removed.map(|job| job.id.clone()).collect::<Vec<_>>() {
            self.finisher().fail(id, agent_removed()).await?;
        }
        Ok(())
    }

    /// Makes one round over the queue, and starts standbys with what is left over.
    ///
    /// `last` spares it a walk past jobs that are known to wait. It returns the round that can be `last` next time.
    pub async fn dispatch(&mut self, mut last: Option<Round>) -> Option<Round> {
        if let Some(round) = &mut last
            && round.leaves_new_jobs_waiting(self.jobs, |job| self.view().readiness(job))
        {
            return last;
        }
        let began = now();
        let mut round = self.view().round();
        while self.writer.outage().is_none()
            && let Some((job, step)) = round.next(self.jobs, |job| self.view().readiness(job))
        {
            let result = self.take_step(job, step).await;
            self.writer.check(result);
            self.apply_effects().await;
        }
        self.pauses.watch_backoffs(self.context, self.jobs.queue().iter().map(|job| &job.options), began);
        let admission = round.leftover(self.jobs);
        self.standbys.dismiss_timed_out();
        let result = self.start_standbys(admission).await;
        self.writer.check(result);
        for idle in admission.evictions.drain(..) {
            self.standbys.evict(&idle);
            self.agents.tell(&idle.agent, AgentMsg::Evict(idle.id));
        }
        self.writer.outage().is_none().then_some(round)
    }

    /// Carries out the table's effects, until it has none left.
    pub async fn apply_effects(&mut self) {
        while let Some(effect) = self.jobs.next_effect() {
            match effect {
                Effect::Start(id, work) => self.start(id, *work),
                Effect::Stop { agent, guard_id, why, force } => {
                    self.agents.tell(&agent, AgentMsg::Stop { job: guard_id, why, force });
                }
                Effect::Record(id, progress) => self.write(Write::Progress(id, progress)).await,
                Effect::Warn(id, warning) => {
                    self.context.store().append_to_log(id.clone(), Event::warning(&warning)).await;
                    self.write(Write::Progress(id, Progress::Warning(warning))).await;
                }
                Effect::Charge(id, meter) => self.charge(id, &meter).await,
                Effect::NoteLogin(login) => self.pauses.set_login(login),
                Effect::Serve(pass) => self.services.serve(pass),
                Effect::AnnounceApproval(approval) => self.announce_approval(*approval).await,
                Effect::ReadMetadata(id) => self.read_metadata(id),
                Effect::Save(id) => self.save(id).await,
                Effect::Finished(agent) => {
                    self.pruner.run_soon(self.context);
                    self.standbys.want(self.context, &agent);
                    self.agents.tell(&agent, AgentMsg::Review);
                }
            }
        }
    }

    /// Stores what an outage has kept back: the reports first, and then the outcomes.
    pub async fn catch_up(&mut self) -> Result<(), StoreError> {
        self.context.store().free_reserve_if_full().await;
        self.writer.flush(self.context, self.outbox).await?;
        let unsaved = self.jobs.all_active().filter(|job| job.ending().is_some());
        for id in unsaved.map(|job| job.id().clone()).collect::<Vec<_>>() {
            self.finisher().save(id).await?;
        }
        self.context.store().check_room().await
    }

    async fn take_step(&mut self, job: QueuedJob, step: Step) -> Result<(), StoreError> {
        let id = job.id.clone();
        let result = match step {
            Step::Launch(agent, claim) => self.launch(job, agent, claim).await,
            Step::FindSession(follows) => {
                let found = launch::find_session(self.context, follows).await;
                found.map(|session| self.jobs.set_session(&id, session))
            }
            Step::Fail(failure) => Err(failure.into()),
        };
        match result {
            Ok(()) => Ok(()),
            Err(LaunchError::Job(failure)) => self.finisher().fail(id, failure).await,
            Err(LaunchError::Store(error)) => Err(error),
        }
    }

    async fn launch(&mut self, job: QueuedJob, agent: Arc<Agent>, claim: Claim) -> Result<(), LaunchError> {
        let Committed { mut launch, session, work } =
            launch::commit(self.context, self.jobs, job, agent).await?;
        let start = match work {
            Ok(work) => {
                if !work.run.only_publishes() {
                    launch.probes =
                        self.pauses.on_launch(self.context, &launch.agent, &launch.queued.options);
                }
                self.standbys.offer(&launch.queued, work)
            }
            Err(failure) => Start::Failed(failure),
        };
        self.jobs.launch(launch, Claim { session: session.existing(), ..claim }, start);
        Ok(())
    }

    async fn start_standbys(&mut self, admission: &mut Admission) -> Result<(), StoreError> {
        while let Some(agent) = self.standbys.next_due(self.context, admission, |name| {
            self.agents.is_up(name) && !self.jobs.has_active_job(name)
        }) {
            match self.standbys.add(self.context, self.jobs, agent).await {
                Ok((guard_id, work)) => self.start(guard_id, work),
                // The agent's next job meets the same failure, and reports it.
                Err(LaunchError::Job(_)) => {}
                Err(LaunchError::Store(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn start(&mut self, guard_id: JobId, work: Work) {
        let id = guard_id.clone();
        let events = self.reports.map(move |event| JobReport::Event(id.clone(), event));
        self.agents.start_job(work.into_spec(self.context, guard_id, events));
    }

    /// Stores the estimate as it grows, so that it counts whatever becomes of the job or of drover.
    async fn charge(&mut self, id: JobId, meter: &Meter) {
        let Some(launch) = self.jobs.active(&id).map(ActiveJob::launch) else { return };
        if let Some(account) = &launch.probes {
            self.pauses.on_accepted(account, &launch.agent.name);
        }
        let (day, agent) = (launch.day, self.context.current(&launch.agent).clone());
        self.write(Write::Progress(id, Progress::Metered(meter.read()))).await;
        if budget::has_daily_limit(self.context.config(), &agent) {
            let result = self.stop_jobs_over_budget(day).await;
            self.writer.check(result);
        }
    }

    async fn stop_jobs_over_budget(&mut self, day: Date) -> Result<(), StoreError> {
        let spent = budgets::spent_on(self.context, day).await?;
        let mut over = Vec::new();
        for job in self.jobs.all_active().filter(|job| job.launch().day == day) {
            let agent = self.context.current(&job.launch().agent);
            let left = budget::for_today(self.context.config(), agent, spent.of(&agent.name));
            if let Err(why) = launch::check_allowance(left) {
                over.push((job.id().clone(), why));
            }
        }
        for (id, why) in over {
            self.jobs.stop(&id, why, false);
        }
        Ok(())
    }

    async fn announce_approval(&mut self, approval: Approval) {
        let Some(launch) = self.jobs.active(&approval.job_id).map(ActiveJob::launch) else { return };
        let Approval { agent, job_id, tool, id, .. } = &approval;
        tracing::info!(%agent, job = %job_id, "{tool} waits for `drover approve {id}`");
        let announcement = Announcement {
            agent: launch.agent.clone(),
            workspace: launch.workspace.clone(),
            conversation: launch.queued.options.chat.as_ref().map(|origin| origin.address.clone()),
            has_connectors: self.context.is_supervisor(),
            approval,
        };
        self.write(Write::Approval(Arc::new(announcement))).await;
        self.chats.wake_all();
    }

    fn read_metadata(&self, id: JobId) {
        let Some(job) = self.jobs.active(&id) else { return };
        let (launch, from_clone) = (job.launch(), job.metadata_from_clone());
        let (agent, workspace, since) = (launch.agent.clone(), launch.workspace.clone(), launch.started_at);
        let fleet = self.context.config().clone();
        let read = move || Metadata::read(&agent, &workspace, from_clone.as_deref(), since, &fleet.secrets);
        let report = |read: Result<_, Panicked>| {
            JobReport::MetadataRead(id, read.unwrap_or_else(|panic| Err(panic.to_string())))
        };
        Task::blocking(self.reports, read, report).detach();
    }

    /// Stores a job's outcome. That must not overtake the job's reports, so with a backlog it is left for
    /// `catch_up`.
    async fn save(&mut self, id: JobId) {
        if !self.writer.has_backlog() {
            let result = self.finisher().save(id).await;
            self.writer.check(result);
        }
        self.writer.check(self.context.store().check_room().await);
    }

    async fn cancel_queued(&mut self, id: JobId, why: Failure) -> Result<Job, Refusal> {
        let status = stored_job(self.context, id.clone()).await?.status;
        if status != JobStatus::Pending {
            return Err(RefusalCode::JobNotRunning.because(format!("{id} has already ended: it is {status}")));
        }
        self.finisher().fail(id.clone(), why).await?;
        stored_job(self.context, id).await
    }

    async fn write(&mut self, write: Write) {
        self.writer.write(self.context, self.outbox, write).await;
    }

    fn view(&self) -> QueueView<'_> {
        let Self { context, jobs, standbys, agents, pauses, .. } = self;
        QueueView { context, jobs, standbys, agents, pauses }
    }

    fn finisher(&mut self) -> Finisher<'_> {
        let Self { context, jobs, pauses, outbox, .. } = self;
        Finisher { context, jobs, pauses, outbox }
    }
}

async fn stored_job(context: &Context, id: JobId) -> Result<Job, Refusal> {
    let missing = Refusal::no_such_job(&id);
    context.store().transact(move |tables| tables.job(&id)).await?.ok_or(missing)
}

/// The refusal of a message for a job that is not active.
async fn not_running(context: &Context, id: JobId) -> Result<Refusal, StoreError> {
    let wanted = id.clone();
    let latest = context.store().transact(move |tables| tables.latest_attempt(&wanted)).await?;
    let Some(Job { id: latest, agent, status, .. }) = latest else { return Ok(Refusal::no_such_job(&id)) };
    let too_late = format!("the message came too late, as {id} has ended");
    Ok(RefusalCode::JobNotRunning.because(match status.is_final() {
        true => format!("{too_late}; `drover trigger {agent} --resume {latest}` carries on in its session"),
        false if latest != id => format!("{too_late}; its next attempt is {latest}"),
        false => format!("{id} is still queued; send the message once it runs"),
    }))
}
