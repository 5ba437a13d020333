//! The GatewayActor: serves each pass in a task of its own.

use std::collections::HashMap;
use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::pass::Pass;
use crate::actor::{Handled, Panicked, Task, Watchdog};

pub(crate) struct GatewayActor;

pub(crate) enum GatewayMsg {
    /// Serves the pass until it is revoked.
    Serve(Arc<Pass>),
    Served(u64, Result<(), Panicked>),
    /// Changes nothing.
    Nudge,
}

pub(crate) struct State {
    watchdog: Arc<Watchdog>,
    serving: HashMap<u64, Task>,
    passes_seen: u64,
}

impl Actor for GatewayActor {
    type Msg = GatewayMsg;
    type State = State;
    type Arguments = ();

    async fn pre_start(&self, me: ActorRef<GatewayMsg>, (): ()) -> Result<State, ActorProcessingErr> {
        let watchdog = Watchdog::new("gateway", "fleet", &me, || GatewayMsg::Nudge);
        Ok(State { watchdog, serving: HashMap::new(), passes_seen: 0 })
    }

    async fn handle(&self, me: ActorRef<GatewayMsg>, message: GatewayMsg, state: &mut State) -> Handled {
        let watchdog = state.watchdog.clone();
        let handler = async {
            match message {
                GatewayMsg::Serve(pass) => {
                    state.passes_seen += 1;
                    let number = state.passes_seen;
                    let task = Task::run(&me, pass.serve(), move |served| GatewayMsg::Served(number, served));
                    state.serving.insert(number, task);
                }
                GatewayMsg::Served(number, served) => served.map(|()| drop(state.serving.remove(&number)))?,
                GatewayMsg::Nudge => {}
            }
            Ok(())
        };
        watchdog.watch(handler).await
    }
}
