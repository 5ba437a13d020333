//! The FleetSupervisor: accepts jobs, admits them, records how they end, and supervises the agents.

mod approvals;
mod budgets;
mod dispatch;
mod finish;
mod handle;
mod holds;
mod inspect;
mod intake;
mod launch;
mod outage;
mod outbox;
mod progress;
mod rejections;
pub(crate) mod reload;
mod retention;
mod slots;
mod standbys;
mod supervision;

pub use handle::{FleetHandle, Mode};
pub(crate) use holds::Holds;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use drover_config::{Agent, AgentName, Environment, Fleet, Loaded, Problems, Retention};
use jiff::Timestamp;
use jiff::civil::Date;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};
use tokio::sync::{oneshot, watch};

use self::launch::Offered;
use self::outage::{StoreOutage, Write};
use self::outbox::Outbox;
use self::rejections::Rejections;
use self::reload::{Changes, Reloads};
use self::retention::Pruning;
use self::standbys::Standbys;
use self::supervision::{Agents, Service, Shutdown};
use crate::actor::{Handled, Panicked, Task, tell};
use crate::agent::{AgentEvent, GateLimit, ScheduledRun};
use crate::gateway::{GatewayMsg, Pass};
use crate::hooks::{Attempt, HookMsg, Metadata};
use crate::job::{Answer, Approval, Job, JobId, JobRequest, Outcome, QueuedJob};
use crate::launcher::JobEvent;
use crate::policy::admission::Claim;
use crate::policy::budget::Allowance;
use crate::policy::clock::SteadyClock;
use crate::refusal::Refusal;
use crate::status::Live;
use crate::store::{PauseScope, Pruned, StateDir, Store};
use crate::support::clock::now;
use crate::usage::{Account, Meter};
use crate::workspace::Workspace;

struct FleetSupervisor;

type Reply<T> = RpcReplyPort<Result<T, Refusal>>;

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
    Loaded(Result<Box<Result<Loaded, Problems>>, Panicked>),
    RestartAgent(AgentName),
    SettleSlots,
    GraceOver,
    RetryStore,
    ReviewHolds,
    ApplyRetention,
    /// Something may have come due.
    Review,
    /// Sent once, to start the agents and whatever was left in the queue.
    Begin,
}

struct Setup {
    config: Arc<Fleet>,
    process_environment: Environment,
    mode: Mode,
    no_sandbox: bool,
    state: StateDir,
    store: Store,
    queue: VecDeque<QueuedJob>,
    holds: Holds,
    outbox: Outbox,
    changed: watch::Sender<()>,
    failure: Arc<OnceLock<String>>,
}

struct State {
    /// Tells the handle why this actor has failed.
    failure: Arc<OnceLock<String>>,
    changed: watch::Sender<()>,
    me: ActorRef<FleetMsg>,
    config: Arc<Fleet>,
    mode: Mode,
    no_sandbox: bool,
    state: StateDir,
    store: Store,
    started_at: Timestamp,
    host_memory: u64,
    agents: Agents,
    gates: GateLimit,
    gateway: Service<GatewayMsg>,
    hooks: Service<HookMsg>,
    outbox: Outbox,
    has_adopted_hooks: bool,
    pruning: Pruning,
    standbys: Standbys,
    holds: Holds,
    due: Vec<(AgentName, ScheduledRun)>,
    scheduled_jobs: usize,
    queue: VecDeque<QueuedJob>,
    running: HashMap<JobId, Running>,
    waiters: HashMap<JobId, Vec<Reply<Job>>>,
    reloads: Reloads,
    outage: Option<StoreOutage>,
    /// What the store has yet to take, oldest first.
    backlog: VecDeque<Write>,
    rejections: Rejections,
    /// What the age of history is told by.
    clock: Option<SteadyClock>,
    retiring: bool,
    shutdown: Option<Shutdown>,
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
    meter: Meter,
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
    unsaved: Option<Outcome>,
}

