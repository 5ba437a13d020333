//! The FleetSupervisor: routes each message to its parts, and then does whatever has become possible.

use std::time::Duration;

use drover_config::{AgentName, Environment, Login};
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::context::Context;
use super::intake::{self, Requests, ScheduledRuns};
use super::jobs::{Dispatcher, JobReport, JobTable, QueueView, Round, Standbys};
use super::link::Link;
use super::message::{FleetEvent, FleetMsg, Query, Request};
use super::outbox::Outbox;
use super::pauses::Pauses;
use super::pruner::{self, Pruner};
use super::pull_watch::PullWatch;
use super::reload::Reloader;
use super::reply::answer;
use super::supervision::{Agents, ChatId, Chats, Connectors, Services, Shutdown};
use super::writer::{Write, Writer};
use crate::actor::{Handled, Reporter, tell};
use crate::agent::AgentEvent;
use crate::chat::ChatEvent;
use crate::hooks::Attempt;
use crate::job::{ExitReason, Failure, Progress};
use crate::policy::usage_limit::UsagePause;
use crate::refusal::Refusal;
use crate::sources::ConnectorEvent;
use crate::status::Live;
use crate::store::PauseScope;
use crate::support::clock::now;

pub(super) struct FleetSupervisor;

/// What was read before the tree starts.
pub(super) struct Setup {
    pub context: Context,
    pub link: Link,
    pub jobs: JobTable,
    pub outbox: Outbox,
    pub usage_limits: Vec<UsagePause>,
    pub login: Option<Login>,
    pub process_environment: Environment,
}

pub(super) struct State {
    context: Context,
    link: Link,
    jobs: JobTable,
    job_reports: Reporter<JobReport>,
    /// The latest round, while nothing has happened since but that jobs have joined the end of the queue.
    last_round: Option<Round>,
    standbys: Standbys,
    scheduled_runs: ScheduledRuns,
    pauses: Pauses,
    writer: Writer,
    outbox: Outbox,
    pruner: Pruner,
    pull_watch: PullWatch,
    reloader: Reloader,
    agents: Agents,
    services: Services,
    connectors: Connectors,
    chats: Chats,
    shutdown: Shutdown,
}

impl Actor for FleetSupervisor {
    type Msg = FleetMsg;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: ActorRef<FleetMsg>, setup: Setup) -> Result<State, ActorProcessingErr> {
        let Setup { context, link, jobs, outbox, usage_limits, login, process_environment } = setup;
        tell(&me, FleetMsg::Event(FleetEvent::Started));
        let events = Reporter::to(&me, FleetMsg::Event);
        let wake = events.map(|()| FleetEvent::Review);
        let agent_events = events.map(|(name, event)| FleetEvent::Agent(name, event));
        let connector_events = events.map(|(name, event)| FleetEvent::Connector(name, event));
        Ok(State {
            job_reports: events.map(FleetEvent::Job),
            last_round: None,
            standbys: Standbys::new(wake.clone()),
            scheduled_runs: ScheduledRuns::new(events.map(FleetEvent::RunsReady)),
            pauses: Pauses::new(events.map(FleetEvent::Pause), usage_limits, login),
            writer: Writer::new(events.map(|()| FleetEvent::RetryStore)),
            pruner: Pruner::new(events.map(|()| FleetEvent::PruneDue)),
            pull_watch: PullWatch::new(events.map(FleetEvent::Pulls)),
            reloader: Reloader::new(events.map(FleetEvent::Loaded), process_environment),
            agents: Agents::new(&context, me.get_cell(), agent_events, events.map(FleetEvent::BackoffOver)),
            services: Services::new(me.get_cell(), wake.clone(), events.map(FleetEvent::Hook)),
            connectors: Connectors::new(me.get_cell(), wake.clone(), connector_events),
            chats: Chats::new(
                me.get_cell(),
                wake.clone(),
                events.map(|(id, event)| FleetEvent::Chat(id, event)),
            ),
            shutdown: Shutdown::new(events.map(|()| FleetEvent::GraceOver), wake),
            context,
            link,
            jobs,
            outbox,
        })
    }

    async fn handle(&self, me: ActorRef<FleetMsg>, message: FleetMsg, state: &mut State) -> Handled {
        // A one-off owner also puts earlier owners' retries at the head of its queue.
        if message.may_let_a_job_start() || !state.context.is_supervisor() {
            state.last_round = None;
        }
        match message {
            FleetMsg::Query(query) => {
                state.on_query(query);
                return Ok(());
            }
            FleetMsg::Request(request) => state.on_request(request).await,
            FleetMsg::Event(event) => state.on_event(event).await,
        }
        state.make_progress().await?;
        if state.may_exit() {
            state.refuse_waiters();
            me.stop(None);
        }
        state.link.announce_change();
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        me: ActorRef<FleetMsg>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Handled {
        match event {
            SupervisionEvent::ActorFailed(child, error) => state.on_crash(child.get_id(), &error.to_string()),
            SupervisionEvent::ActorTerminated(child, ..) => state.on_crash(child.get_id(), "it stopped"),
            _ => return Ok(()),
        }
        // What the child held is free, which may let a job start, or a shutdown end.
        tell(&me, FleetMsg::Event(FleetEvent::Review));
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<FleetMsg>, state: &mut State) -> Handled {
        state.context.store().checkpoint().await;
        Ok(())
    }
}

