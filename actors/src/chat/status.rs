//! The status of a connection.

use std::collections::BTreeMap;

use drover_config::{Agent, AgentName, ChatService, Secrets};
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use crate::support::display_as_serialized;

const MAX_WARNINGS: usize = 20;

/// The topic of the warnings that come from the config alone.
const CONFIG: &str = "config";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChatStatus {
    pub service: ChatService,
    pub agents: Vec<AgentName>,
    pub state: ConnectionState,
    /// The bot's name, once the service has given it.
    pub bot: Option<String>,
    /// Why it is not connected, and what to do.
    pub error: Option<String>,
    /// What else does not work, and what to do, by what it concerns.
    pub warnings: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConnectionState {
    /// No supervisor is running.
    Stopped,
    Connecting,
    Connected,
    /// It is not tried again until a reload.
    Failed,
}

display_as_serialized!(ConnectionState);

#[derive(Clone)]
pub(crate) enum StatusChange {
    Connected {
        bot: String,
    },
    /// It is tried again.
    Lost(String),
    Failed(String),
    /// Sets or clears the warning about this.
    Warning(String, Option<String>),
}

impl StatusChange {
    pub fn redact(&mut self, secrets: &Secrets) {
        if let Self::Lost(why) | Self::Failed(why) | Self::Warning(_, Some(why)) = self {
            secrets.redact_in_place(why);
        }
    }
}

impl ChatStatus {
    /// Its state is `state`, unless it lacks a token.
    pub(crate) fn new(connection: &Connection, state: ConnectionState) -> Self {
        let error = connection.credentials.as_ref().err().cloned();
        let shared = connection.shared_channels().into_iter().take(MAX_WARNINGS / 2).enumerate();
        Self {
            service: connection.service,
            agents: connection.agent_names(),
            state: if error.is_some() { ConnectionState::Failed } else { state },
            bot: None,
            warnings: shared.map(|(index, warning)| (format!("{CONFIG} {index}"), warning)).collect(),
            error,
        }
    }

    /// A copy that names only `agent`, if that is one of its agents.
    pub(crate) fn for_agent(&self, agent: &Agent) -> Option<Self> {
        let is_own =
            agent.written_bots().any(|bot| bot.service == self.service) && self.agents.contains(&agent.name);
        let (bot, error, warnings) =
            is_own.then(|| (self.bot.clone(), self.error.clone(), self.warnings.clone()))?;
        Some(Self { agents: vec![agent.name.clone()], bot, error, warnings, ..*self })
    }

    /// Whether it is connected, and has met no fault that a new start would look at again.
    pub(crate) fn is_sound(&self) -> bool {
        self.state == ConnectionState::Connected
            && self.warnings.keys().all(|topic| topic.starts_with(CONFIG))
    }

    /// Its error and its warnings, each as one line.
    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let service = self.service.title();
        let error = self.error.iter().map(move |why| format!("not connected to {service}: {why}"));
        error.chain(self.warnings.values().map(move |why| format!("on {service}, {why}")))
    }

    /// False if nothing has changed.
    pub(crate) fn apply(&mut self, change: StatusChange) -> bool {
        let (state, error) = match change {
            StatusChange::Connected { bot } => {
                self.bot = Some(bot);
                (ConnectionState::Connected, None)
            }
            StatusChange::Lost(why) => (ConnectionState::Connecting, Some(why)),
            StatusChange::Failed(why) => (ConnectionState::Failed, Some(why)),
            StatusChange::Warning(topic, None) => return self.warnings.remove(&topic).is_some(),
            StatusChange::Warning(topic, Some(why)) => {
                let has_room = self.warnings.len() < MAX_WARNINGS || self.warnings.contains_key(&topic);
                return has_room && self.warnings.insert(topic, why.clone()) != Some(why);
            }
        };
        let is_new = (state, &error) != (self.state, &self.error);
        (self.state, self.error) = (state, error);
        is_new
    }
}
