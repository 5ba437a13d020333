//! Socket Mode: envelopes, and their retries.

use serde_json::{Value, json};

use super::super::ledger::string;
use super::super::service::Service;
use super::api::history_scope;
use super::{APP, TEAM, Workspace};

pub struct Envelope {
    pub id: String,
    kind: &'static str,
    payload: Value,
    attempt: usize,
    socket: usize,
}

impl Workspace {
    pub(super) fn greet(&mut self, socket: usize) {
        if self.socket_mode_disabled {
            return self.disable_link(socket);
        }
        let count = self.sockets.open.len();
        self.ledger.violations.extend((count > 10).then(|| "more than 10 sockets".into()));
        let hello = json!({
            "type": "hello", "num_connections": count, "connection_info": {"app_id": APP},
            "debug_info": {"host": "stand-in", "build_number": 1, "approximate_connection_time": 18060},
        });
        self.sockets.send(socket, &hello);
        self.sockets.set_ready(socket, true);
        self.retry_envelopes();
    }

    pub(super) fn disconnect(&self, socket: usize, reason: &str) {
        let frame = json!({"type": "disconnect", "reason": reason, "debug_info": {"host": "stand-in"}});
        self.sockets.send(socket, &frame);
    }

    pub(super) fn disable_link(&mut self, socket: usize) {
        self.disconnect(socket, "link_disabled");
        self.sockets.close(socket, 1000);
    }

    /// Sends an envelope on one socket. With none open, it is lost.
    pub(super) fn deliver(&mut self, kind: &'static str, payload: Value, attempt: usize) {
        let sockets = self.sockets.all();
        let Some(&newest) = sockets.last() else { return };
        let id = self.next_id("envelope-");
        let mut frame =
            json!({"envelope_id": id, "type": kind, "payload": payload, "accepts_response_payload": false});
        let mut socket = newest;
        if kind == "events_api" {
            // Any socket may get an event, even one that was asked to refresh.
            socket = sockets[fastrand::usize(..sockets.len())];
            frame["retry_attempt"] = attempt.into();
            frame["retry_reason"] = if attempt == 0 { "" } else { "timeout" }.into();
        }
        self.sockets.send(socket, &frame);
        self.unacknowledged.push(Envelope { id, kind, payload, attempt, socket });
    }

    /// Delivers again the events whose socket has closed. Slack promises no retry of a click.
    pub(super) fn retry_envelopes(&mut self) {
        if self.sockets.open.is_empty() {
            return;
        }
        let closed = |envelope: &mut Envelope| !self.sockets.open.contains_key(&envelope.socket);
        let lost: Vec<_> = self.unacknowledged.extract_if(.., closed).collect();
        for envelope in lost.into_iter().filter(|envelope| envelope.kind == "events_api") {
            self.deliver(envelope.kind, envelope.payload, envelope.attempt + 1);
        }
    }

    pub(super) fn announce_message(&mut self, channel: &str, message: Value) {
        let (ts, mut payloads) = (string(&message["ts"]).to_owned(), Vec::new());
        if !channel.starts_with('D') && string(&message["text"]).contains(&format!("<@{}>", Self::BOT)) {
            let mut mention = message.clone();
            mention["type"] = "app_mention".into();
            mention.as_object_mut().unwrap().remove("subtype");
            payloads.extend(self.announce("app_mentions:read", channel, mention));
        }
        payloads.extend(self.announce(history_scope(channel), channel, message));
        self.announcements.insert(ts, payloads);
    }

    /// An edit or a deletion is a hidden message, with a `ts` of its own.
    pub(super) fn announce_change(&mut self, channel: &str, mut change: Value) {
        change["type"] = "message".into();
        change["hidden"] = true.into();
        change["ts"] = self.next_ts().into();
        self.announce(history_scope(channel), channel, change);
    }

    fn announce(&mut self, scope: &str, channel: &str, mut event: Value) -> Option<Value> {
        if !self.scopes.contains(&scope) {
            return None;
        }
        event["channel"] = channel.into();
        event["event_ts"] = event["ts"].clone();
        if event["type"] == "message" {
            event["channel_type"] = if channel.starts_with('D') { "im" } else { "channel" }.into();
        }
        let payload = json!({
            "type": "event_callback", "team_id": TEAM, "api_app_id": APP, "event": event,
            "event_id": self.next_id("Ev"), "event_time": jiff::Timestamp::now().as_second(),
            "authorizations": [{"team_id": TEAM, "user_id": Self::BOT, "is_bot": true}],
            "is_ext_shared_channel": false,
        });
        self.deliver("events_api", payload.clone(), 0);
        Some(payload)
    }

    pub(super) fn send_click(&mut self, user: &str, ts: &str, mut action: Value) {
        action["action_ts"] = self.next_ts().into();
        let message = self.ledger.message(ts);
        let place = &message.posted.place;
        let mut container =
            json!({"type": "message", "message_ts": ts, "channel_id": place.channel, "is_ephemeral": false});
        if let Some(thread) = &place.thread {
            container["thread_ts"] = thread.as_str().into();
        }
        let name = user.to_lowercase();
        let payload = json!({
            "type": "block_actions", "api_app_id": APP, "team": {"id": TEAM, "domain": "team"},
            "user": {"id": user, "username": name, "name": name, "team_id": TEAM},
            "channel": {"id": place.channel, "name": place.channel.to_lowercase()},
            "container": container, "message": message.object, "trigger_id": action["action_ts"],
            "response_url": format!("http://{}/actions/{ts}", self.address), "actions": [action],
        });
        self.deliver("interactive", payload, 0);
    }
}