impl State {
    fn on_query(&self, query: Query) {
        match query {
            Query::Inspect(reply) => answer(reply, Ok(self.live())),
            Query::Config(reply) => answer(reply, Ok(self.context.config().clone())),
            Query::Approvals(reply) => answer(reply, Ok(self.jobs.approvals())),
        }
    }

    async fn on_request(&mut self, request: Request) {
        match request {
            Request::Submit(request, reply) => {
                // The rerun of a job from a chat answers there.
                let is_rerun = request.rerun.is_some();
                answer(reply, self.requests().submit(*request).await);
                if is_rerun {
                    self.chats.wake_all();
                }
                // A one-off owner takes on earlier owners' hooks only once it has been asked for a job.
                let _ = self.outbox.load(&self.context).await;
            }
            Request::Wait(job, reply) => self.dispatcher().wait(job, reply).await,
            Request::WaitForRun(run, reply) => self.dispatcher().wait_for_run(run, reply).await,
            Request::Cancel { job, force, reply } => self.dispatcher().cancel(job, force, reply).await,
            Request::CancelRun { run, force, reply } => {
                match self.dispatcher().cancel_run(run.clone(), "cancelled on request".into(), force).await {
                    Ok(()) => self.dispatcher().wait_for_run(run, reply).await,
                    Err(refusal) => answer(reply, Err(refusal)),
                }
            }
            Request::Send(job, message, reply) => answer(reply, self.dispatcher().send(job, message).await),
            Request::SetPaused(scope, paused, reply) => answer(reply, self.set_paused(scope, paused).await),
            Request::Answer(id, decision, reply) => {
                answer(reply, self.jobs.answer_approval(&id, decision.into()))
            }
            Request::Prune(keep, reply) => {
                answer(reply, pruner::prune(self.context.store(), keep, now()).await.map_err(Into::into));
            }
            Request::Reload(reply) => self.reloader.request(&self.context, reply),
            Request::Retire => self.shutdown.retire(),
            Request::Shutdown { grace } => self.begin_shutdown(grace),
        }
    }

    async fn on_event(&mut self, event: FleetEvent) {
        match event {
            FleetEvent::Started => self.apply_config(),
            FleetEvent::Agent(agent, AgentEvent::Due(run)) => {
                self.scheduled_runs.add(&self.context, agent, run)
            }
            FleetEvent::Agent(agent, AgentEvent::IdleContainers(idle)) => {
                self.agents.on_idle_report(agent, idle)
            }
            FleetEvent::Agent(_, AgentEvent::StoreFailed(error)) => self.writer.check(Err(error)),
            FleetEvent::Job(report) => self.dispatcher().on_report(report),
            FleetEvent::Hook(attempt) => self.record_attempt(attempt).await,
            FleetEvent::Connector(agent, event) => self.on_connector_event(&agent, event).await,
            FleetEvent::Chat(id, event) => self.on_chat_event(id, event).await,
            FleetEvent::Pause(event) => self.pauses.on_event(&self.context, event),
            FleetEvent::Pulls(event) => self.pull_watch.on_event(&self.context, event).await,
            FleetEvent::Loaded(loaded) => {
                if self.reloader.on_loaded(&mut self.context, loaded) {
                    self.apply_config();
                    let result = self.dispatcher().cancel_jobs_of_removed_agents().await;
                    self.writer.check(result);
                }
            }
            // The cursors stay where they are, so the next start finds these runs due.
            FleetEvent::RunsReady(_) if self.shutdown.has_begun() => {}
            FleetEvent::RunsReady(login) => {
                let settled =
                    self.scheduled_runs.settle(&self.context, &mut self.jobs, &self.agents, login.as_ref());
                self.writer.check(settled.await);
            }
            FleetEvent::BackoffOver(agent) => self.agents.end_backoff(agent),
            FleetEvent::GraceOver => self.jobs.stop_all(&stopped()),
            FleetEvent::RetryStore => self.retry_store().await,
            FleetEvent::PruneDue => self.pruner.run(&self.context).await,
            FleetEvent::Review => {}
        }
    }

