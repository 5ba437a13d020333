//! Supervises an agent's RuntimeActors. None is ever restarted.

use std::collections::HashMap;

use ractor::{ActorId, ActorRef};

use super::message::AgentMsg;
use crate::actor::{Handled, tell};
use crate::job::{ExitReason, Failure, JobId};
use crate::launcher::JobGuard;
use crate::runtime::{Assignment, RuntimeActor, RuntimeMsg};

pub(super) struct Jobs {
    me: ActorRef<AgentMsg>,
    /// Each actor, with its job's guard. That is held until the actor's end has been seen, so a crash can be named
    /// in the outcome.
    actors: HashMap<ActorId, (ActorRef<RuntimeMsg>, JobGuard)>,
}

impl Jobs {
    pub fn new(me: ActorRef<AgentMsg>) -> Self {
        Self { me, actors: HashMap::new() }
    }

    pub async fn start(&mut self, assignment: Assignment) -> Handled {
        let guard = assignment.context.job.guard.clone();
        let (actor, _) = self.me.spawn_linked(None, RuntimeActor, assignment).await?;
        self.actors.insert(actor.get_id(), (actor, guard));
        Ok(())
    }

    pub fn stop(&self, job: &JobId, why: Failure, force: bool) {
        if let Some((actor, _)) = self.actors.values().find(|(_, guard)| guard.id() == job) {
            tell(actor, RuntimeMsg::Stop { why, force });
        }
    }

    /// Forgets a child that has ended, if it is one of these.
    pub fn on_exit(&mut self, child: ActorId, crash: Option<&str>) {
        if let Some((_, guard)) = self.actors.remove(&child)
            && let Some(crash) = crash
        {
            self.fail(
                &guard,
                ExitReason::Interrupted.because(format!("the job's RuntimeActor crashed: {crash}")),
            );
        }
    }

    /// Ends a job one of whose actors has crashed.
    pub fn fail(&self, guard: &JobGuard, failure: Failure) {
        tracing::error!(job = %guard.id(), "{failure}");
        guard.note_crash(failure.clone());
        self.stop(guard.id(), failure, true);
    }
}
