//! Supervises an agent's ContainerActors, and applies the policies of `policy/containers.rs` to them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_config::Agent;
use ractor::{ActorId, ActorRef};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::message::{AgentMsg, Config, IdleContainer};
use crate::actor::{Handled, Reporter, Task, tell};
use crate::launcher::container::{
    ContainerActor, ContainerEvent, ContainerMsg, ContainerOwner, LeaseRequest,
};
use crate::launcher::docker::KeptContainers;
use crate::launcher::{JobGuard, LaunchContext, backends};
use crate::policy::containers::{self, AfterJob, Disposal, ForJob, Reason, WhileIdle};
use crate::store::StateDir;
use crate::workspace::Workspace;

/// Bounds the clean-ups that no job waits for, since a start or a reload can set one off for every agent.
static BACKGROUND_CLEANUPS: Semaphore = Semaphore::const_new(4);

pub(super) struct Containers {
    me: ActorRef<AgentMsg>,
    state: StateDir,
    /// The agent as it is configured now. `None` while it winds down.
    current: Option<Arc<Agent>>,
    entries: HashMap<ActorId, Entry>,
    idle_timer: Option<Task>,
    /// The clean-up for the latest `docker.max_containers`.
    cleanup: Option<DropGuard>,
}

struct Entry {
    actor: ActorRef<ContainerMsg>,
    /// The container's id, from its first lease on.
    container: Option<String>,
    /// What the container was made for.
    owner: ContainerOwner,
    phase: Phase,
}

enum Phase {
    Leased(Arc<LaunchContext>),
    Idle(IdleContainer),
    /// Its actor is stopping or removing it.
    Disposing(Disposal, Waiter),
    /// It is kept, and those beyond the max count are being removed.
    CleaningUp {
        waiter: Waiter,
        _task: Task,
    },
}

/// Who waits for a container to go out of service.
enum Waiter {
    /// Its last job, which cannot end while this is held.
    Job { _context: Arc<LaunchContext> },
    /// A job that it did not suit, and that then gets a new one.
    NextJob(LeaseRequest),
    /// The fleet, for its memory.
    Fleet(IdleContainer),
}

impl Containers {
    pub fn new(me: ActorRef<AgentMsg>, state: StateDir) -> Self {
        Self { me, state, current: None, entries: HashMap::new(), idle_timer: None, cleanup: None }
    }

    /// Takes a new config. Under a supervisor, a first or a changed max count is applied at once.
    pub fn configure(&mut self, Config { fleet, agent, .. }: &Config, is_supervisor: bool) {
        let max_before = self.current.replace(agent.clone()).map(|agent| agent.docker.max_containers);
        if is_supervisor && max_before != Some(agent.docker.max_containers) {
            let (fleet, agent, state) = (fleet.clone(), agent.clone(), self.state.clone());
            let owner = ContainerOwner { workspace: Workspace::of(&agent), fleet, agent, state };
            let in_service = self.in_service();
            let cleanup = async move {
                let _permit = BACKGROUND_CLEANUPS.acquire().await;
                Box::pin(remove_surplus(owner, in_service)).await;
            };
            // A handle would keep the memory of the finished task, for every agent.
            let stop = CancellationToken::new();
            self.cleanup = Some(stop.clone().drop_guard());
            Task::spawn(async move { _ = stop.run_until_cancelled(cleanup).await }).detach();
        }
    }

    /// Keeps no container idle from here on.
    pub fn wind_down(&mut self) {
        self.current = None;
    }

    /// Passes the request to an idle container's actor, or to a new one.
    pub async fn lease(&mut self, request: LeaseRequest) -> Handled {
        let idle = self.entries.values().filter_map(|entry| match &entry.phase {
            Phase::Idle(idle) => Some((entry.actor.clone(), idle.since)),
            _ => None,
        });
        let name = &request.context.agent.name;
        match containers::for_job(idle) {
            (ForJob::Reuse(actor), reason) => {
                tracing::debug!(agent = %name, "reusing a container: {reason}");
                self.assign(actor, request);
                Ok(())
            }
            (ForJob::Create, reason) => {
                tracing::debug!(agent = %name, "creating a container: {reason}");
                self.create(request).await
            }
        }
    }

    /// Returns the context of a job that has left its container idle. The job ends when that is dropped.
    pub fn on_event(&mut self, actor: ActorId, event: ContainerEvent) -> Option<Arc<LaunchContext>> {
        let entry = self.entries.get_mut(&actor)?;
        let Phase::Leased(context) = &entry.phase else { return None };
        let context = context.clone();
        let spec = &context.agent.docker;
        match event {
            ContainerEvent::Leased(container) => entry.container = Some(container),
            ContainerEvent::Defective(defect, request) => {
                let (disposal, reason) = containers::when_defective(spec, defect);
                entry.dispose(disposal, reason, Waiter::NextJob(request));
            }
            ContainerEvent::Released { container, exit, is_clean } => {
                match containers::after_job(spec, exit, is_clean) {
                    (AfterJob::Dispose(disposal), reason) => {
                        entry.dispose(disposal, reason, Waiter::Job { _context: context })
                    }
                    (AfterJob::Idle, _) => {
                        tell(&entry.actor, ContainerMsg::SetIdle);
                        let idle = IdleContainer {
                            id: container,
                            memory: backends::for_agent(&context.agent, false).job_memory(&context.agent),
                            since: Instant::now(),
                            is_reusable: true,
                        };
                        entry.phase = Phase::Idle(idle);
                        return Some(context);
                    }
                }
            }
        }
        None
    }