    async fn on_connector_event(&mut self, agent: &AgentName, event: ConnectorEvent) {
        match event {
            ConnectorEvent::CheckRoom(reply) => {
                drop(reply.send(self.requests().check_room_for_issue(agent).await))
            }
            ConnectorEvent::Save(assignment, job, reply) => {
                drop(reply.send(self.requests().save_assignment(*assignment, job).await));
            }
            // If this fails, the connector asks again at its next poll.
            ConnectorEvent::Cancel(run, why) => drop(self.dispatcher().cancel_run(run, why, false).await),
            ConnectorEvent::Polled(wake, status) => self.connectors.on_polled(agent, wake, *status),
        }
    }

    async fn on_chat_event(&mut self, id: ChatId, event: ChatEvent) {
        match event {
            ChatEvent::Submit(job, reply) => {
                drop(reply.send(self.requests().submit_message(*job).await));
            }
            ChatEvent::Save(writes, reply) => {
                let saved = self.context.store().transact(move |tables| tables.write_chat(&writes)).await;
                drop(reply.send(saved.map_err(Into::into)));
            }
            ChatEvent::Cancel(run, why, reply) => {
                drop(reply.send(self.dispatcher().cancel_run(run, why, false).await))
            }
            ChatEvent::Decide(approval, answer, reply) => {
                drop(reply.send(self.jobs.answer_approval(&approval, answer).map(drop)))
            }
            ChatEvent::Status(change) => self.chats.on_status(&self.context, id, change),
            ChatEvent::CaughtUp(wake) => self.chats.on_caught_up(id, wake),
        }
    }

    fn on_crash(&mut self, child: ActorId, error: &str) {
        self.chats.on_crash(child, error);
        self.connectors.on_crash(child, error);
        self.services.on_crash(child, error);
        if let Some(agent) = self.agents.on_crash(&self.context, child, error) {
            let why = ExitReason::Interrupted.because(format!("the job's AgentActor crashed: {error}"));
            self.jobs.stop_jobs_of(&agent, &why);
        }
    }

    /// Does whatever has become possible, after every message but a query. Each step may make room for the next.
    async fn make_progress(&mut self) -> Handled {
        if self.shutdown.has_begun() && self.context.is_supervisor() {
            self.jobs.recall(|_| true, &stopped());
        }
        self.dispatcher().apply_effects().await;
        if let Err(error) = self.context.store().check_in_place().await {
            self.link.announce_failure(error.to_string());
            return Err(error.into());
        }
        self.services.start_due(&self.context, self.jobs.passes(), &mut self.outbox).await?;
        // A job's hooks get a head start on the next job, which may work in the same folder.
        self.services.deliver(&self.context, &mut self.outbox);
        let is_busy = |agent: &AgentName| self.standbys.has(agent) || self.jobs.has_active_job(agent);
        self.agents.start_and_remove(&self.context, is_busy).await?;
        if !self.shutdown.has_begun() {
            let last_round = self.last_round.take();
            self.last_round = self.dispatcher().dispatch(last_round).await;
        }
        self.services.deliver(&self.context, &mut self.outbox);
        let count_jobs = |agent: &AgentName| self.jobs.count_with_subject(agent);
        self.connectors.review(&self.context, count_jobs).await?;
        self.chats.start_due(&self.context).await?;
        if self.shutdown.is_retiring() && self.jobs.is_drained() && self.outbox.is_empty() {
            self.begin_shutdown(None);
        }
        Ok(())
    }

