//! The ContainerActor: holds one container, and leases it to one job at a time.
//!
//! It decides nothing. It reports the state of its container, and its AgentActor says what becomes of it.

use std::sync::Arc;

use drover_config::AgentName;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::interface::{Condition, Container, Create, StartError};
use super::lease::{Lease, LeaseEvent};
use crate::actor::{Handled, Panicked, Reporter, Task, Watchdog};
use crate::job::ExitReason;
use crate::launcher::context::LaunchContext;
use crate::policy::containers::{Defect, Disposal};

pub(crate) struct ContainerActor;

/// A job's request for a container.
pub(crate) struct LeaseRequest {
    pub context: Arc<LaunchContext>,
    pub create: Create,
    pub reply: oneshot::Sender<Result<Lease, StartError>>,
}

/// What a ContainerActor reports. After `Released` or `Defective`, it waits for `SetIdle` or `Dispose`.
pub(crate) enum ContainerEvent {
    /// The job has its lease, of the container with this id.
    Leased(String),
    /// The job's processes have been ended.
    Released { container: String, exit: ExitReason, is_clean: bool },
    /// The idle container does not suit the job, whose request comes back.
    Defective(Defect, LeaseRequest),
}

pub(crate) enum ContainerMsg {
    Lease(LeaseRequest),
    SetIdle,
    /// Stops or removes the container, and then the actor.
    Dispose(Disposal),

    FromLease(LeaseEvent),
    Done(Result<TaskResult, Panicked>),
    /// Changes nothing.
    Nudge,
}

/// What the actor's one task has left.
pub(crate) enum TaskResult {
    Leased(Box<dyn Container>),
    Waiting(Box<dyn Container>, ContainerEvent),
    Gone,
}

pub(crate) struct State {
    me: ActorRef<ContainerMsg>,
    watchdog: Arc<Watchdog>,
    parent: Reporter<(ActorId, ContainerEvent)>,
    phase: Phase,
}

enum Phase {
    Empty,
    /// Getting a container ready for the job. Events of the lease can overtake the report that it was granted,
    /// and wait in `early`.
    Starting {
        context: Arc<LaunchContext>,
        early: Vec<LeaseEvent>,
        _task: Task,
    },
    Leased(Box<dyn Container>, Arc<LaunchContext>),
    /// Ending the job's processes, or disposing of the container.
    Busy {
        _task: Task,
    },
    /// The container serves no job.
    Waiting(Box<dyn Container>),
}

impl Actor for ContainerActor {
    type Msg = ContainerMsg;
    type State = State;
    type Arguments = (AgentName, Reporter<(ActorId, ContainerEvent)>);

    async fn pre_start(
        &self,
        me: ActorRef<ContainerMsg>,
        (agent, parent): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let watchdog = Watchdog::new("container", &agent, &me, || ContainerMsg::Nudge);
        Ok(State { me, watchdog, parent, phase: Phase::Empty })
    }

    async fn handle(&self, _: ActorRef<ContainerMsg>, message: ContainerMsg, state: &mut State) -> Handled {
        state.watchdog.clone().watch(async { Ok(state.handle(message)?) }).await
    }
}

impl State {
    /// Moves to the next phase. A `Container` that is dropped on the way removes itself.
    fn handle(&mut self, message: ContainerMsg) -> Result<(), Panicked> {
        self.phase = match (std::mem::replace(&mut self.phase, Phase::Empty), message) {
            (Phase::Empty, ContainerMsg::Lease(request)) => self.start(None, request),
            (Phase::Waiting(container), ContainerMsg::Lease(request)) => self.start(Some(container), request),
            (Phase::Waiting(mut container), ContainerMsg::SetIdle) => {
                container.set_guard(None);
                Phase::Waiting(container)
            }
            (Phase::Waiting(container), ContainerMsg::Dispose(disposal)) => self.busy(async move {
                container.dispose(disposal).await;
                TaskResult::Gone
            }),
            (phase, ContainerMsg::FromLease(event)) => self.on_lease_event(phase, event),
            (phase, ContainerMsg::Done(result)) => self.on_done(phase, result?),
            (phase, _) => phase,
        };
        Ok(())
    }

