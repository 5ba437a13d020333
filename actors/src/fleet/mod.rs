//! The FleetSupervisor: accepts jobs, admits them, records how they end, and supervises the agents.

mod approvals;
mod budgets;
mod context;
mod dispatch;
mod finish;
mod handle;
mod inspect;
mod intake;
mod launch;
mod outbox;
mod outcomes;
mod pauses;
mod progress;
mod pruner;
pub(crate) mod reload;
mod reply;
mod slots;
mod standbys;
mod supervision;
mod writer;

pub use context::Mode;
pub use handle::FleetHandle;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use drover_config::{Agent, AgentName, Environment, Fleet, Login, Retention};
use jiff::Timestamp;
use jiff::civil::Date;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::{oneshot, watch};

use self::context::Context;
use self::launch::Offered;
use self::outbox::Outbox;
use self::pauses::{PauseEvent, Pauses};
use self::pruner::Pruner;
use self::reload::{Changes, LoadResult, Reloader};
use self::reply::{Reply, answer};
use self::standbys::Standbys;
use self::supervision::{Agents, Services, Shutdown};
use self::writer::{Write, Writer};
use crate::actor::{Handled, Reporter, Task, tell};
use crate::agent::{AgentEvent, ScheduledRun};
use crate::gateway::Pass;
use crate::hooks::{Attempt, HookFacts, Metadata};
use crate::job::{Answer, Approval, ExitReason, Job, JobId, JobRequest, Outcome, Progress, QueuedJob};
use crate::launcher::JobEvent;
use crate::policy::admission::Claim;
use crate::policy::budget::Allowance;
use crate::policy::usage_limit::UsagePause;
use crate::status::Live;
use crate::store::{PauseScope, Pruned, StoreError};
use crate::support::clock::now;
use crate::usage::Account;
use crate::workspace::Workspace;

struct FleetSupervisor;

enum FleetMsg {
    Submit(JobRequest, Reply<Job>),
    /// Answered when the job has ended.
    Await(JobId, Reply<Job>),
    Cancel {
        job: JobId,
        force: bool,
        reply: Reply<Job>,
    },
    SetPaused(PauseScope, bool, Reply<()>),
    Inspect(Reply<Live>),
    Config(Reply<Arc<Fleet>>),
    Approvals(Reply<Vec<Approval>>),
    Answer(String, Answer, Reply<Approval>),
    /// One batch.
    Prune(Retention, Reply<Pruned>),
    Reload(Reply<Changes>),
    /// Shut down as soon as no job is running, and no hook is left.
    Retire,
    /// Admit nothing more, and cancel what still runs after `grace`.
    Shutdown {
        grace: Option<Duration>,
    },

    Agent(AgentName, AgentEvent),
    Job(JobId, JobEvent),
    /// For a job that has ended. An error is a warning for it.
    MetadataRead(JobId, Option<Box<Outcome>>, Result<Option<Metadata>, String>),
    Hook(Attempt),
    Loaded(LoadResult),
    RestartAgent(AgentName),
    SettleSlots,
    GraceOver,
    RetryStore,
    Pause(PauseEvent),
    ApplyRetention,
    /// Something may have come due.
    Review,
    /// Sent once, to start the agents and whatever was left in the queue.
    Begin,
}

struct Setup {
    context: Context,
    process_environment: Environment,
    queue: VecDeque<QueuedJob>,
    usage_limits: Vec<UsagePause>,
    login: Option<Login>,
    outbox: Outbox,
    changed: watch::Sender<()>,
    failure: Arc<OnceLock<String>>,
}

struct State {
    /// Tells the handle why this actor has failed.
    failure: Arc<OnceLock<String>>,
    changed: watch::Sender<()>,
    me: ActorRef<FleetMsg>,
    context: Context,
    agents: Agents,
    services: Services,
    outbox: Outbox,
    pruner: Pruner,
    standbys: Standbys,
    pauses: Pauses,
    due: Vec<(AgentName, ScheduledRun)>,
    deferred: Vec<(AgentName, ScheduledRun)>,
    scheduled_jobs: usize,
    queue: VecDeque<QueuedJob>,
    running: HashMap<JobId, Running>,
    waiters: HashMap<JobId, Vec<Reply<Job>>>,
    reloader: Reloader,
    writer: Writer,
    shutdown: Shutdown,
}

/// A job from its launch until its outcome is committed.
struct Running {
    queued: QueuedJob,
    /// The id on its ticket: its own, or that of the standby which it went to.
    run: JobId,
    offered: Option<Offered>,
    agent: Arc<Agent>,
    workspace: Workspace,
    claim: Claim,
    /// Its first launch, if it has waited for a usage limit since.
    started_at: Timestamp,
    launched: Instant,
    /// Whose budget it counts against.
    day: Date,

