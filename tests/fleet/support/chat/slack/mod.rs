//! A stand-in for Slack's Web API and Socket Mode, with one workspace and one app.

mod api;
mod blocks;
mod events;
mod files;
mod history;
mod messages;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use self::api::error;
use self::events::Envelope;
use self::files::Upload;
use super::Place;
use super::ledger::{File, Ledger};
use super::service::{Call, Service};
use super::sockets::Sockets;
use super::stand_in::StandIn;

const BOT_TOKEN: &str = "xoxb-dummy-bot-token";
const APP_TOKEN: &str = "xapp-dummy-app-token";
const TEAM: &str = "T00000001";
const APP: &str = "A00000001";
const BOT_ID: &str = "B00000001";
const SCOPES: [&str; 8] = [
    "app_mentions:read",
    "channels:history",
    "groups:history",
    "im:history",
    "chat:write",
    "reactions:write",
    "files:read",
    "files:write",
];

pub type Slack = StandIn<Workspace>;

#[derive(Default)]
pub struct Workspace {
    address: String,
    ledger: Ledger,
    sockets: Sockets,
    scopes: Vec<&'static str>,
    directs: HashSet<String>,
    files: HashMap<String, Upload>,
    /// The tickets of the socket URLs that have not been used.
    tickets: HashSet<String>,
    socket_mode_disabled: bool,
    unacknowledged: Vec<Envelope>,
    /// The payloads that announced each message.
    announcements: HashMap<String, Vec<Value>>,
    last_microsecond: i64,
    last_id: usize,
}

impl Slack {
    pub fn unacknowledged(&self) -> usize {
        self.state().unacknowledged.len()
    }

    /// The methods that need it then fail, and the events that need it are no longer sent.
    pub fn remove_scope(&self, scope: &str) {
        self.state().scopes.retain(|held| *held != scope);
    }

    pub fn add_scope(&self, scope: &'static str) {
        self.state().scopes.push(scope);
    }

    /// Ends each socket with `link_disabled`, later ones too.
    pub fn disable_socket_mode(&self) {
        let mut workspace = self.state();
        workspace.socket_mode_disabled = true;
        for socket in workspace.sockets.all() {
            workspace.disable_link(socket);
        }
    }
}

impl Workspace {
    fn next_ts(&mut self) -> String {
        self.last_microsecond = jiff::Timestamp::now().as_microsecond().max(self.last_microsecond + 1);
        format!("{}.{:06}", self.last_microsecond / 1_000_000, self.last_microsecond % 1_000_000)
    }

    fn next_id(&mut self, prefix: &str) -> String {
        self.last_id += 1;
        format!("{prefix}{:08}", self.last_id)
    }
}

impl Service for Workspace {
    const BOT: &str = "UB0000001";
    const OTHER_BOT: &str = "UB0000002";
    const PINGS: bool = true;

    fn new(address: String) -> Self {
        Self { address, scopes: SCOPES.into(), ..Self::default() }
    }

    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sockets(&mut self) -> &mut Sockets {
        &mut self.sockets
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("DROVER_SLACK_API", format!("http://{}/api", self.address)),
            ("SLACK_BOT_TOKEN", BOT_TOKEN.into()),
            ("SLACK_APP_TOKEN", APP_TOKEN.into()),
        ]
    }

    fn channel(n: usize) -> String {
        format!("C{n:08}")
    }

    fn user(n: usize) -> String {
        format!("U{n:08}")
    }

    fn direct(&mut self, user: &str) -> String {
        let channel = format!("D{}", &user[1..]);
        self.directs.insert(channel.clone());
        channel
    }

    fn say(&mut self, user: &str, place: &Place, text: &str, files: &[File]) -> String {
        let files: Vec<_> = files.iter().map(|file| self.keep_file(file.clone(), None)).collect();
        self.add_message(user, place, &json!({"text": text}), &files)
    }

    /// A thread on Slack is no more than its replies.
    fn open_thread(&mut self, _: &Place, _: &str) {}

    fn redeliver(&mut self, message: &str) {
        for payload in self.announcements[message].clone() {
            self.deliver("events_api", payload, 1);
        }
    }

    fn click(&mut self, user: &str, message: &str, button: Value) {
        self.send_click(user, message, button);
    }

    fn refresh(&mut self) {
        for socket in self.sockets.all() {
            self.disconnect(socket, "refresh_requested");
        }
    }

    fn forget(&mut self) {
        self.unacknowledged.clear();
    }

    fn answer(&mut self, call: &Call) -> Response {
        match call.path.strip_prefix("/api/") {
            Some(method) => self.answer_method(method, call),
            None => self.answer_file_host(call),
        }
    }

    fn rate_limited(wait: Duration) -> Response {
        let header = [("retry-after", wait.as_secs_f64().ceil().to_string())];
        (StatusCode::TOO_MANY_REQUESTS, header, Json(error("ratelimited"))).into_response()
    }

    fn forbidden() -> Response {
        Json(error("not_in_channel")).into_response()
    }

    fn admits(&mut self, call: &Call) -> bool {
        let admitted = call.query.get("ticket").is_some_and(|ticket| self.tickets.remove(ticket));
        self.ledger.violations.extend((!admitted).then(|| "a socket URL that is unknown or used".into()));
        admitted
    }

    fn on_open(&mut self, socket: usize) {
        self.greet(socket);
    }

    fn on_frame(&mut self, _: usize, frame: &[u8]) {
        let frame: Value = serde_json::from_slice(frame).unwrap_or_default();
        match frame["envelope_id"].as_str() {
            Some(id) => self.unacknowledged.retain(|envelope| envelope.id != id),
            None => self.ledger.violations.push(format!("a frame that acknowledges nothing: {frame}")),
        }
    }

    fn on_close(&mut self, _: usize, _: Option<u16>) {
        self.retry_envelopes();
    }
}
