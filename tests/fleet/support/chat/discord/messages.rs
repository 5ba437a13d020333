//! Messages, their reactions and their history.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::super::Place;
use super::super::ledger::{File, Stored, items, string};
use super::super::service::Service;
use super::gateway::{DIRECT_MESSAGES, GUILD_MESSAGES};
use super::rest::{Error, Outcome};
use super::{GUILD, Guild, channel_id, limits, objects};

/// The ids in the mentions that open with `prefix`.
fn mentioned<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    let ids =
        text.split(prefix).skip(1).filter_map(|rest| Some(rest.split_once('>')?.0.trim_start_matches('!')));
    ids.filter(|id| id.parse::<u64>().is_ok()).collect()
}

/// Sets what the body gives, and keeps what it does not.
fn revise(message: &mut Stored, body: &Value) {
    let object = &mut message.object;
    let defaults =
        [("content", json!("")), ("embeds", json!([])), ("components", json!([])), ("flags", json!(0))];
    for (key, default) in defaults {
        if let Some(value) = body.get(key) {
            object[key] = if value.is_null() { default } else { value.clone() };
        }
    }
    let text = string(&object["content"]).to_owned();
    if body.get("allowed_mentions").is_none() {
        object["mentions"] = mentioned(&text, "<@").into_iter().map(objects::user).collect();
        object["mention_roles"] = mentioned(&text, "<@&").into();
    }
    let buttons = limits::buttons(object).map(|button| (string(&button["label"]).into(), button.clone()));
    let buttons = buttons.collect();
    message.revise(body, text, buttons);
}

impl Guild {
    /// Stores and announces a message, and returns its id.
    pub(super) fn add_message(
        &mut self,
        author: &str,
        place: &Place,
        body: &Value,
        files: &[File],
    ) -> String {
        let id = self.next_id();
        let mut object = objects::message(&id, channel_id(place), author);
        object["attachments"] = files.iter().map(|file| self.attach(file)).collect();
        if let Some(target) = self.ledger.find(string(&body["message_reference"]["message_id"])) {
            object["type"] = 19.into();
            object["message_reference"] =
                json!({"message_id": target.posted.id, "channel_id": channel_id(place)});
            object["referenced_message"] = target.object.clone();
        }
        revise(self.ledger.add(&id, place, author == Self::BOT, files, object), body);
        self.announce("MESSAGE_CREATE", &id);
        id
    }

    fn attach(&mut self, file: &File) -> Value {
        let id = self.next_id();
        self.attachments.insert(id.clone(), file.clone());
        let url = format!("http://{}/attachments/{id}?ex=ffffffff&is=0&hm=signature&", self.address);
        json!({
            "id": id, "filename": file.name, "content_type": file.media_type, "size": file.content.len(),
            "url": url, "proxy_url": url,
        })
    }

    /// Dispatches a message, with the fields that only the gateway gives.
    pub(super) fn announce(&mut self, event: &str, id: &str) {
        let message = self.ledger.message(id);
        let mut data = message.object.clone();
        if let Some(nonce) = message.posted.body.get("nonce") {
            data["nonce"] = nonce.clone();
        }
        if self.is_direct(&message.posted.place.channel) {
            return self.dispatch(DIRECT_MESSAGES, event, &data);
        }
        data["guild_id"] = GUILD.into();
        data["member"] = objects::partial_member(string(&data["author"]["id"]));
        for user in data["mentions"].as_array_mut().unwrap() {
            user["member"] = objects::partial_member(string(&user["id"]));
        }
        self.dispatch(GUILD_MESSAGES, event, &data);
    }

    pub(super) fn check_message(&mut self, body: &Value, may_be_empty: bool) -> Result<(), Error> {
        limits::check_message(body).map_err(|why| self.invalid(why))?;
        let text = string(&body["content"]).trim();
        if !text.is_empty() && body["allowed_mentions"]["parse"] != json!([]) {
            self.ledger
                .violations
                .push(format!("content that may ping, for want of allowed_mentions: {text:.80}"));
        }
        let bare = ["embeds", "components"].iter().all(|key| items(&body[key]).is_empty());
        if text.is_empty() && bare && !may_be_empty {
            return Err(
                self.refuse(Error::new(400, 50006, "Cannot send an empty message"), &body.to_string())
            );
        }
        Ok(())
    }

    pub(super) fn post(&mut self, place: &Place, body: &Value, files: &[File]) -> Outcome {
        self.check_message(body, !files.is_empty())?;
        let reference = &body["message_reference"];
        let target = reference["message_id"].as_str().filter(|_| reference["fail_if_not_exists"] != false);
        if let Some(id) = target.filter(|id| self.named_message(place, id).is_err()) {
            return Err(self.invalid(format!("a reply to {id}, which is not in this channel")));
        }
        let nonce = body.get("nonce").filter(|nonce| !nonce.is_null() && body["enforce_nonce"] == true);
        let earlier =
            self.ledger.messages.iter().find(|one| nonce.is_some() && one.posted.body.get("nonce") == nonce);
        let id = match earlier {
            Some(earlier) => earlier.posted.id.clone(),
            None => self.add_message(Self::BOT, place, body, files),
        };
        let mut object = self.ledger.message(&id).object.clone();
        if let Some(nonce) = body.get("nonce") {
            object["nonce"] = nonce.clone();
        }
        Ok(object)
    }

