//! Posting, editing, deleting and reacting.

use serde_json::{Value, json};

use super::super::Place;
use super::super::ledger::{Stored, check_length, items, string};
use super::super::service::Service;
use super::api::{Outcome, error};
use super::{APP, BOT_ID, TEAM, Workspace, blocks};

fn text_of(arguments: &Value) -> Option<&Value> {
    arguments.get("text").or(arguments.get("markdown_text"))
}

/// Sets the text and the blocks that the arguments give, and keeps those that they do not.
fn revise(message: &mut Stored, arguments: &Value) {
    if let Some(text) = text_of(arguments) {
        message.object["text"] = text.clone();
    }
    if let Some(mut blocks) = arguments["blocks"].as_array().cloned() {
        for (n, block) in blocks.iter_mut().enumerate().filter(|(_, block)| block["block_id"].is_null()) {
            block["block_id"] = format!("auto{n}").into();
        }
        message.object["blocks"] = blocks.into();
    }
    let (text, buttons) =
        (string(&message.object["text"]).into(), blocks::buttons(&message.object["blocks"]));
    message.revise(arguments, text, buttons);
}

impl Workspace {
    /// Stores and announces a message, and returns its `ts`. `files` are ids.
    pub(super) fn add_message(
        &mut self,
        user: &str,
        place: &Place,
        arguments: &Value,
        files: &[String],
    ) -> String {
        let ts = self.next_ts();
        let mut object = json!({"type": "message", "user": user, "ts": ts, "text": "", "team": TEAM});
        match user {
            Self::BOT => (object["bot_id"], object["app_id"]) = (BOT_ID.into(), APP.into()),
            Self::OTHER_BOT => {
                (object["bot_id"], object["app_id"]) = ("B00000002".into(), "A00000002".into())
            }
            _ => object["client_msg_id"] = self.next_id("client-").into(),
        }
        if let Some(parent) = &place.thread {
            object["thread_ts"] = parent.as_str().into();
            object["parent_user_id"] = self.ledger.message(parent).object["user"].clone();
        }
        if !files.is_empty() {
            object["subtype"] = "file_share".into();
            object["files"] = files.iter().map(|id| self.file_object(id)).collect();
        }
        let files: Vec<_> = files.iter().map(|id| self.files[id].file.clone()).collect();
        let message = self.ledger.add(&ts, place, user == Self::BOT, &files, object);
        revise(message, arguments);
        let object = message.object.clone();
        self.announce_message(&place.channel, object);
        ts
    }

    /// Where a post lands. Slack takes a wrong `thread_ts` without an error.
    pub(super) fn destination(&mut self, channel: &Value, thread: &Value) -> Result<Place, Value> {
        let channel = match string(channel) {
            user if user.starts_with('U') => self.direct(user),
            _ => self.known_channel(channel)?,
        };
        let parent = self
            .ledger
            .messages
            .iter()
            .map(|message| &message.posted)
            .find(|parent| *thread == parent.id && parent.place.channel == channel);
        let root = parent.map(|parent| parent.place.thread.clone().unwrap_or(parent.id.clone()));
        if json!(root) != *thread {
            self.ledger
                .violations
                .push(format!("the thread_ts {thread} is not that of a parent in {channel}"));
        }
        Ok(Place { channel, thread: root })
    }

    pub(super) fn post(&mut self, arguments: &Value) -> Outcome {
        let place = self.destination(&arguments["channel"], &arguments["thread_ts"])?;
        self.check_content(arguments)?;
        // Only an edit is refused for its length. A post is split or cut.
        self.ledger.violations.extend(too_long(arguments));
        let ts = self.add_message(Self::BOT, &place, arguments, &[]);
        Ok(json!({"channel": place.channel, "ts": ts, "message": self.ledger.message(&ts).object}))
    }

