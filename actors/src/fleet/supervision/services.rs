//! Supervises the actors that serve the whole fleet. They are always restarted, and hold nothing
//! that the FleetSupervisor cannot give them again.

use std::time::{Duration, Instant};

use drover_config::{Period, RestartBudget};
use ractor::{Actor, ActorId, ActorRef, Message};

use crate::actor::{Handled, Reporter, Task, tell};
use crate::fleet::{FleetMsg, State};
use crate::gateway::{GatewayActor, GatewayMsg};
use crate::hooks::HookActor;
use crate::policy::restart::{self, Decision};
use crate::status::ServiceStatus;

const ENDLESS: RestartBudget = RestartBudget { max: u32::MAX, within: Period(Duration::from_secs(60)) };

pub(crate) struct Service<M> {
    actor: Option<ActorRef<M>>,
    status: ServiceStatus,
    recent_crashes: Vec<Instant>,
    backoff: Option<(Instant, Task)>,
}

impl<M: Message> Service<M> {
    pub fn new(name: &str) -> Self {
        let status = ServiceStatus { name: name.to_owned(), restarts: 0, last_crash: None };
        Self { actor: None, status, recent_crashes: Vec::new(), backoff: None }
    }

    pub fn tell(&self, message: M) {
        if let Some(actor) = &self.actor {
            tell(actor, message);
        }
    }

    /// True if it has just been started.
    async fn start_if_due<A: Actor<Msg = M>>(
        &mut self,
        parent: &ActorRef<FleetMsg>,
        actor: A,
        arguments: impl FnOnce() -> A::Arguments,
    ) -> Result<bool, ractor::SpawnErr> {
        let is_due =
            self.actor.is_none() && self.backoff.as_ref().is_none_or(|(until, _)| *until <= Instant::now());
        if is_due {
            self.actor = Some(parent.spawn_linked(None, actor, arguments()).await?.0);
            self.status.restarts += u32::from(self.backoff.take().is_some());
        }
        Ok(is_due)
    }

    fn note_crash(&mut self, parent: &ActorRef<FleetMsg>, crashed: ActorId, error: &str) {
        if self.actor.take_if(|actor| actor.get_id() == crashed).is_some()
            && let Decision::RestartAfter(delay) =
                restart::decide(&mut self.recent_crashes, ENDLESS, Instant::now())
        {
            tracing::error!("the {} crashed, and restarts in {delay:?}: {error}", self.status.name);
            self.status.last_crash = Some(error.to_owned());
            self.backoff = Some((Instant::now() + delay, Task::timer(parent, delay, FleetMsg::Review)));
        }
    }
}

impl State {
    pub(crate) async fn tend_services(&mut self) -> Handled {
        if self.gateway.start_if_due(&self.me, GatewayActor, || ()).await? {
            let passes = self.running.values().filter_map(|job| job.pass.clone());
            passes.for_each(|pass| self.gateway.tell(GatewayMsg::Serve(pass)));
        }
        let arguments = || (Reporter::to(&self.me, FleetMsg::Hook), self.store.clone());
        if self.hooks.start_if_due(&self.me, HookActor, arguments).await? {
            self.post_all();
        }
        Ok(())
    }

    pub(crate) fn child_crashed(&mut self, actor: ActorId, error: String) {
        self.gateway.note_crash(&self.me, actor, &error);
        self.hooks.note_crash(&self.me, actor, &error);
        self.agent_crashed(actor, error);
    }

    pub(crate) fn services(&self) -> Vec<ServiceStatus> {
        vec![self.gateway.status.clone(), self.hooks.status.clone()]
    }
}
