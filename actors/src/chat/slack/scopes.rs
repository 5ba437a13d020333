//! The scopes that a config needs of the bot.

use super::api::Slack;
use super::error::missing_scope;
use crate::chat::api::ApiResult;
use crate::chat::connection::Connection;

/// Tries the app token, and returns a warning for each scope that the bot lacks.
pub(in crate::chat) async fn check(slack: &Slack, connection: &Connection) -> ApiResult<Vec<String>> {
    slack.socket_address().await?;
    Ok(missing(slack, connection).await?.into_iter().map(|(_, warning)| warning).collect())
}

/// Each scope that it lacks, with a warning.
pub(super) async fn missing(
    slack: &Slack,
    connection: &Connection,
) -> ApiResult<Vec<(&'static str, String)>> {
    let Some(held) = slack.scopes().await? else { return Ok(Vec::new()) };
    let any = |wants: fn(&drover_config::Bot) -> bool| connection.bots().any(|(_, bot)| wants(bot));
    let has_channels = any(|bot| bot.access.channels().next().is_some());
    let is_held = |scope: &str| held.iter().any(|known| known == scope);
    let needed = [
        ("chat:write", true, "nothing can be posted"),
        ("channels:history", has_channels && !is_held("groups:history"), "only mentions arrive"),
        ("im:history", any(|bot| bot.access.takes_direct_messages()), "no direct message arrives"),
        (
            "reactions:write",
            any(|bot| !bot.output.acknowledge_emoji.is_empty()),
            "no message gets its reaction",
        ),
        ("files:read", any(|bot| bot.attachments.enabled), "no attachment can be fetched"),
        ("files:write", has_channels, "no file can be sent"),
    ];
    let lacking = needed.into_iter().filter(|(scope, is_needed, _)| *is_needed && !is_held(scope));
    Ok(lacking.map(|(scope, _, effect)| (scope, format!("{effect}, as {}", missing_scope(scope)))).collect())
}
