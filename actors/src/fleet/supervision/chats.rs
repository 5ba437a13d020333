//! Supervises the ChatActors: one for each bot token, while a supervisor runs.

use std::sync::Arc;

use ractor::{ActorCell, ActorId};

use super::service::Service;
use crate::actor::{Handled, Reporter};
use crate::chat::{ChatActor, ChatEvent, ChatMsg, ChatStatus, Connection, ConnectionState, StatusChange};
use crate::fleet::context::Context;
use crate::status::ServiceStatus;

/// Tells a connector from the one that it has replaced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ChatId(u64);

pub(crate) struct Chats {
    parent: ActorCell,
    /// Told when a backoff has ended.
    wake: Reporter<()>,
    events: Reporter<(ChatId, ChatEvent)>,
    all: Vec<Connector>,
    started: u64,
    latest_wake: u64,
    is_flushing: bool,
}

struct Connector {
    id: ChatId,
    service: Service<ChatMsg>,
    connection: Arc<Connection>,
    status: ChatStatus,
    answered_wake: u64,
}

impl Chats {
    pub fn new(parent: ActorCell, wake: Reporter<()>, events: Reporter<(ChatId, ChatEvent)>) -> Self {
        Self { parent, wake, events, all: Vec::new(), started: 0, latest_wake: 0, is_flushing: false }
    }

    /// A socket that works is kept if it can be. Any other is tried anew, since its fault may have been mended.
    pub fn apply_config(&mut self, context: &Context) {
        let mut old = std::mem::take(&mut self.all);
        let wanted = if context.is_supervisor() { Connection::all(context.config()) } else { Vec::new() };
        for mut connection in wanted {
            if let Some(earlier) = old.iter().find(|known| known.connection.has_token_of(&connection)) {
                connection.keep_former_agents_of(&earlier.connection);
            }
            let connection = Arc::new(connection);
            let status = ChatStatus::new(&connection, ConnectionState::Connecting);
            let is_kept =
                |known: &Connector| known.status.is_sound() && known.connection.is_same_as(&connection);
            self.all.push(match old.iter().position(is_kept).map(|place| old.swap_remove(place)) {
                Some(kept) => {
                    kept.service.tell(ChatMsg::Configure(connection.clone()));
                    let status =
                        ChatStatus { state: kept.status.state, bot: kept.status.bot.clone(), ..status };
                    Connector { connection, status, ..kept }
                }
                None => {
                    self.started += 1;
                    let service = Service::new(&format!(
                        "ChatActor {} {}",
                        connection.service, connection.agents[0].name
                    ));
                    Connector { id: ChatId(self.started), service, connection, status, answered_wake: 0 }
                }
            });
        }
        old.into_iter().for_each(|connector| connector.service.stop());
        self.wake_all();
    }

    pub async fn start_due(&mut self, context: &Context) -> Handled {
        for connector in self.all.iter_mut().filter(|connector| connector.service.is_due()) {
            let id = connector.id;
            let events = self.events.map(move |event| (id, event));
            let arguments = (connector.connection.clone(), context.store().clone(), events);
            connector.service.start(&self.parent, ChatActor, arguments).await?;
            connector.service.tell(ChatMsg::Wake(self.latest_wake));
        }
        Ok(())
    }

    /// Has each look for what there is to show.
    pub fn wake_all(&mut self) {
        self.latest_wake += 1;
        self.all.iter().for_each(|connector| connector.service.tell(ChatMsg::Wake(self.latest_wake)));
    }

    pub fn on_caught_up(&mut self, id: ChatId, wake: u64) {
        self.all
            .iter_mut()
            .filter(|connector| connector.id == id)
            .for_each(|connector| connector.answered_wake = wake);
    }

    pub fn on_status(&mut self, context: &Context, id: ChatId, mut change: StatusChange) {
        let Some(Connector { status, .. }) = self.all.iter_mut().find(|connector| connector.id == id) else {
            return;
        };
        change.redact(&context.config().secrets);
        let (service, agent, line) = (status.service.title(), status.agents[0].clone(), change.clone());
        match status.apply(change).then_some(line) {
            Some(StatusChange::Connected { bot }) => {
                tracing::info!(%agent, "connected to {service} as {bot}")
            }
            Some(StatusChange::Lost(why)) => tracing::warn!(%agent, "not connected to {service}: {why}"),
            Some(StatusChange::Failed(why)) => tracing::error!(%agent, "not connected to {service}: {why}"),
            Some(StatusChange::Warning(_, Some(why))) => tracing::warn!(%agent, "on {service}, {why}"),
            _ => {}
        }
    }

    /// Begins a backoff, if the child that has ended is one of these.
    pub fn on_crash(&mut self, child: ActorId, error: &str) {
        for connector in self.all.iter_mut().filter(|connector| connector.service.is(child)) {
            connector.service.on_crash(&self.wake, child, error);
            connector
                .status
                .apply(StatusChange::Lost(format!("its actor has crashed ({error}); drover restarts it")));
        }
    }

    /// How many have the last jobs' ends still to show. The first call tells them to, so it comes after those ends.
    pub fn flush(&mut self) -> usize {
        if !std::mem::replace(&mut self.is_flushing, true) {
            self.wake_all();
        }
        self.all
            .iter()
            .filter(|connector| connector.is_connected() && connector.answered_wake < self.latest_wake)
            .count()
    }

    pub fn services(&self) -> impl Iterator<Item = ServiceStatus> {
        self.all.iter().map(|connector| connector.service.status())
    }

    pub fn status(&self) -> Vec<ChatStatus> {
        self.all.iter().map(|connector| connector.status.clone()).collect()
    }
}

impl Connector {
    fn is_connected(&self) -> bool {
        self.status.state == ConnectionState::Connected
    }
}
