//! The bot's application: its settings in the developer portal, and its slash commands.

use std::collections::BTreeSet;

use hyper::Method;
use serde_json::{Value, json};

use super::api::Discord;
use super::error::NO_INTENT;
use crate::chat::api::{ApiError, ApiResult, text};
use crate::chat::connection::Connection;
use crate::chat::intake::Command;

/// Either flag means that the Message Content intent is on.
const MESSAGE_CONTENT: u64 = 1 << 18 | 1 << 19;

/// Fails without the intent, and returns a warning for what else is amiss.
pub(in crate::chat) async fn check(discord: &Discord, connection: &Connection) -> ApiResult<Vec<String>> {
    check_certificates()?;
    let application = discord.get("applications/@me").await?;
    if application["flags"].as_u64().is_some_and(|flags| flags & MESSAGE_CONTENT == 0) {
        return Err(ApiError::Unauthorized(NO_INTENT.into()));
    }
    let mut warnings = Vec::from_iter(diverted(&application));
    for guild in connection.bots().flat_map(|(_, bot)| bot.access.guilds()).collect::<BTreeSet<_>>() {
        if let Err(ApiError::Refused { .. }) = discord.roles_in(guild).await {
            warnings.push(format!("the bot is not in the guild {guild}; check that id, or invite the bot"));
        }
    }
    Ok(warnings)
}

/// twilight panics on a host that has none.
pub(super) fn check_certificates() -> ApiResult<()> {
    let why = "this host has no certificates for Discord's gateway; install its `ca-certificates`, or set SSL_CERT_FILE";
    tokio_websockets::Connector::new().map(drop).map_err(|_| ApiError::Unauthorized(why.into()))
}

/// Replaces the application's commands, in one guild or in all. Returns a warning if they would not arrive.
pub(super) async fn register_commands(discord: &Discord, guild: Option<&str>) -> ApiResult<Option<String>> {
    let application = discord.get("applications/@me").await?;
    let scope = guild.map(|guild| format!("guilds/{guild}/")).unwrap_or_default();
    let path = format!("applications/{}/{scope}commands", text(&application["id"]));
    let commands = Command::ALL
        .map(|(name, command)| json!({"name": name, "description": command.description(), "type": 1}));
    discord.send(Method::PUT, &path, &json!(commands)).await?;
    Ok(diverted(&application))
}

fn diverted(application: &Value) -> Option<String> {
    let warning = "buttons and slash commands go to the app's Interactions Endpoint URL; clear that in the developer portal";
    (!text(&application["interactions_endpoint_url"]).is_empty()).then(|| warning.into())
}
