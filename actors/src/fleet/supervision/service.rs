//! A child that is always restarted, with a backoff.

use std::time::{Duration, Instant};

use drover_config::{Period, RestartBudget};
use ractor::{Actor, ActorCell, ActorId, ActorRef, Message, SpawnErr};

use crate::actor::{Deadline, Reporter, tell};
use crate::policy::restart::{self, Decision};
use crate::status::ServiceStatus;

const ENDLESS: RestartBudget = RestartBudget { max: u32::MAX, within: Period(Duration::from_secs(60)) };

pub(super) struct Service<M> {
    phase: Phase<M>,
    status: ServiceStatus,
    recent_crashes: Vec<Instant>,
}

enum Phase<M> {
    NotStarted,
    Up(ActorRef<M>),
    BackingOff(Deadline),
}

impl<M: Message> Service<M> {
    pub fn new(name: &str) -> Self {
        let status = ServiceStatus { name: name.to_owned(), restarts: 0, last_crash: None };
        Self { phase: Phase::NotStarted, status, recent_crashes: Vec::new() }
    }

    pub fn status(&self) -> ServiceStatus {
        self.status.clone()
    }

    /// Stops the actor for good.
    pub fn stop(self) {
        if let Phase::Up(actor) = self.phase {
            actor.stop(None);
        }
    }

    pub fn tell(&self, message: M) {
        if let Phase::Up(actor) = &self.phase {
            tell(actor, message);
        }
    }

    pub fn is(&self, child: ActorId) -> bool {
        matches!(&self.phase, Phase::Up(actor) if actor.get_id() == child)
    }

    pub fn is_due(&self) -> bool {
        match &self.phase {
            Phase::NotStarted => true,
            Phase::Up(_) => false,
            Phase::BackingOff(end) => end.has_passed(),
        }
    }

    pub async fn start<A: Actor<Msg = M>>(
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

    pub fn on_crash(&mut self, wake: &Reporter<()>, child: ActorId, error: &str) {
        if self.is(child)
            && let Decision::RestartAfter(delay) =
                restart::decide(&mut self.recent_crashes, ENDLESS, Instant::now())
        {
            tracing::error!("the {} crashed, and restarts in {delay:?}: {error}", self.status.name);
            self.status.last_crash = Some(error.to_owned());
            self.phase = Phase::BackingOff(Deadline::after(wake, delay, ()));
        }
    }
}
