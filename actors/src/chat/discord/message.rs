//! Discord's messages, read and written.

use drover_config::ChatService;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::chat::api::{Incoming, items, text};
use crate::job::{Attachment, ChatAddress, ChatText, MessageId};

/// The start of 2015, from which an id counts milliseconds in all but its last 22 bits.
const EPOCH: i64 = 1_420_070_400_000;

const SUPPRESS_EMBEDS: u32 = 4;

/// What a channel's id does not tell.
#[derive(Clone, Default)]
pub(super) struct Channel {
    pub guild: Option<String>,
    /// Only a thread has one here.
    pub parent: Option<String>,
    pub is_direct: bool,
}

impl Channel {
    pub fn read(channel: &Value) -> Self {
        let is_thread = matches!(channel["type"].as_u64(), Some(10..=12));
        Self {
            guild: channel["guild_id"].as_str().map(Into::into),
            parent: channel["parent_id"].as_str().filter(|_| is_thread).map(Into::into),
            is_direct: channel["type"] == 1,
        }
    }
}

/// `bot` is the bot's user id, and `roles` are those that it holds.
pub(super) fn read(raw: &Value, channel: Channel, bot: &str, roles: &[String]) -> Option<Incoming> {
    // The other types are notices, as of a pin or a new thread.
    matches!(raw["type"].as_u64(), None | Some(0 | 19)).then_some(())?;
    let (own, id, user) = (raw["channel_id"].as_str()?, raw["id"].as_str()?, raw["author"]["id"].as_str()?);
    let forms = [format!("<@{bot}>"), format!("<@!{bot}>")]
        .into_iter()
        .chain(roles.iter().map(|role| format!("<@&{role}>")));
    // A hook's text is in its embed.
    let content =
        if user == bot && raw["content"] == "" { &raw["embeds"][0]["description"] } else { &raw["content"] };
    let said = forms.fold(text(content).to_owned(), |said, form| said.replace(&form, ""));
    let attachment = |file: &Value| Attachment {
        name: text(&file["filename"]).into(),
        media_type: text(&file["content_type"]).into(),
        bytes: file["size"].as_u64().unwrap_or(0),
        url: text(&file["url"]).into(),
    };
    Some(Incoming {
        address: ChatAddress {
            service: ChatService::Discord,
            thread: channel.parent.is_some().then(|| own.into()),
            channel: channel.parent.unwrap_or_else(|| own.into()),
        },
        message: MessageId { channel: own.into(), id: id.into() },
        guild: channel.guild,
        is_direct: channel.is_direct,
        user: user.into(),
        is_from_bot: user == bot || is_from_bot(raw),
        text: said.trim().into(),
        // A reply to the bot lists it too.
        mentions_bot: items(&raw["mentions"]).iter().any(|user| user["id"] == bot)
            || items(&raw["mention_roles"]).iter().any(|role| roles.iter().any(|held| role == held)),
        sent_at: Timestamp::from_millisecond(EPOCH + (id.parse::<u64>().ok()? >> 22).cast_signed()).ok()?,
        attachments: items(&raw["attachments"]).iter().map(attachment).collect(),
        has_thread: raw["thread"].is_object(),
    })
}

pub(super) fn is_from_bot(raw: &Value) -> bool {
    raw["author"]["bot"] == true || raw["webhook_id"].is_string()
}

/// The least id that a message of this time can have.
pub(super) fn id_at(time: Timestamp) -> u64 {
    (time.as_millisecond() - EPOCH).max(0).cast_unsigned() << 22
}

/// The body of a message that mentions nobody. A preview would fetch an address of the agent's choosing.
pub(super) fn plain(text: &str) -> Value {
    json!({"content": text, "allowed_mentions": {"parse": []}, "flags": SUPPRESS_EMBEDS})
}

pub(super) fn write(ChatText { text, buttons }: &ChatText) -> Value {
    let rows = buttons.iter().map(|buttons| {
        let button = |action: &str, label: &str, style: u8| {
            json!({"type": 2, "style": style, "label": label, "custom_id": format!("{action}:{}", buttons.approval)})
        };
        let approve = buttons.may_approve.then(|| button("approve", "Approve", 3));
        json!({"type": 1, "components": approve.into_iter().chain([button("deny", "Deny", 4)]).collect::<Vec<_>>()})
    });
    let mut body = plain(text);
    body["components"] = rows.collect();
    body
}
