//! Slash commands, clicks, and the answers to both.

use serde_json::{Value, json};

use super::super::Place;
use super::super::ledger::{items, string};
use super::super::service::{Call, Service};
use super::objects::PERMISSIONS;
use super::rest::{Error, Outcome};
use super::{APP, GUILD, Guild, channel_id, limits, objects};

#[derive(Clone)]
pub struct Interaction {
    user: String,
    place: Place,
    /// The message whose button was clicked.
    message: Option<String>,
    answered: bool,
}

impl Guild {
    pub(super) fn register_commands(&mut self, route: &str, body: &Value) -> Outcome {
        limits::check_commands(body).map_err(|why| self.invalid(why))?;
        let mut commands = items(body).to_vec();
        for command in &mut commands {
            (command["id"], command["version"]) = (self.next_id().into(), self.next_id().into());
            (command["application_id"], command["type"]) = (APP.into(), 1.into());
        }
        self.commands.insert(route.into(), commands.clone());
        Ok(commands.into())
    }

    /// The command need not be registered, as in a stale client.
    pub(super) fn send_command(&mut self, user: &str, place: &Place, name: &str) {
        let registered = self.commands.values().flatten().find(|command| command["name"] == name);
        let id = registered.map(|command| command["id"].clone()).unwrap_or_else(|| self.next_id().into());
        self.send_interaction(user, place, None, json!({"id": id, "name": name, "type": 1}));
    }

    pub(super) fn send_click(&mut self, user: &str, message: &str, button: &Value) {
        let place = self.ledger.message(message).posted.place.clone();
        let data = json!({"component_type": 2, "custom_id": button["custom_id"]});
        self.send_interaction(user, &place, Some(message), data);
    }

    fn send_interaction(&mut self, user: &str, place: &Place, message: Option<&str>, data: Value) {
        let id = self.next_id();
        let mut event = json!({
            "id": id, "application_id": APP, "type": 2, "data": data, "token": format!("token-{id}"), "version": 1,
            "channel_id": channel_id(place), "channel": self.channel_object(channel_id(place)), "context": 1,
            "app_permissions": PERMISSIONS, "locale": "en-US", "entitlements": [],
            "authorizing_integration_owners": {"0": "0"}, "attachment_size_limit": 10 << 20,
        });
        if let Some(message) = message {
            (event["type"], event["message"]) = (3.into(), self.ledger.message(message).object.clone());
        }
        if self.is_direct(&place.channel) {
            event["user"] = objects::user(user);
        } else {
            (event["guild_id"], event["context"]) = (GUILD.into(), 0.into());
            event["authorizing_integration_owners"]["0"] = GUILD.into();
            event["member"] = objects::member(user);
            event["member"]["permissions"] = PERMISSIONS.into();
        }
        let (user, place, message) = (user.into(), place.clone(), message.map(Into::into));
        self.interactions.insert(id, Interaction { user, place, message, answered: false });
        self.dispatch(0, "INTERACTION_CREATE", &event);
    }

    /// The deadline of 3 s is not enforced: a busy machine would miss it.
    pub(super) fn answer_interaction(&mut self, id: &str, token: &str, body: &Value, call: &Call) -> Outcome {
        let known = self.interactions.get(id).filter(|_| token == format!("token-{id}")).cloned();
        let Interaction { user, place, message, answered } =
            known.ok_or_else(|| self.refuse(Error::new(404, 10062, "Unknown interaction"), id))?;
        if answered {
            return Err(self.refuse(Error::new(400, 40060, "Interaction has already been acknowledged."), id));
        }
        let data = &body["data"];
        let mut resource = json!({"type": body["type"]});
        match (body["type"].as_u64(), &message) {
            (Some(4), _) => {
                self.check_message(data, false)?;
                if data["flags"].as_u64().is_some_and(|flags| flags & 64 != 0) {
                    self.ledger.private_replies.push((user, string(&data["content"]).into()));
                } else {
                    let posted = self.add_message(Self::BOT, &place, data, &[]);
                    resource["message"] = self.fetch(&place, &posted)?;
                }
            }
            (Some(6), Some(_)) => {}
            (Some(7), Some(message)) => resource["message"] = self.edit(&place, message, data)?,
            _ => {
                return Err(
                    self.invalid(format!("a callback of the type {} to this interaction", body["type"]))
                );
            }
        }
        self.interactions.entry(id.into()).and_modify(|interaction| interaction.answered = true);
        let interaction = json!({"id": id, "type": if message.is_some() { 3 } else { 2 }});
        Ok(match call.query.get("with_response").map(String::as_str) {
            Some("1" | "true") => json!({"interaction": interaction, "resource": resource}),
            _ => Value::Null,
        })
    }
}
