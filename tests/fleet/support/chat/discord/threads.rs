//! Threads that are started from a message, and take its id.

use serde_json::{Value, json};

use super::super::Place;
use super::super::ledger::{check_length, string};
use super::super::service::Service;
use super::gateway::GUILDS;
use super::rest::{Error, Outcome};
use super::{GUILD, Guild, objects};

impl Guild {
    pub(super) fn start_thread(&mut self, place: &Place, id: &str, body: &Value) -> Outcome {
        if place.thread.is_some() || self.is_direct(&place.channel) {
            let error = Error::new(400, 50024, "Cannot execute action on this channel type");
            return Err(self.refuse(error, "a thread in a thread or a direct message"));
        }
        check_length("a thread's name", &body["name"], 100).map_err(|why| self.invalid(why))?;
        self.named_message(place, id)?;
        if self.channels.contains_key(id) {
            return Err(Error::new(400, 160004, "A thread has already been created for this message"));
        }
        self.add_thread(Self::BOT, &place.channel, id, string(&body["name"]));
        Ok(self.channel_object(id))
    }

    /// The thread opens with an empty message of type 21, in the owner's name, which points to its parent.
    pub(super) fn add_thread(&mut self, owner: &str, channel: &str, id: &str, name: &str) {
        let mut thread = objects::thread(id, channel, owner, name);
        self.channels.insert(id.into(), thread.clone());
        thread["newly_created"] = true.into();
        self.dispatch(GUILDS, "THREAD_CREATE", &thread);
        let starter = self.next_id();
        let mut object = objects::message(&starter, id, owner);
        object["type"] = 21.into();
        object["message_reference"] = json!({"message_id": id, "channel_id": channel, "guild_id": GUILD});
        object["referenced_message"] = self.ledger.message(id).object.clone();
        self.ledger.add(
            &starter,
            &Place { channel: channel.into(), thread: Some(id.into()) },
            false,
            &[],
            object,
        );
        self.announce("MESSAGE_CREATE", &starter);
    }
}
