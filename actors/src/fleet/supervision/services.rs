//! Supervises the actors that serve the whole fleet. They are always restarted, and hold nothing
//! that the FleetSupervisor cannot give them again.

use std::sync::Arc;

use ractor::{ActorCell, ActorId};

use super::service::Service;
use crate::actor::{Handled, Reporter};
use crate::fleet::context::Context;
use crate::fleet::outbox::Outbox;
use crate::gateway::{GatewayActor, GatewayMsg, Pass};
use crate::hooks::{Attempt, HookActor, HookMsg};
use crate::status::ServiceStatus;

pub(crate) struct Services {
    parent: ActorCell,
    /// Told when a backoff has ended.
    wake: Reporter<()>,
    attempts: Reporter<Attempt>,
    gateway: Service<GatewayMsg>,
    hooks: Service<HookMsg>,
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
        vec![self.gateway.status(), self.hooks.status()]
    }
}
