//! Where a bot listens, and to whom.

use serde::Serialize;
use serde_json::Value;

use super::service::ChatService;
use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::{Field, Read, Section, section_schema};
use crate::schema_parts;

keyword_enum!(#[non_exhaustive] ChannelMode, "a mode" { Mention = "mention", Auto = "auto" });

const CONTEXT_MESSAGES: u32 = 10;

/// Where a bot listens, and to whom.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChatAccess {
    /// Slack has these, and Discord has `guilds`.
    channels: Option<Vec<Channel>>,
    guilds: Option<Vec<Guild>>,
    dm: DirectMessages,
    /// `None` admits all members of the channels.
    allowed_users: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Channel {
    id: String,
    name: Option<String>,
    mode: ChannelMode,
    context_messages: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Guild {
    id: String,
    channels: Vec<Channel>,
    default_channel_mode: Option<ChannelMode>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct DirectMessages {
    enabled: bool,
    mode: ChannelMode,
    allowlist: Vec<String>,
    blocklist: Vec<String>,
}

impl ChatAccess {
    /// The ids of the channels that it lists.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.listed().map(|channel| channel.id.as_str())
    }

    /// The ids of the guilds that it lists.
    pub fn guilds(&self) -> impl Iterator<Item = &str> {
        self.guilds.iter().flatten().map(|guild| guild.id.as_str())
    }

    /// How it listens in a channel. `None` if it does not.
    pub fn mode_in(&self, guild: Option<&str>, channel: &str) -> Option<ChannelMode> {
        let of_guild =
            || self.guilds.iter().flatten().find(|known| Some(&*known.id) == guild)?.default_channel_mode;
        self.channel(channel).map(|channel| channel.mode).or_else(of_guild)
    }

    /// How many earlier messages a new conversation in this channel, or in this thread of it, is shown.
    pub fn context_messages(&self, channel: &str, thread: Option<&str>) -> u32 {
        let listed = thread.and_then(|thread| self.channel(thread)).or_else(|| self.channel(channel));
        listed.map_or(CONTEXT_MESSAGES, |channel| channel.context_messages)
    }

    pub fn admits_in_channels(&self, user: &str) -> bool {
        self.allowed_users.as_ref().is_none_or(|users| users.iter().any(|known| known == user))
    }

    /// How it listens to a user's direct messages. `None` unless a list admits that user.
    pub fn mode_for_direct(&self, user: &str) -> Option<ChannelMode> {
        let is_user = |known: &String| known == user;
        (self.direct_users().iter().any(is_user) && !self.dm.blocklist.iter().any(is_user))
            .then_some(self.dm.mode)
    }

    pub fn takes_direct_messages(&self) -> bool {
        !self.direct_users().is_empty()
    }

    pub(super) fn admits_nobody(&self) -> bool {
        let has_channel = self.listed().next().is_some()
            || self.guilds.iter().flatten().any(|guild| guild.default_channel_mode.is_some());
        let has_member = self.allowed_users.as_ref().is_none_or(|users| !users.is_empty());
        !(has_channel && has_member || self.takes_direct_messages())
    }

    pub(super) fn read(bot: &mut Section, service: ChatService) -> Self {
        let is_slack = service == ChatService::Slack;
        let access = Self {
            channels: is_slack.then(|| Channel::list(bot, service)),
            guilds: (!is_slack).then(|| bot.or_default("guilds")),
            dm: bot.section("dm", |dm| DirectMessages {
                enabled: dm.get("enabled").unwrap_or(true),
                mode: dm.get("mode").unwrap_or(ChannelMode::Auto),
                allowlist: users(dm, "allowlist", service).unwrap_or_default(),
                blocklist: users(dm, "blocklist", service).unwrap_or_default(),
            }),
            // A key whose entries are all commented out must not admit everyone.
            allowed_users: users(bot, "allowed_users", service)
                .or_else(|| bot.is_written("allowed_users").then(Vec::new)),
        };
        if access.dm.enabled && !access.takes_direct_messages() {
            let help = "list the ids of those who may send them in `dm.allowlist` or in `allowed_users`";
            bot.warn("dm", diagnostic("direct messages are closed, as no list admits anyone", help));
        }
        access
    }

    fn direct_users(&self) -> &[String] {
        match &self.dm {
            DirectMessages { enabled: false, .. } => &[],
            DirectMessages { allowlist, .. } if !allowlist.is_empty() => allowlist,
            _ => self.allowed_users.as_deref().unwrap_or_default(),
        }
    }

    fn listed(&self) -> impl Iterator<Item = &Channel> {
        self.channels.iter().flatten().chain(self.guilds.iter().flatten().flat_map(|guild| &guild.channels))
    }

    fn channel(&self, id: &str) -> Option<&Channel> {
        self.listed().find(|channel| channel.id == id)
    }
}

impl Channel {
    fn list(parent: &mut Section, service: ChatService) -> Vec<Self> {
        let read = |field: Field| {
            field.section(|channel| {
                let id = required_id(channel, "id", service);
                let (name, mode) = (channel.get("name"), channel.get("mode").unwrap_or(ChannelMode::Mention));
                let context_messages = channel.get("context_messages").unwrap_or(CONTEXT_MESSAGES);
                Some(Self { id: id?, name, mode, context_messages })
            })
        };
        let schema = || schema_parts::list(section_schema(|field| drop(read(field))));
        let entry = |field: Field| match field.is_map() {
            true => read(field),
            false => field.check(Err(diagnostic("this channel has no `id`", "write it as `- id: ID`"))),
        };
        parent.field_with_schema("channels", schema).and_then(|field| field.list(entry)).unwrap_or_default()
    }
}

impl Read for Guild {
    fn schema() -> Value {
        section_schema(|field| drop(Self::read(field)))
    }

    fn read(field: Field) -> Option<Self> {
        field.section(|guild| {
            let id = required_id(guild, "id", ChatService::Discord);
            guild.ignore("dm", "a direct message belongs to no guild, so write it beside `guilds`");
            let channels = Channel::list(guild, ChatService::Discord);
            let default_channel_mode = guild.get("default_channel_mode");
            if channels.is_empty() && default_channel_mode.is_none() {
                let help = "list its `channels`, or open them all with `default_channel_mode`";
                guild.warn("id", diagnostic("the agent listens in no channel of this guild", help));
            }
            Some(Self { id: id?, channels, default_channel_mode })
        })
    }
}

pub(super) fn users(section: &mut Section, key: &'static str, service: ChatService) -> Option<Vec<String>> {
    section.field_with_schema(key, Vec::<String>::schema)?.list(|field| {
        let id = id(field, service)?;
        field.check(match service != ChatService::Slack || id.starts_with(['U', 'W']) {
            true => Ok(id),
            false => Err(diagnostic(
                format!("`{id}` is not a user's id"),
                "choose \"Copy member ID\" in a profile",
            )),
        })
    })
}

pub(super) fn required_id(section: &mut Section, key: &'static str, service: ChatService) -> Option<String> {
    let example = if service == ChatService::Slack { "C0123456789" } else { "\"1234567890\"" };
    section.require::<String>(key, example)?;
    id(section.field(key)?, service)
}

/// A name in the place of an id would match nothing, and so would block nobody.
fn id(field: Field, service: ChatService) -> Option<String> {
    let (fits, help): (fn(char) -> bool, _) = match service {
        ChatService::Slack => (
            |c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_',
            "copy it from the channel's details, or with \"Copy member ID\" in a profile",
        ),
        ChatService::Discord => {
            (|c| c.is_ascii_digit(), "switch on Discord's Developer Mode, and choose \"Copy ID\" in the menu")
        }
    };
    field.parse(|text| match !text.is_empty() && text.chars().all(fits) {
        true => Ok(text.to_owned()),
        false => Err(diagnostic(format!("`{text}` is not an id of {}'s", service.title()), help)),
    })
}
