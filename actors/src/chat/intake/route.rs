//! Which agent a message is for, by the config alone.

use std::sync::Arc;

use drover_config::{Agent, Bot, ChannelMode};

use crate::chat::api::Incoming;
use crate::chat::connection::Connection;

pub(super) struct Route<'a> {
    pub agent: &'a Arc<Agent>,
    pub mode: ChannelMode,
    /// The agent's bot, or why the message gets no job.
    pub bot: Result<&'a Bot, &'static str>,
}

pub(super) fn route<'a>(connection: &'a Connection, message: &Incoming) -> Route<'a> {
    let Incoming { address, user, guild, is_direct, .. } = message;
    let find = |mode_of: &dyn Fn(&Bot) -> Option<ChannelMode>| {
        connection.written_bots().find_map(|(agent, bot)| Some((agent, bot, mode_of(bot)?)))
    };
    let (found, mode, why) = if *is_direct {
        let why = "direct messages are closed unless `dm.allowlist` or `allowed_users` admits the sender";
        (find(&|bot| bot.access.mode_for_direct(user)), ChannelMode::Auto, why)
    } else {
        // An agent that lists the thread comes before one that lists its channel, and that before a guild's default.
        let thread = address.thread.iter().map(|thread| (None, thread));
        let mut places = thread.chain([(None, &address.channel), (guild.as_deref(), &address.channel)]);
        let found = places.find_map(|(guild, channel)| find(&|bot| bot.access.mode_in(guild, channel)));
        (found, ChannelMode::Mention, "no agent lists that channel")
    };
    let Some((agent, bot, mode)) = found else {
        return Route { agent: &connection.agents[0], mode, bot: Err(why) };
    };
    let bot = if !connection.serves(&agent.name) {
        Err("its agent cannot connect, and `drover status` says why")
    } else if *is_direct || bot.access.admits_in_channels(user) {
        Ok(bot)
    } else {
        Err("`allowed_users` does not list the sender")
    };
    Route { agent, mode, bot }
}