    /// Disposes of the idle containers that are not to wait any longer. `evicted` is one whose memory is needed.
    pub fn review_idle(&mut self, evicted: Option<&str>) {
        let (now, mut deadlines) = (Instant::now(), Vec::new());
        for entry in self.entries.values_mut() {
            let Phase::Idle(idle) = &entry.phase else { continue };
            let is_evicted = evicted == Some(&idle.id);
            match containers::while_idle(
                &entry.owner.agent,
                self.current.as_deref(),
                idle.since,
                is_evicted,
                now,
            ) {
                (WhileIdle::WaitUntil(deadline), _) => deadlines.push(deadline),
                (WhileIdle::Dispose(disposal), reason) => {
                    let waiter = Waiter::Fleet(IdleContainer { is_reusable: false, ..idle.clone() });
                    entry.dispose(disposal, reason, waiter);
                }
            }
        }
        let next = deadlines.into_iter().min();
        self.idle_timer = next.map(|deadline| Task::timer(&self.me, deadline - now, AgentMsg::Review));
    }

    /// The containers that hold memory and serve no job.
    pub fn idle(&self) -> Vec<IdleContainer> {
        let idle = self.entries.values().filter_map(|entry| match &entry.phase {
            Phase::Idle(idle)
            | Phase::Disposing(_, Waiter::Fleet(idle))
            | Phase::CleaningUp { waiter: Waiter::Fleet(idle), .. } => Some(idle.clone()),
            _ => None,
        });
        idle.collect()
    }

    /// The job that this child's container is leased to.
    pub fn job_of(&self, child: ActorId) -> Option<&JobGuard> {
        match &self.entries.get(&child)?.phase {
            Phase::Leased(context) => Some(&context.job.guard),
            _ => None,
        }
    }

    /// Moves on when a child has ended, or when the clean-up after it has.
    pub async fn on_done(&mut self, child: ActorId, crash: Option<&str>) -> Handled {
        let Some(mut entry) = self.entries.remove(&child) else { return Ok(()) };
        if let Some(crash) = crash
            && !matches!(entry.phase, Phase::Leased(_))
        {
            tracing::error!(agent = %entry.owner.agent.name, "a ContainerActor crashed between jobs: {crash}");
        }
        match entry.phase {
            Phase::Disposing(Disposal::Keep, waiter) => {
                let agent = self.current.clone().unwrap_or(entry.owner.agent.clone());
                let cleanup =
                    remove_surplus(ContainerOwner { agent, ..entry.owner.clone() }, self.in_service());
                let _task = Task::run(&self.me, cleanup, move |_| AgentMsg::CleanedUp(child));
                entry.phase = Phase::CleaningUp { waiter, _task };
                self.entries.insert(child, entry);
            }
            Phase::Disposing(_, Waiter::NextJob(request))
            | Phase::CleaningUp { waiter: Waiter::NextJob(request), .. } => {
                // The other idle ones are likely to have the same defect, and the job would wait for each in turn.
                self.create(request).await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The ids of the containers that still have an actor. They do not count as kept, even if they have stopped.
    fn in_service(&self) -> HashSet<String> {
        let entries = self.entries.values().filter(|entry| !matches!(entry.phase, Phase::CleaningUp { .. }));
        entries.filter_map(|entry| entry.container.clone()).collect()
    }

    async fn create(&mut self, request: LeaseRequest) -> Handled {
        let parent = Reporter::to(&self.me, |(actor, event)| AgentMsg::Container(actor, event));
        let arguments = (request.context.agent.name.clone(), parent);
        let (actor, _) = self.me.spawn_linked(None, ContainerActor, arguments).await?;
        self.assign(actor, request);
        Ok(())
    }

    fn assign(&mut self, actor: ActorRef<ContainerMsg>, request: LeaseRequest) {
        let (owner, phase) =
            (ContainerOwner::from(&*request.context), Phase::Leased(request.context.clone()));
        tell(&actor, ContainerMsg::Lease(request));
        let container = self.entries.remove(&actor.get_id()).and_then(|entry| entry.container);
        self.entries.insert(actor.get_id(), Entry { actor, container, owner, phase });
    }
}

impl Entry {
    fn dispose(&mut self, disposal: Disposal, reason: Reason, waiter: Waiter) {
        tracing::debug!(agent = %self.owner.agent.name, ?disposal, "a container goes out of service: {reason}");
        tell(&self.actor, ContainerMsg::Dispose(disposal));
        self.phase = Phase::Disposing(disposal, waiter);
    }
}

/// Removes the agent's kept containers beyond its max count.
async fn remove_surplus(owner: ContainerOwner, in_service: HashSet<String>) {
    let Some(kept) = KeptContainers::of(&owner, &in_service).await else { return };
    let (surplus, reason) = containers::surplus(&owner.agent.docker, kept.created());
    for id in surplus {
        tracing::debug!(agent = %owner.agent.name, "removing container {id:.12}: {reason}");
        kept.remove(&id).await;
    }
}