    /// Pauses or resumes schedules. A resume also lets the jobs that wait for a credential try again.
    async fn set_paused(&mut self, scope: PauseScope, paused: bool) -> Result<(), Refusal> {
        intake::set_paused(&self.context, &self.agents, scope, paused).await?;
        if !paused {
            self.pauses.clear(&self.context).await?;
            self.connectors.wake_all();
        }
        Ok(())
    }

    fn apply_config(&mut self) {
        self.pauses.on_reload(&self.context);
        self.pruner.run_soon(&self.context);
        self.pull_watch.check_soon(&self.context);
        self.agents.apply_config(&self.context);
        self.connectors.apply_config(&self.context);
        self.chats.apply_config(&self.context);
        self.standbys.renew(&self.context);
    }

    async fn record_attempt(&mut self, attempt: Attempt) {
        if let Some((job, warning)) = self.outbox.on_attempt(&attempt) {
            let write = Write::Progress(job, Progress::Warning(warning));
            self.writer.write(&self.context, &mut self.outbox, write).await;
        }
        self.writer.write(&self.context, &mut self.outbox, Write::Attempt(attempt)).await;
    }

    async fn retry_store(&mut self) {
        let result = self.dispatcher().catch_up().await;
        if result.is_ok() {
            self.scheduled_runs.retry_deferred(&self.context);
            self.chats.wake_all();
        }
        self.writer.after_retry(result);
    }

    fn begin_shutdown(&mut self, grace: Option<Duration>) {
        if !self.shutdown.has_begun() {
            self.agents.wind_down(&self.context);
            self.standbys.stop_all(&self.agents);
        }
        self.shutdown.begin(grace, self.jobs.active_count());
    }

    /// Whether a shutdown is complete. An unsaved outcome does not hold it up: that job counts as interrupted.
    fn may_exit(&mut self) -> bool {
        self.shutdown.has_begun()
            && self.jobs.is_drained()
            && self.standbys.is_empty()
            && !self.agents.has_idle_containers()
            && self.shutdown.may_exit(self.outbox.len(), self.connectors.behind() + self.chats.flush())
    }

    fn refuse_waiters(&mut self) {
        self.jobs.refuse_waiters(|id, is_unsaved| {
            self.shutdown.refusal_code().because(match self.writer.outage() {
                Some(why) if is_unsaved => format!("the outcome of {id} was not saved: {why}"),
                _ => format!("drover has stopped; {id} stays queued, and runs at the next start"),
            })
        });
    }

    fn live(&self) -> Live {
        let Self { context, jobs, standbys, agents, pauses, shutdown, writer, .. } = self;
        let halt = if shutdown.has_begun() {
            Some("drover is shutting down; it runs at the next start")
        } else {
            writer.outage()
        };
        let mut live_agents = QueueView { context, jobs, standbys, agents, pauses }.describe(halt);
        agents.describe(&mut live_agents);
        self.connectors.describe(&mut live_agents);
        Live {
            config: context.config().clone(),
            no_sandbox: context.no_sandbox(),
            supervising_since: context.is_supervisor().then_some(context.started_at()),
            stopping: shutdown.has_begun(),
            scheduled_jobs: self.scheduled_runs.jobs_queued(),
            outage: writer.outage().map(Into::into),
            services: self
                .services
                .status()
                .into_iter()
                .chain(self.connectors.status())
                .chain(self.chats.services())
                .collect(),
            chat: self.chats.status(),
            approvals: jobs.approvals(),
            agents: live_agents,
        }
    }

    fn requests(&mut self) -> Requests<'_> {
        let Self { context, jobs, agents, shutdown, .. } = self;
        Requests { context, jobs, agents, shutdown }
    }

    fn dispatcher(&mut self) -> Dispatcher<'_> {
        let Self {
            job_reports,
            context,
            jobs,
            standbys,
            agents,
            services,
            chats,
            pauses,
            writer,
            outbox,
            pruner,
            ..
        } = self;
        Dispatcher {
            reports: job_reports,
            context,
            jobs,
            standbys,
            agents,
            services,
            chats,
            pauses,
            writer,
            outbox,
            pruner,
        }
    }
}

fn stopped() -> Failure {
    ExitReason::Cancelled.because("cancelled because drover was stopped")
}
