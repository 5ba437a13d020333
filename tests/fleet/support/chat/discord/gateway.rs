//! The gateway: sessions, which outlive their sockets, and the events that each is sent.

use std::time::Instant;

use serde_json::{Value, json};

use super::super::ledger::string;
use super::{APP, DAY, GUILD, Guild, IDENTIFIES_A_DAY, TOKEN, objects};

pub const GUILDS: u64 = 1;
pub const GUILD_MESSAGES: u64 = 1 << 9;
pub const DIRECT_MESSAGES: u64 = 1 << 12;
const MESSAGE_CONTENT: u64 = 1 << 15;
/// The privileged intents for members and presences, which are never switched on.
const SWITCHED_OFF: u64 = (1 << 1) | (1 << 8);

pub struct Session {
    id: String,
    intents: u64,
    socket: Option<usize>,
    pub resumable: bool,
    /// Every dispatch so far. The first has the sequence number 1.
    log: Vec<Value>,
}

/// The code to close the socket with, and the violation if it is one.
type Refusal = (u16, Option<String>);

fn check_token(data: &Value) -> Result<(), Refusal> {
    let token = string(&data["token"]);
    (token.strip_prefix("Bot ").unwrap_or(token) == TOKEN).then_some(()).ok_or((4004, None))
}

impl Guild {
    pub(super) fn send(&self, socket: usize, op: u8, data: Value) {
        self.sockets.send(socket, &json!({"t": null, "s": null, "op": op, "d": data}));
    }

    pub(super) fn receive(&mut self, socket: usize, bytes: &[u8]) -> Result<(), Refusal> {
        let frame: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let identified = self.sessions.iter().any(|session| session.socket == Some(socket));
        let refuse =
            |code, what| Err((code, Some(format!("{what}: {:.200}", String::from_utf8_lossy(bytes)))));
        match frame["op"].as_u64().filter(|_| bytes.len() <= 4096 && frame.get("d").is_some()) {
            None => refuse(4002, "a frame that is malformed or over 4,096 bytes"),
            // A heartbeat may come before Identify.
            Some(1) => {
                self.send(socket, 11, Value::Null);
                Ok(())
            }
            Some(2 | 6) if identified => refuse(4005, "a second identify or resume"),
            Some(2) => self.identify(socket, &frame["d"]),
            Some(6) => self.resume(socket, &frame["d"]),
            Some(_) if !identified => refuse(4003, "a frame before identify"),
            Some(3) => Ok(()),
            Some(_) => refuse(4001, "an unknown opcode"),
        }
    }

    pub(super) fn identifies_left(&mut self) -> &mut (usize, Instant) {
        self.allowance.take_if(|(_, reset)| *reset <= Instant::now());
        self.allowance.get_or_insert((IDENTIFIES_A_DAY, Instant::now() + DAY))
    }

    fn identify(&mut self, socket: usize, data: &Value) -> Result<(), Refusal> {
        self.identifies.push(data.clone());
        check_token(data)?;
        let (left, _) = self.identifies_left();
        *left =
            left.checked_sub(1).ok_or((4004, Some("an identify with none left resets the token".into())))?;
        let intents = data["intents"].as_u64().ok_or((4013, Some("an identify without intents".into())))?;
        if !data["properties"].is_object() {
            return Err((4002, Some("an identify without properties".into())));
        }
        if intents & SWITCHED_OFF != 0 || (self.content_denied && intents & MESSAGE_CONTENT != 0) {
            return Err((4014, None));
        }
        let id = self.next_id();
        let ready = json!({
            "v": 10, "user": objects::current_user(), "guilds": [{"id": GUILD, "unavailable": true}],
            "session_id": id, "resume_gateway_url": format!("{}/resume", self.sockets.url(&self.address)),
            "application": {"id": APP, "flags": self.application()["flags"]},
        });
        let index = self.sessions.len();
        self.sessions.push(Session { id, intents, socket: Some(socket), resumable: true, log: Vec::new() });
        self.dispatch_to(index, "READY", ready);
        if intents & GUILDS != 0 {
            self.dispatch_to(index, "GUILD_CREATE", self.guild());
        }
        self.sockets.set_ready(socket, true);
        Ok(())
    }

    fn resume(&mut self, socket: usize, data: &Value) -> Result<(), Refusal> {
        check_token(data)?;
        let found = self.sessions.iter().position(|one| data["session_id"] == one.id && one.resumable);
        let Some(index) = found else {
            self.send(socket, 9, false.into());
            return Ok(());
        };
        let session = &mut self.sessions[index];
        let missed = data["seq"].as_u64().and_then(|seq| session.log.get(seq as usize..));
        let missed =
            missed.ok_or((4007, Some(format!("a resume from the sequence number {}", data["seq"]))))?;
        for frame in missed.iter().filter(|frame| frame["t"] != "RESUMED") {
            self.sockets.send(socket, frame);
        }
        if let Some(old) = session.socket.replace(socket) {
            self.sockets.set_ready(old, false);
        }
        self.dispatch_to(index, "RESUMED", json!({}));
        self.sockets.set_ready(socket, true);
        self.resumes += 1;
        Ok(())
    }

    /// Sends an event to each session that has the intent, or keeps it for when the session resumes.
    pub(super) fn dispatch(&mut self, intent: u64, event: &str, data: &Value) {
        for index in 0..self.sessions.len() {
            let intents = self.sessions[index].intents;
            let hidden =
                intent == GUILD_MESSAGES && intents & MESSAGE_CONTENT == 0 && data.get("content").is_some();
            if intents & intent == intent {
                let data = if hidden { objects::without_content(data.clone()) } else { data.clone() };
                self.dispatch_to(index, event, data);
            }
        }
    }

    fn dispatch_to(&mut self, index: usize, event: &str, data: Value) {
        let session = &mut self.sessions[index];
        let frame = json!({"t": event, "s": session.log.len() + 1, "op": 0, "d": data});
        if let Some(socket) = session.socket {
            self.sockets.send(socket, &frame);
        }
        session.log.push(frame);
    }

    pub(super) fn close(&mut self, socket: usize, code: u16) {
        self.sockets.close(socket, code);
        self.detach(socket, !matches!(code, 4004 | 4007 | 4009..=4014));
    }

    pub(super) fn detach(&mut self, socket: usize, resumable: bool) {
        if let Some(session) = self.sessions.iter_mut().find(|session| session.socket == Some(socket)) {
            session.socket = None;
            session.resumable &= resumable;
        }
    }
}