    allowance: Option<Allowance>,
    /// The rejected credential that it tries.
    probes: Option<Account>,
    container: Option<String>,
    pass: Option<Arc<Pass>>,
    approvals: Vec<(Approval, oneshot::Sender<Answer>)>,
    /// The outcome to record if the job's actors leave none.
    fallback: Option<Outcome>,
    /// It has ended, and its metadata is being read.
    reading: Option<Task>,
    /// It has ended, but the store would not take the outcome.
    unsaved: Option<(Outcome, HookFacts)>,
}

impl Actor for FleetSupervisor {
    type Msg = FleetMsg;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: ActorRef<FleetMsg>, setup: Setup) -> Result<State, ActorProcessingErr> {
        let Setup { context, process_environment, queue, usage_limits, login, outbox, changed, failure } =
            setup;
        me.cast(FleetMsg::Begin).map_err(|error| error.to_string())?;
        let wake = Reporter::to(&me, |()| FleetMsg::Review);
        Ok(State {
            agents: Agents::new(
                &context,
                me.get_cell(),
                Reporter::to(&me, |(name, event)| FleetMsg::Agent(name, event)),
                Reporter::to(&me, FleetMsg::RestartAgent),
            ),
            services: Services::new(me.get_cell(), wake.clone(), Reporter::to(&me, FleetMsg::Hook)),
            pruner: Pruner::new(Reporter::to(&me, |()| FleetMsg::ApplyRetention)),
            pauses: Pauses::new(Reporter::to(&me, FleetMsg::Pause), usage_limits, login),
            reloader: Reloader::new(Reporter::to(&me, FleetMsg::Loaded), process_environment),
            writer: Writer::new(Reporter::to(&me, |()| FleetMsg::RetryStore)),
            shutdown: Shutdown::new(Reporter::to(&me, |()| FleetMsg::GraceOver), wake),
            standbys: Standbys::default(),
            due: Vec::new(),
            deferred: Vec::new(),
            scheduled_jobs: 0,
            running: HashMap::new(),
            waiters: HashMap::new(),
            me,
            context,
            outbox,
            changed,
            failure,
            queue,
        })
    }

    async fn handle(&self, _: ActorRef<FleetMsg>, message: FleetMsg, state: &mut State) -> Handled {
        let only_reads =
            matches!(message, FleetMsg::Inspect(_) | FleetMsg::Config(_) | FleetMsg::Approvals(_));
        match message {
            FleetMsg::Submit(request, reply) => {
                answer(reply, state.submit(request).await);
                let _ = state.outbox.load(&state.context).await;
            }
            FleetMsg::Await(job, reply) => state.await_job(job, reply).await,
            FleetMsg::Cancel { job, force, reply } => state.cancel(job, force, reply).await,
            FleetMsg::SetPaused(scope, paused, reply) => answer(reply, state.set_paused(scope, paused).await),
            FleetMsg::Inspect(reply) => answer(reply, Ok(state.live())),
            FleetMsg::Config(reply) => answer(reply, Ok(state.context.config().clone())),
            FleetMsg::Approvals(reply) => answer(reply, Ok(state.approvals())),
            FleetMsg::Answer(id, decision, reply) => answer(reply, state.answer_approval(&id, decision)),
            FleetMsg::Prune(keep, reply) => {
                answer(reply, pruner::prune(state.context.store(), keep, now()).await.map_err(Into::into))
            }
            FleetMsg::Hook(attempt) => state.record_attempt(attempt).await,
            FleetMsg::ApplyRetention => state.pruner.run(&state.context).await,
            FleetMsg::Reload(reply) => state.reloader.request(&state.context, reply),
            FleetMsg::Retire => state.shutdown.retire(),
            FleetMsg::Shutdown { grace } => state.begin_shutdown(grace),
            FleetMsg::Agent(_, AgentEvent::StoreFailed(error)) => state.writer.check(Err(error)),
            FleetMsg::Agent(agent, AgentEvent::IdleContainers(idle)) => {
                state.agents.on_idle_report(agent, idle)
            }
            FleetMsg::Agent(agent, AgentEvent::Due(slot)) => state.note_slot(agent, slot),
            FleetMsg::SettleSlots => state.settle_slots().await,
            FleetMsg::Job(job, event) => state.on_job_event(job, event).await,
            FleetMsg::MetadataRead(job, outcome, metadata) => state.conclude(job, outcome, metadata).await,
            FleetMsg::Loaded(loaded) => {
                if state.reloader.on_loaded(&mut state.context, loaded) {
                    state.apply_config();
                }
            }
            FleetMsg::RestartAgent(agent) => state.agents.end_backoff(agent),
            FleetMsg::GraceOver => state.cancel_running_jobs(),
            FleetMsg::RetryStore => state.retry_store().await,
            FleetMsg::Pause(PauseEvent::Review) => state.pauses.review(&state.context),
            FleetMsg::Pause(PauseEvent::LoginRead(login)) => state.pauses.set_login(login),
            FleetMsg::Review => {}
            FleetMsg::Begin => state.apply_config(),
        }
        if only_reads {
            return Ok(());
        }
        if let Err(error) = state.context.store().check_in_place().await {
            tracing::error!("{error}");
            state.failure.get_or_init(|| error.to_string());
            return Err(error.into());
        }
        let passes = state.running.values().filter_map(|job| job.pass.as_ref());
        state.services.start_due(&state.context, passes, &mut state.outbox).await?;
        let is_busy = |name: &AgentName| {
            state.standbys.has(name) || state.running.values().any(|job| job.claim.agent == *name)
        };
        state.agents.start_and_remove(&state.context, is_busy).await?;
        state.dispatch().await;
        state.services.deliver(&state.context, &mut state.outbox);
        state.stop_if_drained();
        state.changed.send_replace(());
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<FleetMsg>, state: &mut State) -> Handled {
        state.context.store().checkpoint().await;
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<FleetMsg>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Handled {
        match event {
            SupervisionEvent::ActorFailed(child, error) => {
                state.child_crashed(child.get_id(), error.to_string())
            }
            SupervisionEvent::ActorTerminated(child, ..) => {
                state.child_crashed(child.get_id(), "it stopped".into())
            }
            _ => return Ok(()),
        }
        // What the child held is free, which may let a job start, or a shutdown end.
        tell(&state.me, FleetMsg::Review);
        Ok(())
    }
}

