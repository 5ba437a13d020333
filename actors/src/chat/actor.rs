//! The ChatActor: runs the tasks of one connection. If one of them panics, so does the actor.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;

use super::connection::Connection;
use super::link::{ChatEvent, Link};
use super::services::Service;
use super::status::StatusChange;
use super::{courier, intake};
use crate::actor::{Handled, Panicked, Reporter, Task, Watchdog};
use crate::store::Store;

pub(crate) struct ChatActor;

pub(crate) enum ChatMsg {
    /// A config for the same socket.
    Configure(Arc<Connection>),
    /// There may be more to show. The numbers of wake-ups count up.
    Wake(u64),
    Ended(Result<(), Panicked>),
    /// Changes nothing.
    Nudge,
}

pub(crate) struct State {
    watchdog: Arc<Watchdog>,
    config: watch::Sender<Arc<Connection>>,
    wakes: watch::Sender<u64>,
    _tasks: Vec<Task>,
}

impl Actor for ChatActor {
    type Msg = ChatMsg;
    type State = State;
    type Arguments = (Arc<Connection>, Store, Reporter<ChatEvent>);

    async fn pre_start(
        &self,
        me: ActorRef<ChatMsg>,
        (connection, store, events): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let watchdog = Watchdog::new("chat", &connection.agents[0].name, &me, || ChatMsg::Nudge);
        let (config, wakes) = (watch::Sender::new(connection.clone()), watch::Sender::new(0));
        let opened = connection.credentials.clone().and_then(|credentials| {
            Ok((Service::new(&credentials, &connection.fleet.environment)?, credentials))
        });
        let (service, credentials) = match opened {
            Ok(opened) => opened,
            Err(why) => {
                events.report(ChatEvent::Status(StatusChange::Failed(why)));
                return Ok(State { watchdog, config, wakes, _tasks: Vec::new() });
            }
        };
        let link = Link {
            api: service.api(),
            config: config.subscribe(),
            courier: Arc::default(),
            service: credentials.service,
            store,
            events,
        };
        let (inlet, intake) = intake::start(link.clone());
        let events = link.events.clone();
        let listener = async move {
            events.report(ChatEvent::Status(StatusChange::Failed(service.listen(inlet).await)))
        };
        let _tasks = vec![
            Task::run(&me, listener, ChatMsg::Ended),
            Task::run(&me, intake, ChatMsg::Ended),
            Task::run(&me, courier::run(link, wakes.subscribe()), ChatMsg::Ended),
        ];
        Ok(State { watchdog, config, wakes, _tasks })
    }

    async fn handle(&self, _: ActorRef<ChatMsg>, message: ChatMsg, state: &mut State) -> Handled {
        state.watchdog.clone().watch(async { state.handle(message) }).await
    }
}

impl State {
    fn handle(&mut self, message: ChatMsg) -> Handled {
        match message {
            ChatMsg::Configure(connection) => drop(self.config.send_replace(connection)),
            ChatMsg::Wake(number) => _ = self.wakes.send_replace(number),
            ChatMsg::Ended(ended) => ended?,
            ChatMsg::Nudge => {}
        }
        Ok(())
    }
}