    pub(super) fn edit(&mut self, place: &Place, id: &str, body: &Value) -> Outcome {
        let message = self.named_message(place, id)?;
        if !message.ours {
            return Err(
                self.refuse(Error::new(403, 50005, "Cannot edit a message authored by another user"), id)
            );
        }
        let keeps =
            |key| body.get(key).is_none() && message.object[key] != "" && message.object[key] != json!([]);
        let may_be_empty = ["content", "embeds", "components", "attachments"].into_iter().any(keeps);
        self.check_message(body, may_be_empty)?;
        let now = objects::time_of(&self.next_id());
        let message = self.named_message(place, id)?;
        revise(message, body);
        message.posted.edits += 1;
        message.object["edited_timestamp"] = now.into();
        self.announce("MESSAGE_UPDATE", id);
        self.fetch(place, id)
    }

    pub(super) fn delete(&mut self, place: &Place, id: &str) -> Outcome {
        let message = self.named_message(place, id)?;
        if !message.ours {
            return Err(
                self.refuse(Error::new(403, 50013, "Missing Permissions"), "deleting another's message")
            );
        }
        message.posted.deleted = true;
        let (mut data, mut intent) = (json!({"id": id, "channel_id": channel_id(place)}), DIRECT_MESSAGES);
        if !self.is_direct(&place.channel) {
            (data["guild_id"], intent) = (GUILD.into(), GUILD_MESSAGES);
        }
        self.dispatch(intent, "MESSAGE_DELETE", &data);
        Ok(Value::Null)
    }

    pub(super) fn react(&mut self, place: &Place, id: &str, emoji: &str, add: bool) -> Outcome {
        let emoji: String = form_urlencoded::parse(emoji.as_bytes()).map(|(decoded, _)| decoded).collect();
        let is_custom = emoji.rsplit_once(':').is_some_and(|(_, id)| id.parse::<u64>().is_ok());
        if emoji.is_ascii() && !is_custom {
            return Err(self.refuse(Error::new(400, 10014, "Unknown Emoji"), &emoji));
        }
        let reactions = &mut self.named_message(place, id)?.reactions;
        reactions.retain(|held| *held != emoji);
        reactions.extend(add.then_some(emoji));
        Ok(Value::Null)
    }

    pub(super) fn fetch(&mut self, place: &Place, id: &str) -> Outcome {
        self.named_message(place, id)?;
        Ok(self.listed(self.ledger.message(id)))
    }

    pub(super) fn history(&mut self, place: &Place, query: &HashMap<String, String>) -> Outcome {
        let mut number = |key: &str| {
            let parsed = query.get(key).map(|text| text.parse::<u64>()).transpose();
            parsed.map_err(|why| self.invalid(format!("{key}: {why}")))
        };
        let (before, after, limit) =
            (number("before")?, number("after")?, number("limit")?.unwrap_or(50) as usize);
        if !(1..=100).contains(&limit) || (before.is_some() && after.is_some()) {
            return Err(self.invalid(format!("the query {query:?}")));
        }
        let mut all: Vec<_> =
            self.ledger.visible().filter(|message| message.posted.place == *place).collect();
        all.retain(|message| {
            let id = message.posted.id.parse().ok();
            id > after && (before.is_none() || id < before)
        });
        // With `after`, the page begins there. It is still newest first.
        if after.is_some() {
            all.truncate(limit);
        }
        Ok(all.iter().rev().take(limit).map(|message| self.listed(message)).collect())
    }

    fn listed(&self, message: &Stored) -> Value {
        let mut object = message.object.clone();
        if self.channels.contains_key(&message.posted.id) {
            object["thread"] = self.channel_object(&message.posted.id);
        }
        if !message.reactions.is_empty() {
            let reaction = |name| {
                json!({
                    "emoji": {"id": null, "name": name}, "count": 1, "count_details": {"burst": 0, "normal": 1},
                    "me": true, "me_burst": false, "burst_colors": [],
                })
            };
            object["reactions"] = message.reactions.iter().map(reaction).collect();
        }
        match self.content_denied && !self.is_direct(&message.posted.place.channel) {
            true => objects::without_content(object),
            false => object,
        }
    }

    pub(super) fn named_message(&mut self, place: &Place, id: &str) -> Result<&mut Stored, Error> {
        let found = self.ledger.find(id).filter(|message| message.posted.place == *place);
        found.ok_or_else(|| Error::new(404, 10008, "Unknown Message"))
    }
}