impl State {
    fn apply_config(&mut self) {
        self.pauses.on_reload(&self.context);
        self.pruner.run_soon(&self.context);
        self.agents.apply_config(&self.context);
        self.renew_standbys();
    }

    fn child_crashed(&mut self, child: ActorId, error: String) {
        self.services.on_crash(child, &error);
        let agent = self.agents.on_crash(&self.context, child, &error);
        for job in self.running.values_mut().filter(|job| Some(&job.claim.agent) == agent.as_ref()) {
            job.fallback.get_or_insert(
                ExitReason::Interrupted.because(format!("the job's AgentActor crashed: {error}")).into(),
            );
        }
    }

    async fn write(&mut self, write: Write) {
        self.writer.write(&self.context, &mut self.outbox, write).await;
    }

    async fn record_attempt(&mut self, attempt: Attempt) {
        if let Some((job, warning)) = self.outbox.on_attempt(&attempt) {
            self.write(Write::Progress(job, Progress::Warning(warning))).await;
        }
        self.write(Write::Attempt(attempt)).await;
    }

    async fn retry_store(&mut self) {
        let result = self.catch_up().await;
        if result.is_ok() {
            std::mem::take(&mut self.deferred)
                .into_iter()
                .for_each(|(agent, run)| self.note_slot(agent, run));
        }
        self.writer.after_retry(result);
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        self.context.store().free_reserve_if_full().await;
        self.writer.flush(&self.context, &mut self.outbox).await?;
        let unsaved: Vec<_> =
            self.running.iter().filter_map(|(id, job)| Some((id.clone(), job.unsaved.clone()?))).collect();
        for (job, (outcome, facts)) in unsaved {
            self.store_outcome(&job, &outcome, &facts).await?;
        }
        self.context.store().check_room().await
    }

    fn begin_shutdown(&mut self, grace: Option<Duration>) {
        if !self.shutdown.has_begun() {
            self.agents.wind_down(&self.context);
            self.stop_standbys();
        }
        self.shutdown.begin(grace, self.running.len());
    }

    fn cancel_running_jobs(&mut self) {
        for id in self.running.keys().cloned().collect::<Vec<_>>() {
            self.stop_job(&id, ExitReason::Cancelled.because("cancelled because drover was stopped"), false);
        }
    }

    fn stop_if_drained(&mut self) {
        // An outcome that cannot be saved must not hold up the exit. Its job counts as interrupted.
        if self.running.values().any(|job| job.unsaved.is_none()) {
            return;
        }
        if self.shutdown.is_retiring() && self.outbox.is_empty() {
            self.begin_shutdown(None);
        }
        if self.agents.has_idle_containers()
            || !self.standbys.is_empty()
            || !self.shutdown.may_exit(self.outbox.len())
        {
            return;
        }
        for (id, waiters) in self.waiters.drain() {
            let refusal = self.shutdown.refusal_code().because(match self.writer.outage() {
                Some(why) if self.running.contains_key(&id) => {
                    format!("the outcome of {id} was not saved: {why}")
                }
                _ => format!("drover has stopped; {id} stays queued, and runs at the next start"),
            });
            waiters.into_iter().for_each(|reply| answer(reply, Err(refusal.clone())));
        }
        self.me.stop(None);
    }
}
