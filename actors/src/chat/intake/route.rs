//! Which agent a message is for, by the config alone.

use std::sync::Arc;

use drover_config::{Agent, Bot, ChannelMode};

use crate::chat::api::Incoming;
use crate::chat::connection::Connection;

pub(super) enum Route<'a> {
    To(&'a Arc<Agent>, &'a Bot, ChannelMode),
    /// It would be this agent's, but the sender is not admitted, for this reason.
    Barred(&'a Arc<Agent>, &'static str),
    Elsewhere,
}

pub(super) fn route<'a>(connection: &'a Connection, message: &Incoming) -> Route<'a> {
    let Incoming { address, user, guild, .. } = message;
    if message.is_direct {
        let admits = connection
            .bots()
            .find_map(|(agent, bot)| Some(Route::To(agent, bot, bot.access.mode_for_direct(user)?)));
        let why = "direct messages are closed unless `dm.allowlist` or `allowed_users` admits the sender";
        return admits.unwrap_or(Route::Barred(&connection.agents[0], why));
    }
    // An agent that lists the thread comes before one that lists its channel, and that before a guild's default.
    let places = address
        .thread
        .iter()
        .map(|thread| (None, thread))
        .chain([(None, &address.channel), (guild.as_deref(), &address.channel)]);
    let mut listeners = places.flat_map(|(guild, channel)| {
        connection
            .bots()
            .filter_map(move |(agent, bot)| Some((agent, bot, bot.access.mode_in(guild, channel)?)))
    });
    match listeners.next() {
        Some((agent, bot, mode)) if bot.access.admits_in_channels(user) => Route::To(agent, bot, mode),
        Some((agent, ..)) if message.mentions_bot => {
            Route::Barred(agent, "`allowed_users` does not list the sender")
        }
        None if message.mentions_bot => Route::Barred(&connection.agents[0], "no agent lists that channel"),
        _ => Route::Elsewhere,
    }
}
