//! An agent's children, which are temporary: none is ever restarted.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::Agent;
use ractor::{ActorId, ActorRef};
use tokio::time::Instant;

use super::factory;
use super::message::{AgentMsg, IdleContainer};
use crate::actor::{Handled, Reporter, Task, tell};
use crate::job::{ExitReason, Failure, JobId};
use crate::launcher::docker::{BecameIdle, ContainerActor, ContainerMsg, LeaseRequest};
use crate::launcher::{JobGuard, LaunchContext};
use crate::runtime::{JobSpec, RuntimeActor, RuntimeMsg};
use crate::workspace::Workspace;

pub(super) struct Children {
    parent: ActorRef<AgentMsg>,
    /// Tickets are held until a child's end has been seen, so that a crash can be named in the outcome.
    runtimes: HashMap<ActorId, (ActorRef<RuntimeMsg>, JobGuard)>,
    containers: HashMap<ActorId, (ActorRef<ContainerMsg>, Use)>,
    idle_timer: Option<Task>,
}

enum Use {
    Leased(Arc<LaunchContext>),
    /// With the spec that it was made for.
    Idle(IdleContainer, Arc<Agent>),
}

impl Children {
    pub fn new(parent: ActorRef<AgentMsg>) -> Self {
        Self { parent, runtimes: HashMap::new(), containers: HashMap::new(), idle_timer: None }
    }

    pub async fn run(&mut self, spec: JobSpec) -> Handled {
        let guard = spec.context.job.guard.clone();
        let assignment = factory::assignment(spec, Reporter::to(&self.parent, AgentMsg::Lease));
        let (actor, _) = self.parent.spawn_linked(None, RuntimeActor, assignment).await?;
        self.runtimes.insert(actor.get_id(), (actor, guard));
        Ok(())
    }

    pub fn stop(&self, job: &JobId, why: Failure, force: bool) {
        if let Some((actor, _)) = self.runtimes.values().find(|(_, guard)| guard.id() == job) {
            tell(actor, RuntimeMsg::Stop { why, force });
        }
    }

    /// The container that was used last is reused, so that spare ones run into their timeout.
    pub async fn lease(&mut self, request: LeaseRequest) -> Handled {
        let idle = self.containers.values().filter_map(|(actor, state)| match state {
            Use::Idle(idle, _) if !idle.retiring => Some((idle.since, actor.clone())),
            _ => None,
        });
        let actor = match idle.max_by_key(|(since, _)| *since) {
            Some((_, actor)) => actor,
            None => {
                let arguments =
                    (request.context.agent.name.clone(), Reporter::to(&self.parent, AgentMsg::ContainerIdle));
                self.parent.spawn_linked(None, ContainerActor, arguments).await?.0
            }
        };
        self.containers.insert(actor.get_id(), (actor.clone(), Use::Leased(request.context.clone())));
        tell(&actor, ContainerMsg::Lease(request));
        Ok(())
    }

    /// Returns the order that it served. The job ends when that is dropped.
    pub fn became_idle(&mut self, BecameIdle { actor, container }: BecameIdle) -> Option<Arc<LaunchContext>> {
        let (_, state) = self.containers.get_mut(&actor)?;
        let Use::Leased(context) = state else { return None };
        let context = context.clone();
        let idle = IdleContainer {
            id: container,
            memory: context.agent.docker.memory.0,
            since: Instant::now(),
            retiring: false,
        };
        *state = Use::Idle(idle, context.agent.clone());
        Some(context)
    }

    /// Retires the idle containers that are ephemeral, have timed out, are not as `spec` wants them, or are `evicted`.
    /// With no spec, all are retired.
    pub fn retire_idle(&mut self, spec: Option<&Agent>, evicted: Option<&str>) {
        let mut timeouts = Vec::new();
        for (actor, state) in self.containers.values_mut() {
            let Use::Idle(idle @ IdleContainer { retiring: false, .. }, made_for) = state else { continue };
            let current = spec.is_some_and(|spec| {
                spec.docker == made_for.docker && Workspace::of(spec) == Workspace::of(made_for)
            });
            let left = made_for.docker.idle_timeout.0.saturating_sub(idle.since.elapsed());
            idle.retiring =
                made_for.docker.ephemeral || !current || left.is_zero() || evicted == Some(&idle.id);
            if idle.retiring { tell(actor, ContainerMsg::Retire) } else { timeouts.push(left) }
        }
        self.idle_timer =
            timeouts.into_iter().min().map(|left| Task::timer(&self.parent, left, AgentMsg::Review));
    }

    pub fn idle(&self) -> Vec<IdleContainer> {
        let idle = self.containers.values().filter_map(|(_, state)| match state {
            Use::Idle(idle, _) => Some(idle.clone()),
            Use::Leased(_) => None,
        });
        idle.collect()
    }

    pub fn ended(&mut self, child: ActorId, crash: Option<String>) {
        let (guard, reason, kind) = match (self.runtimes.remove(&child), self.containers.remove(&child)) {
            (Some((_, guard)), _) => (guard, ExitReason::Interrupted, "RuntimeActor"),
            (_, Some((_, Use::Leased(context)))) => {
                (context.job.guard.clone(), ExitReason::Sandbox, "ContainerActor")
            }
            (_, Some((_, Use::Idle(idle, agent)))) => {
                if let Some(crash) = crash {
                    tracing::error!(agent = %agent.name, container = idle.id, "an idle ContainerActor crashed: {crash}");
                }
                return;
            }
            (None, None) => return,
        };
        if let Some(crash) = crash {
            let failure = reason.because(format!("the job's {kind} crashed: {crash}"));
            tracing::error!(job = %guard.id(), "{failure}");
            guard.conclude(failure.clone());
            self.stop(guard.id(), failure, true);
        }
    }
}