    pub(super) fn post_ephemeral(&mut self, arguments: &Value) -> Outcome {
        self.destination(&arguments["channel"], &arguments["thread_ts"])?;
        self.check_content(arguments)?;
        self.ledger.violations.extend(too_long(arguments));
        let text = text_of(arguments).map_or("", string);
        self.ledger.private_replies.push((string(&arguments["user"]).into(), text.into()));
        Ok(json!({"message_ts": self.next_ts()}))
    }

    pub(super) fn update(&mut self, arguments: &Value) -> Outcome {
        self.check_content(arguments)?;
        if let Some(why) = too_long(arguments) {
            return Err(self.refuse("msg_too_long", &why));
        }
        let now = self.next_ts();
        let message = self.named_message(arguments, "ts")?;
        if !message.ours {
            return Err(self.refuse("cant_update_message", "it is not the bot's"));
        }
        let previous = message.object.clone();
        revise(message, arguments);
        message.posted.edits += 1;
        message.object["edited"] = json!({"user": BOT_ID, "ts": now});
        let (object, channel) = (message.object.clone(), string(&arguments["channel"]));
        let change = json!({"subtype": "message_changed", "message": object, "previous_message": previous});
        self.announce_change(channel, change);
        Ok(json!({"channel": channel, "ts": object["ts"], "text": object["text"], "message": object}))
    }

    pub(super) fn delete(&mut self, arguments: &Value) -> Outcome {
        let message = self.named_message(arguments, "ts")?;
        if !message.ours {
            return Err(self.refuse("cant_delete_message", "it is not the bot's"));
        }
        message.posted.deleted = true;
        let (ts, channel) = (&arguments["ts"], string(&arguments["channel"]));
        let change =
            json!({"subtype": "message_deleted", "deleted_ts": ts, "previous_message": message.object});
        self.announce_change(channel, change);
        Ok(json!({"channel": channel, "ts": ts}))
    }

    pub(super) fn add_reaction(&mut self, arguments: &Value) -> Outcome {
        let name = string(&arguments["name"]).to_owned();
        if name.is_empty() || !name.is_ascii() || name.starts_with(':') {
            return Err(self.refuse("invalid_name", &name));
        }
        let reactions = &mut self.named_message(arguments, "timestamp")?.reactions;
        if reactions.contains(&name) {
            return Err(error("already_reacted"));
        }
        reactions.push(name);
        Ok(json!({}))
    }

    pub(super) fn remove_reaction(&mut self, arguments: &Value) -> Outcome {
        let reactions = &mut self.named_message(arguments, "timestamp")?.reactions;
        let found = reactions.iter().position(|name| arguments["name"] == *name);
        reactions.remove(found.ok_or_else(|| error("no_reaction"))?);
        Ok(json!({}))
    }

    fn named_message(&mut self, arguments: &Value, key: &str) -> Result<&mut Stored, Value> {
        let channel = self.known_channel(&arguments["channel"])?;
        let found = self.ledger.find(string(&arguments[key]));
        found
            .filter(|message| message.posted.place.channel == channel)
            .ok_or_else(|| error("message_not_found"))
    }

    fn check_content(&mut self, arguments: &Value) -> Result<(), Value> {
        let given = |key| arguments.get(key).is_some();
        if given("markdown_text") && (given("text") || given("blocks")) {
            return Err(self.refuse("markdown_text_conflict", "it is beside text or blocks"));
        }
        if text_of(arguments).map_or("", string).is_empty() && items(&arguments["blocks"]).is_empty() {
            return Err(self.refuse("no_text", "an empty message"));
        }
        arguments
            .get("blocks")
            .map_or(Ok(()), blocks::check)
            .map_err(|why| self.refuse("invalid_blocks", &why))
    }
}

fn too_long(arguments: &Value) -> Option<String> {
    [("text", 4000), ("markdown_text", 12_000)]
        .into_iter()
        .filter(|(key, _)| !string(&arguments[key]).is_empty())
        .find_map(|(key, most)| check_length(key, &arguments[key], most).err())
}