impl Actor for FleetSupervisor {
    type Msg = FleetMsg;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: ActorRef<FleetMsg>, setup: Setup) -> Result<State, ActorProcessingErr> {
        let Setup {
            config,
            process_environment,
            mode,
            no_sandbox,
            state,
            store,
            queue,
            holds,
            outbox,
            changed,
            failure,
        } = setup;
        me.cast(FleetMsg::Begin).map_err(|error| error.to_string())?;
        Ok(State {
            gates: GateLimit::new(config.settings.limits.max_jobs),
            me,
            config,
            mode,
            no_sandbox,
            state,
            store,
            started_at: now(),
            host_memory: dispatch::host_memory(),
            agents: Agents::default(),
            gateway: Service::new("GatewayActor"),
            hooks: Service::new("HookActor"),
            outbox,
            changed,
            failure,
            has_adopted_hooks: false,
            pruning: Pruning::Off,
            standbys: Standbys::default(),
            holds,
            queue,
            due: Vec::new(),
            scheduled_jobs: 0,
            running: HashMap::new(),
            waiters: HashMap::new(),
            reloads: Reloads::new(process_environment),
            outage: None,
            backlog: VecDeque::new(),
            rejections: Rejections::default(),
            clock: None,
            retiring: false,
            shutdown: None,
        })
    }

    async fn handle(&self, _: ActorRef<FleetMsg>, message: FleetMsg, state: &mut State) -> Handled {
        let only_reads =
            matches!(message, FleetMsg::Inspect(_) | FleetMsg::Config(_) | FleetMsg::Approvals(_));
        match message {
            FleetMsg::Submit(request, reply) => {
                answer(reply, state.submit(request).await);
                state.adopt_hooks().await;
            }
            FleetMsg::Await(job, reply) => state.await_job(job, reply).await,
            FleetMsg::Cancel { job, force, reply } => state.cancel(job, force, reply).await,
            FleetMsg::SetPaused(scope, paused, reply) => answer(reply, state.set_paused(scope, paused).await),
            FleetMsg::Inspect(reply) => answer(reply, Ok(state.live())),
            FleetMsg::Config(reply) => answer(reply, Ok(state.config.clone())),
            FleetMsg::Approvals(reply) => answer(reply, Ok(state.approvals())),
            FleetMsg::Answer(id, decision, reply) => answer(reply, state.answer_approval(&id, decision)),
            FleetMsg::Prune(keep, reply) => answer(reply, state.prune(keep).await),
            FleetMsg::Hook(attempt) => state.record_attempt(attempt).await,
            FleetMsg::ApplyRetention => state.apply_retention().await,
            FleetMsg::Reload(reply) => state.request_reload(reply),
            FleetMsg::Retire => state.retiring = true,
            FleetMsg::Shutdown { grace } => state.begin_shutdown(grace),
            FleetMsg::Agent(_, AgentEvent::StoreFailed(error)) => _ = state.note_outage(&error),
            FleetMsg::Agent(agent, AgentEvent::IdleContainers(idle)) => state.agents.set_idle(agent, idle),
            FleetMsg::Agent(agent, AgentEvent::Due(slot)) => state.note_slot(agent, slot),
            FleetMsg::SettleSlots => state.settle_slots().await,
            FleetMsg::Job(job, event) => state.on_job_event(job, event).await,
            FleetMsg::MetadataRead(job, outcome, metadata) => state.conclude(job, outcome, metadata).await,
            FleetMsg::Loaded(loaded) => state.finish_reload(loaded),
            FleetMsg::RestartAgent(agent) => state.end_backoff(agent),
            FleetMsg::GraceOver => state.cancel_running_jobs(),
            FleetMsg::RetryStore => state.retry_store().await,
            FleetMsg::ReviewHolds => {
                state.holds.review(&state.config, &state.me);
                state.rejections.review(&state.config, &state.me);
            }
            FleetMsg::Review => {}
            FleetMsg::Begin => {
                state.holds.review(&state.config, &state.me);
                state.prune_soon();
                state.match_agents_to_config();
            }
        }
        if only_reads {
            return Ok(());
        }
        if let Err(error) = state.store.check_in_place() {
            tracing::error!("{error}");
            state.failure.get_or_init(|| error.to_string());
            return Err(error.into());
        }
        state.tend_services().await?;
        state.tend_agents().await?;
        state.dispatch().await;
        state.stop_if_drained();
        state.changed.send_replace(());
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<FleetMsg>, state: &mut State) -> Handled {
        state.store.checkpoint().await;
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

/// A caller that has gone away needs no answer.
fn answer<T>(reply: Reply<T>, result: Result<T, Refusal>) {
    let _ = reply.send(result);
}