    fn start(&self, idle: Option<Box<dyn Container>>, request: LeaseRequest) -> Phase {
        let context = request.context.clone();
        let work = lease(idle, request, Reporter::to(&self.me, ContainerMsg::FromLease));
        Phase::Starting { context, early: Vec::new(), _task: Task::run(&self.me, work, ContainerMsg::Done) }
    }

    fn on_lease_event(&self, phase: Phase, event: LeaseEvent) -> Phase {
        match (phase, event) {
            (Phase::Starting { context, mut early, _task }, event) => {
                early.push(event);
                Phase::Starting { context, early, _task }
            }
            (Phase::Leased(mut container, context), LeaseEvent::Release { reason, reply }) => {
                self.busy(async move {
                    let Condition { is_clean, cause } = container.end_job(&context, reason).await;
                    let _ = reply.send(cause);
                    let event =
                        ContainerEvent::Released { container: container.id().into(), exit: reason, is_clean };
                    TaskResult::Waiting(container, event)
                })
            }
            (Phase::Leased(_, context), LeaseEvent::Dropped(job)) if job == *context.job.id() => self.stop(),
            (phase, _) => phase,
        }
    }

    fn on_done(&self, phase: Phase, result: TaskResult) -> Phase {
        match (phase, result) {
            (Phase::Starting { context, early, .. }, TaskResult::Leased(container)) => {
                self.parent.report((self.me.get_id(), ContainerEvent::Leased(container.id().into())));
                let leased = Phase::Leased(container, context);
                early.into_iter().fold(leased, |phase, event| self.on_lease_event(phase, event))
            }
            (_, TaskResult::Waiting(container, event)) => {
                self.parent.report((self.me.get_id(), event));
                Phase::Waiting(container)
            }
            _ => self.stop(),
        }
    }

    fn busy(&self, work: impl Future<Output = TaskResult> + Send + 'static) -> Phase {
        Phase::Busy { _task: Task::run(&self.me, work, ContainerMsg::Done) }
    }

    fn stop(&self) -> Phase {
        self.me.stop(None);
        Phase::Empty
    }
}

enum Prepared {
    Ready(Box<dyn Container>),
    Defective(Box<dyn Container>, Defect),
}

/// Answers the request with a lease of the idle container, or else of a new one.
async fn lease(
    idle: Option<Box<dyn Container>>,
    request: LeaseRequest,
    events: Reporter<LeaseEvent>,
) -> TaskResult {
    let LeaseRequest { context, create, mut reply } = request;
    // A job that is cancelled meanwhile must not wait for its pull.
    let prepared = tokio::select! {
        // Preparing comes first, since it gives an idle container the guard that its removal must hold.
        biased;
        prepared = prepare(idle, create, &context) => prepared,
        () = reply.closed() => return TaskResult::Gone,
    };
    let error = match prepared {
        Ok(Prepared::Ready(mut container)) => {
            let is_wanted = reply.send(Ok(Lease::new(events, context, &mut *container))).is_ok();
            return if is_wanted { TaskResult::Leased(container) } else { TaskResult::Gone };
        }
        Ok(Prepared::Defective(container, defect)) => {
            let event = ContainerEvent::Defective(defect, LeaseRequest { context, create, reply });
            return TaskResult::Waiting(container, event);
        }
        Err(error) => error,
    };
    let _ = reply.send(Err(error));
    TaskResult::Gone
}

async fn prepare(
    idle: Option<Box<dyn Container>>,
    create: Create,
    context: &LaunchContext,
) -> Result<Prepared, StartError> {
    for (key, effect) in context.agent.docker.escape_hatches() {
        context.job.warn(format!("`docker.{key}` is set: {effect}"));
    }
    let Some(mut idle) = idle else { return create(context).await.map(Prepared::Ready) };
    idle.set_guard(Some(context.job.guard.clone()));
    Ok(match idle.defect(context).await? {
        Some(defect) => Prepared::Defective(idle, defect),
        None => Prepared::Ready(idle),
    })
}
