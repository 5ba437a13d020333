//! Discord's objects, with the fields that its documentation requires.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::service::Service;
use super::{APP, EPOCH, GUILD, Guild, ROLE};

/// To view, send, react, embed, attach, read history, and create and post in threads.
pub const PERMISSIONS: &str = "309237763136";

/// The time at which a snowflake was made.
pub fn time_of(id: &str) -> String {
    let time = Timestamp::from_millisecond((id.parse::<i64>().unwrap() >> 22) + EPOCH).unwrap();
    time.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string()
}

pub fn user(id: &str) -> Value {
    let mut user = json!({
        "id": id, "username": format!("u{}", id.get(1..).unwrap_or(id).trim_start_matches('0')),
        "discriminator": "0", "global_name": null, "avatar": null, "public_flags": 0,
    });
    if let Guild::BOT | Guild::OTHER_BOT = id {
        user["username"] = if id == Guild::BOT { "drover" } else { "other-bot" }.into();
        user["bot"] = true.into();
    }
    user
}

pub fn current_user() -> Value {
    let mut user = user(Guild::BOT);
    (user["mfa_enabled"], user["verified"], user["flags"]) = (false.into(), true.into(), 0.into());
    user
}

/// A member as a message has it, without its `user`.
pub fn partial_member(id: &str) -> Value {
    let roles: &[_] = if id == Guild::BOT { &[ROLE] } else { &[] };
    json!({"roles": roles, "joined_at": time_of(GUILD), "nick": null, "deaf": false, "mute": false, "flags": 0})
}

pub fn member(id: &str) -> Value {
    let mut member = partial_member(id);
    member["user"] = user(id);
    member
}

pub fn text_channel(n: usize) -> Value {
    json!({
        "id": Guild::channel(n), "type": 0, "guild_id": GUILD, "name": format!("channel-{n}"), "position": n,
        "permission_overwrites": [], "parent_id": null, "topic": null, "nsfw": false, "rate_limit_per_user": 0,
    })
}

pub fn thread(id: &str, parent: &str, owner: &str, name: &str) -> Value {
    json!({
        "id": id, "type": 11, "guild_id": GUILD, "parent_id": parent, "owner_id": owner, "name": name,
        "message_count": 0, "total_message_sent": 0, "member_count": 1, "rate_limit_per_user": 0,
        "thread_metadata": {
            "archived": false, "locked": false, "auto_archive_duration": 1440, "archive_timestamp": time_of(id),
        },
    })
}

pub fn message(id: &str, channel: &str, author: &str) -> Value {
    json!({
        "id": id, "type": 0, "channel_id": channel, "author": user(author), "content": "", "flags": 0,
        "timestamp": time_of(id), "edited_timestamp": null, "tts": false, "pinned": false,
        "mention_everyone": false, "mentions": [], "mention_roles": [],
        "attachments": [], "embeds": [], "components": [],
    })
}

/// A message as an application without the intent for content sees it.
pub fn without_content(mut message: Value) -> Value {
    let mentioned =
        message["mentions"].as_array().is_some_and(|all| all.iter().any(|one| one["id"] == Guild::BOT));
    if !mentioned && message["author"]["id"] != Guild::BOT {
        message["content"] = "".into();
        for key in ["attachments", "embeds", "components"] {
            message[key] = json!([]);
        }
    }
    message
}

fn role(id: &str, name: &str, position: usize) -> Value {
    json!({
        "id": id, "name": name, "position": position, "permissions": PERMISSIONS, "color": 0, "flags": 0,
        "colors": {"primary_color": 0, "secondary_color": null, "tertiary_color": null},
        "hoist": false, "managed": id == ROLE, "mentionable": id == ROLE,
    })
}

impl Guild {
    pub(super) fn application(&self) -> Value {
        // GATEWAY_MESSAGE_CONTENT_LIMITED, which the portal's switch sets for a bot in under 100 guilds.
        let flags = if self.content_denied { 0 } else { 1 << 19 };
        json!({
            "id": APP, "name": "drover", "icon": null, "description": "", "verify_key": "00", "flags": flags,
            "bot_public": false, "bot_require_code_grant": false, "team": null, "interactions_endpoint_url": null,
            "owner": user(&Self::user(0)), "bot": user(Self::BOT),
        })
    }

    pub(super) fn guild(&self) -> Value {
        let of_type = |kind: u8| self.channels.values().filter(|one| one["type"] == kind).collect::<Vec<_>>();
        json!({
            "id": GUILD, "name": "guild", "owner_id": Self::user(0), "unavailable": false, "large": false,
            "joined_at": time_of(GUILD), "member_count": 1, "members": [member(Self::BOT)],
            "roles": [role(GUILD, "@everyone", 0), role(ROLE, "drover", 1)],
            "channels": of_type(0), "threads": of_type(11), "emojis": [], "features": [], "presences": [],
            "afk_timeout": 300, "default_message_notifications": 0, "explicit_content_filter": 0,
            "mfa_level": 0, "nsfw_level": 0, "premium_tier": 0, "premium_progress_bar_enabled": false,
            "preferred_locale": "en-US", "system_channel_flags": 0, "verification_level": 0,
        })
    }
}
