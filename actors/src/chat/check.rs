//! What `drover doctor` asks of each connection.

use std::sync::Arc;

use drover_config::{AgentName, ChatService, Fleet};
use jiff::Timestamp;

use super::api::{ApiResult, Span};
use super::connection::Connection;
use super::services::Service;
use crate::job::ChatAddress;

/// Each problem says what is wrong, and after a semicolon what to do.
#[non_exhaustive]
pub struct ChatCheck {
    pub service: ChatService,
    pub agents: Vec<AgentName>,
    /// The bot's name, or why it cannot connect.
    pub bot: Result<String, String>,
    pub warnings: Vec<String>,
}

/// It posts nothing and opens no socket, so it takes no event from a fleet that is running.
pub async fn check_chat(fleet: &Arc<Fleet>) -> Vec<ChatCheck> {
    let mut checks = Vec::new();
    for connection in Connection::all(fleet) {
        let mut warnings = connection.shared_channels();
        let service = connection
            .credentials
            .clone()
            .and_then(|credentials| Service::new(&credentials, &fleet.environment));
        let mut bot = match service {
            Ok(service) => {
                check(&service, &connection, &mut warnings).await.map_err(|error| error.to_string())
            }
            Err(why) => Err(why),
        };
        warnings.iter_mut().chain(bot.as_mut().err()).for_each(|text| fleet.secrets.redact_in_place(text));
        checks.push(ChatCheck {
            service: connection.service,
            agents: connection.agent_names(),
            bot,
            warnings,
        });
    }
    checks
}

async fn check(service: &Service, connection: &Connection, warnings: &mut Vec<String>) -> ApiResult<String> {
    let api = service.api();
    let name = api.identity().await?.name.clone();
    warnings.extend(service.check(connection).await?);
    for channel in connection.bots().flat_map(|(_, bot)| bot.access.channels()) {
        let address = ChatAddress::of_channel(connection.service, channel);
        if let Err(error) = api.history(&address, Span::After(Timestamp::now())).await {
            warnings.push(format!("cannot read {channel}: {error}"));
        }
    }
    Ok(name)
}
