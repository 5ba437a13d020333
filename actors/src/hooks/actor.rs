//! The HookActor. A job's hooks run one after another, and those of different jobs side by side.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use drover_config::{AgentName, Fleet};
use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::deliver::{Attempt, deliver};
use crate::actor::{Handled, Panicked, Reporter, Task, Watchdog};
use crate::store::{Delivery, Store};

/// The most jobs of one agent whose hooks run at once, so that an agent whose hooks hang holds up no other's.
const JOBS_AT_ONCE: usize = 8;

pub(crate) struct HookActor;

pub(crate) enum HookMsg {
    /// The hooks of one job.
    Deliver(Arc<Fleet>, Vec<Delivery>),
    Done(AgentName, i64, Result<(), Panicked>),
    /// Changes nothing.
    Nudge,
}

pub(crate) struct State {
    me: ActorRef<HookMsg>,
    watchdog: Arc<Watchdog>,
    parent: Reporter<Attempt>,
    store: Store,
    queues: HashMap<AgentName, AgentQueue>,
}

#[derive(Default)]
struct AgentQueue {
    /// The batches that are being delivered, by the id of their first hook.
    running: HashMap<i64, Task>,
    waiting: VecDeque<(Arc<Fleet>, Vec<Delivery>)>,
}

impl Actor for HookActor {
    type Msg = HookMsg;
    type State = State;
    type Arguments = (Reporter<Attempt>, Store);

    async fn pre_start(
        &self,
        me: ActorRef<HookMsg>,
        (parent, store): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let watchdog = Watchdog::new("hooks", "fleet", &me, || HookMsg::Nudge);
        Ok(State { me, watchdog, parent, store, queues: HashMap::new() })
    }

    async fn handle(&self, _: ActorRef<HookMsg>, message: HookMsg, state: &mut State) -> Handled {
        state.watchdog.clone().watch(async { state.handle(message) }).await
    }
}

impl State {
    fn handle(&mut self, message: HookMsg) -> Handled {
        let agent = match message {
            HookMsg::Deliver(fleet, batch) => {
                let Some(agent) = batch.first().map(|first| first.agent.clone()) else { return Ok(()) };
                self.queues.entry(agent.clone()).or_default().waiting.push_back((fleet, batch));
                agent
            }
            HookMsg::Done(agent, first, done) => {
                done?;
                self.queues.get_mut(&agent).map(|queue| queue.running.remove(&first));
                agent
            }
            HookMsg::Nudge => return Ok(()),
        };
        let Some(queue) = self.queues.get_mut(&agent) else { return Ok(()) };
        while queue.running.len() < JOBS_AT_ONCE
            && let Some((fleet, batch)) = queue.waiting.pop_front()
        {
            let (first, agent, parent) = (batch[0].id, agent.clone(), self.parent.clone());
            let store = self.store.clone();
            let work = async move {
                for delivery in batch {
                    deliver(&fleet, &store, &delivery, &parent).await;
                }
            };
            queue
                .running
                .insert(first, Task::run(&self.me, work, move |done| HookMsg::Done(agent, first, done)));
        }
        self.queues.retain(|_, queue| !queue.running.is_empty());
        Ok(())
    }
}
