//! The ContainerActor: holds one container, and leases it to one job at a time.
//!
//! Its parent decides which job gets it and when it retires. A container that has gone stale is
//! replaced when it is next asked for.

use std::sync::Arc;

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use super::container::Container;
use super::engine::Engine;
use super::lease::{Lease, LeaseEvent};
use super::owner::ContainerOwner;
use super::plan::ContainerPlan;
use crate::actor::{Handled, Panicked, Reporter, Task, Watchdog};
use crate::job::{Event, ExitReason, Failure};
use crate::launcher::context::LaunchContext;
use crate::policy::containers::is_kept;

pub(crate) struct ContainerActor;

pub(crate) struct LeaseRequest {
    pub context: Arc<LaunchContext>,
    pub reply: oneshot::Sender<Result<Lease, StartError>>,
}

pub(crate) enum StartError {
    /// The one case in which `docker.fallback` applies.
    NoEngine(Failure),
    Failed(Failure),
}

/// The container is clean, and waits for another job.
pub(crate) struct BecameIdle {
    pub actor: ActorId,
    pub container: String,
}

pub(crate) enum ContainerMsg {
    Lease(LeaseRequest),
    FromLease(LeaseEvent),
    Retire,
    /// A task is done, and has left a container or none.
    Done(Result<Option<Box<Container>>, Panicked>),
    /// Changes nothing.
    Nudge,
}

pub(crate) struct State {
    me: ActorRef<ContainerMsg>,
    watchdog: Arc<Watchdog>,
    parent: Reporter<BecameIdle>,
    phase: Phase,
}

enum Phase {
    Vacant,
    /// Messages about the lease can overtake the news that it was granted, and wait here.
    Starting {
        context: Arc<LaunchContext>,
        early: Vec<ContainerMsg>,
        _task: Task,
    },
    Leased(Container, Arc<LaunchContext>),
    Releasing {
        _task: Task,
    },
    Idle(Container),
}

impl Actor for ContainerActor {
    type Msg = ContainerMsg;
    type State = State;
    type Arguments = (drover_config::AgentName, Reporter<BecameIdle>);

    async fn pre_start(
        &self,
        me: ActorRef<ContainerMsg>,
        (agent, parent): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        Ok(State {
            watchdog: Watchdog::new("container", &agent, &me, || ContainerMsg::Nudge),
            me,
            parent,
            phase: Phase::Vacant,
        })
    }

    async fn handle(&self, _: ActorRef<ContainerMsg>, message: ContainerMsg, state: &mut State) -> Handled {
        state.watchdog.clone().watch(async { Ok(state.handle(message)?) }).await
    }
}

impl State {
    /// A `Container` that is dropped on the way removes itself.
    fn handle(&mut self, message: ContainerMsg) -> Result<(), Panicked> {
        use ContainerMsg::*;
        self.phase = match (std::mem::replace(&mut self.phase, Phase::Vacant), message) {
            (Phase::Vacant, Lease(request)) => self.start(None, request),
            (Phase::Idle(container), Lease(request)) => self.start(Some(container), request),
            (Phase::Starting { context, early, .. }, Done(done)) => {
                let Some(container) = done? else { return self.stop() };
                self.phase = Phase::Leased(*container, context);
                return early.into_iter().try_for_each(|message| self.handle(message));
            }
            (Phase::Starting { context, mut early, _task }, message @ FromLease(_)) => {
                early.push(message);
                Phase::Starting { context, early, _task }
            }
            (Phase::Leased(container, context), FromLease(LeaseEvent::Release { reason, reply })) => {
                Phase::Releasing {
                    _task: self.run(async move {
                        let (container, cause) = container.release(&context, reason).await;
                        let _ = reply.send(cause);
                        container
                    }),
                }
            }
            (Phase::Leased(_, context), FromLease(LeaseEvent::Dropped(job))) if job == *context.job.id() => {
                return self.stop();
            }
            (Phase::Releasing { .. }, Done(done)) => {
                let Some(mut container) = done? else { return self.stop() };
                self.parent.report(BecameIdle { actor: self.me.get_id(), container: container.id.clone() });
                container.guard = None;
                Phase::Idle(*container)
            }
            (Phase::Idle(container), Retire) => Phase::Releasing {
                _task: self.run(async {
                    retire(container).await;
                    None
                }),
            },
            (phase, _) => phase,
        };
        Ok(())
    }

    fn start(&self, idle: Option<Container>, LeaseRequest { context, mut reply }: LeaseRequest) -> Phase {
        let (owner_actor, leased) = (Reporter::to(&self.me, ContainerMsg::FromLease), context.clone());
        let _task = self.run(async move {
            // A job that is cancelled meanwhile must not wait for its pull.
            let prepared = tokio::select! {
                prepared = prepare(idle, &leased) => prepared,
                () = reply.closed() => return None,
            };
            let lease = |mut container| {
                Ok((Lease::new(owner_actor, leased, &mut container).map_err(StartError::Failed)?, container))
            };
            match prepared.and_then(lease) {
                Ok((lease, container)) => reply.send(Ok(lease)).ok().map(|()| container),
                Err(error) => reply.send(Err(error)).ok().and(None),
            }
        });
        Phase::Starting { context, early: Vec::new(), _task }
    }

    fn run(&self, work: impl Future<Output = Option<Container>> + Send + 'static) -> Task {
        Task::run(&self.me, async { work.await.map(Box::new) }, ContainerMsg::Done)
    }

    fn stop(&self) -> Result<(), Panicked> {
        self.me.stop(None);
        Ok(())
    }
}

/// The idle container if it will do, or else a new one.
async fn prepare(mut idle: Option<Container>, context: &LaunchContext) -> Result<Container, StartError> {
    if let Some(container) = &mut idle {
        container.guard = Some(context.job.guard.clone());
    }
    let engine = Engine::connect(&context.fleet.environment).await.map_err(StartError::NoEngine)?;
    let progress = |news: &str| {
        tracing::info!(agent = %context.agent.name, "{}", context.job.log.secrets.redact(news));
        let _ = context.job.log.append([Event::notice(news)]);
    };
    let plan = ContainerPlan::new(ContainerOwner::from(context), engine, &progress)
        .await
        .map_err(StartError::Failed)?;
    plan.warning.into_iter().for_each(|warning| context.job.warn(warning.into()));
    let mut container = match idle {
        Some(container) if container.can_stand_in_for(&plan).await => container,
        stale => {
            if let Some(stale) = stale {
                retire(stale).await;
            }
            Container::start(plan, Some(context.job.guard.clone())).await.map_err(StartError::Failed)?
        }
    };
    container.begin_job(context);
    Ok(container)
}

/// Only a job that completed leaves its container idle.
async fn retire(container: Container) {
    let keep = is_kept(container.plan.owner.agent.docker.keep, ExitReason::Success);
    container.dispose(keep).await;
}
