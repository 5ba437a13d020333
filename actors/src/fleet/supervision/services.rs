//! Supervises the actors that serve the whole fleet. They are always restarted, and hold nothing
//! that the FleetSupervisor cannot give them again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use drover_config::{Period, RestartBudget};
use ractor::{Actor, ActorCell, ActorId, ActorRef, Message, SpawnErr};

use crate::actor::{Deadline, Handled, Reporter, tell};
use crate::fleet::context::Context;
use crate::fleet::outbox::Outbox;
use crate::gateway::{GatewayActor, GatewayMsg, Pass};
use crate::hooks::{Attempt, HookActor, HookMsg};
use crate::policy::restart::{self, Decision};
use crate::status::ServiceStatus;

const ENDLESS: RestartBudget = RestartBudget { max: u32::MAX, within: Period(Duration::from_secs(60)) };

pub(crate) struct Services {
    parent: ActorCell,
    /// Told when a backoff has ended.
    wake: Reporter<()>,
    attempts: Reporter<Attempt>,
    gateway: Service<GatewayMsg>,
    hooks: Service<HookMsg>,
}

struct Service<M> {
    phase: Phase<M>,
    status: ServiceStatus,
    recent_crashes: Vec<Instant>,
}

enum Phase<M> {
    NotStarted,
    Up(ActorRef<M>),
    BackingOff(Deadline),
}

impl Services {
    pub fn new(parent: ActorCell, wake: Reporter<()>, attempts: Reporter<Attempt>) -> Self {
        Self {
            parent,
            wake,
            attempts,
            gateway: Service::new("GatewayActor"),
            hooks: Service::new("HookActor"),
        }
    }

    /// Starts those that are due, and gives them their work: the running jobs' `passes`, and the outbox.
    pub async fn start_due(
        &mut self,
        context: &Context,
        passes: impl Iterator<Item = &Arc<Pass>>,
        outbox: &mut Outbox,
    ) -> Handled {
        if self.gateway.is_due() {
            self.gateway.start(&self.parent, GatewayActor, ()).await?;
            passes.for_each(|pass| self.serve(pass.clone()));
        }
        if self.hooks.is_due() {
            self.hooks
                .start(&self.parent, HookActor, (self.attempts.clone(), context.store().clone()))
                .await?;
            outbox.resend_all();
        }
        Ok(())
    }

    pub fn serve(&self, pass: Arc<Pass>) {
        self.gateway.tell(GatewayMsg::Serve(pass));
    }

    /// Gives the HookActor the hooks that it does not have yet.
    pub fn deliver(&self, context: &Context, outbox: &mut Outbox) {
        for batch in outbox.take_unsent() {
            self.hooks.tell(HookMsg::Deliver(context.config().clone(), batch));
        }
    }

    /// Begins a backoff, if the child that has ended is one of these.
    pub fn on_crash(&mut self, child: ActorId, error: &str) {
        self.gateway.on_crash(&self.wake, child, error);
        self.hooks.on_crash(&self.wake, child, error);
    }

    pub fn status(&self) -> Vec<ServiceStatus> {
        vec![self.gateway.status.clone(), self.hooks.status.clone()]
    }
}

impl<M: Message> Service<M> {
    fn new(name: &str) -> Self {
        let status = ServiceStatus { name: name.to_owned(), restarts: 0, last_crash: None };
        Self { phase: Phase::NotStarted, status, recent_crashes: Vec::new() }
    }

    fn tell(&self, message: M) {
        if let Phase::Up(actor) = &self.phase {
            tell(actor, message);
        }
    }

    fn is_due(&self) -> bool {
        match &self.phase {
            Phase::NotStarted => true,
            Phase::Up(_) => false,
            Phase::BackingOff(end) => end.has_passed(),
        }
    }

    async fn start<A: Actor<Msg = M>>(
        &mut self,
        parent: &ActorCell,
        actor: A,
        arguments: A::Arguments,
    ) -> Result<(), SpawnErr> {
        let (actor, _) = parent.spawn_linked(None, actor, arguments).await?;
        if let Phase::BackingOff(_) = std::mem::replace(&mut self.phase, Phase::Up(actor)) {
            self.status.restarts += 1;
        }
        Ok(())
    }

    fn on_crash(&mut self, wake: &Reporter<()>, child: ActorId, error: &str) {
        if matches!(&self.phase, Phase::Up(actor) if actor.get_id() == child)
            && let Decision::RestartAfter(delay) =
                restart::decide(&mut self.recent_crashes, ENDLESS, Instant::now())
        {
            tracing::error!("the {} crashed, and restarts in {delay:?}: {error}", self.status.name);
            self.status.last_crash = Some(error.to_owned());
            self.phase = Phase::BackingOff(Deadline::after(wake, delay, ()));
        }
    }
}
