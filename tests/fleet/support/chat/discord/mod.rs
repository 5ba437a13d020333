//! A stand-in for Discord's REST API and gateway, with one guild and one application.

mod gateway;
mod interactions;
mod limits;
mod messages;
mod objects;
mod rest;
mod threads;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use self::gateway::Session;
use self::interactions::Interaction;
use self::rest::{Error, rate_limit_headers};
use super::Place;
use super::ledger::{File, Ledger, string};
use super::service::{CHANNELS, Call, Service};
use super::sockets::Sockets;
use super::stand_in::StandIn;

pub const GUILD: &str = "100000000000000001";
const APP: &str = "100000000000000002";
const ROLE: &str = "100000000000000003";
const TOKEN: &str = "dummy.discord.bot-token";
const IDENTIFIES_A_DAY: usize = 1000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The start of 2015 in milliseconds, from which snowflakes count.
const EPOCH: i64 = 1_420_070_400_000;

pub type Discord = StandIn<Guild>;

#[derive(Default)]
pub struct Guild {
    address: String,
    ledger: Ledger,
    sockets: Sockets,
    /// Threads and direct messages too.
    channels: BTreeMap<String, Value>,
    attachments: HashMap<String, File>,
    sessions: Vec<Session>,
    identifies: Vec<Value>,
    /// How many identifies are left, and until when.
    allowance: Option<(usize, Instant)>,
    resumes: usize,
    content_denied: bool,
    /// The global commands and the guild's, by their route.
    commands: BTreeMap<String, Vec<Value>>,
    interactions: HashMap<String, Interaction>,
    typing: usize,
    last_id: i64,
}

impl Discord {
    /// The `d` of each Identify, refused ones too.
    pub fn identifies(&self) -> Vec<Value> {
        self.state().identifies.clone()
    }

    /// How many resumes succeeded.
    pub fn resumes(&self) -> usize {
        self.state().resumes
    }

    pub fn close_with(&self, code: u16) {
        let mut guild = self.state();
        for socket in guild.sockets.all() {
            guild.close(socket, code);
        }
    }

    /// Nothing more is sent on the sockets that are open now, not even the answer to a close frame.
    pub fn go_silent(&self) {
        self.state().sockets.open.values_mut().for_each(|socket| socket.silent = true);
    }

    /// Switches the privileged intent off, as in the portal.
    pub fn deny_message_content(&self) {
        self.state().content_denied = true;
    }

    pub fn set_identifies_left(&self, left: usize, reset_after: Duration) {
        self.state().allowance = Some((left, Instant::now() + reset_after));
    }

    /// How a message mentions a role that the bot holds.
    pub fn role_mention(&self) -> String {
        format!("<@&{ROLE}>")
    }

    /// The names of the registered commands.
    pub fn commands(&self) -> Vec<String> {
        self.state().commands.values().flatten().map(|command| string(&command["name"]).into()).collect()
    }

    pub fn slash(&self, user: &str, place: &Place, name: &str) {
        self.state().send_command(user, place, name);
    }

    /// How often the bot has shown that it is typing.
    pub fn typing(&self) -> usize {
        self.state().typing
    }
}

/// A thread is a channel of its own.
fn channel_id(place: &Place) -> &str {
    place.thread.as_ref().unwrap_or(&place.channel)
}

impl Guild {
    fn next_id(&mut self) -> String {
        self.last_id = ((jiff::Timestamp::now().as_millisecond() - EPOCH) << 22).max(self.last_id + 1);
        self.last_id.to_string()
    }

    fn is_direct(&self, channel: &str) -> bool {
        self.channels.get(channel).is_some_and(|channel| channel["type"] == 1)
    }
}

impl Service for Guild {
    /// Only in old applications does this differ from the application's id, but a client must allow for it.
    const BOT: &str = "100000000000000004";
    const OTHER_BOT: &str = "100000000000000005";
    const PINGS: bool = false;

    fn new(address: String) -> Self {
        let channels = (0..CHANNELS).map(|n| (Self::channel(n), objects::text_channel(n))).collect();
        Self { address, channels, ..Self::default() }
    }

    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sockets(&mut self) -> &mut Sockets {
        &mut self.sockets
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("DROVER_DISCORD_API", format!("http://{}/api/v10", self.address)),
            ("DISCORD_BOT_TOKEN", TOKEN.into()),
        ]
    }

    fn channel(n: usize) -> String {
        format!("2{n:017}")
    }

    fn user(n: usize) -> String {
        format!("3{n:017}")
    }

    fn direct(&mut self, user: &str) -> String {
        let id = format!("4{}", &user[1..]);
        self.channels.insert(id.clone(), json!({"id": id, "type": 1, "recipients": [objects::user(user)]}));
        id
    }

    fn say(&mut self, user: &str, place: &Place, text: &str, files: &[File]) -> String {
        self.add_message(user, place, &json!({"content": text}), files)
    }

    fn open_thread(&mut self, place: &Place, message: &str) {
        assert!(
            place.thread.is_none() && !self.is_direct(&place.channel),
            "Discord has no threads in {place:?}"
        );
        if !self.channels.contains_key(message) {
            let author = &self.ledger.message(message).object["author"];
            let owner = if author["bot"] == true { Self::user(0) } else { string(&author["id"]).into() };
            self.add_thread(&owner, &place.channel, message, "thread");
        }
    }

    fn redeliver(&mut self, message: &str) {
        self.announce("MESSAGE_CREATE", message);
    }

    fn click(&mut self, user: &str, message: &str, button: Value) {
        self.send_click(user, message, &button);
    }

    fn refresh(&mut self) {
        for socket in self.sockets.all() {
            self.send(socket, 7, Value::Null);
        }
    }

    fn forget(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.resumable = false);
    }

    fn answer(&mut self, call: &Call) -> Response {
        self.answer_route(call)
    }

    fn rate_limited(wait: Duration) -> Response {
        let seconds = (wait.as_secs_f64() * 1000.0).ceil() / 1000.0;
        let body = json!({"message": "You are being rate limited.", "retry_after": seconds, "global": false});
        // A client takes a 429 without `via` for a ban by Cloudflare.
        let headers = [("via", "1.1 google"), ("x-ratelimit-scope", "user")];
        let retry = [("retry-after", seconds.ceil().to_string())];
        (StatusCode::TOO_MANY_REQUESTS, rate_limit_headers(0, seconds), headers, retry, Json(body))
            .into_response()
    }

    fn forbidden() -> Response {
        Error::new(403, 50013, "Missing Permissions").into_response()
    }

    fn admits(&mut self, call: &Call) -> bool {
        if call.query.get("v").is_none_or(|version| version != "10") {
            self.ledger.violations.push(format!("a gateway query without v=10: {:?}", call.query));
        }
        true
    }

    fn on_open(&mut self, socket: usize) {
        self.send(socket, 10, json!({"heartbeat_interval": 1000}));
    }

    fn on_frame(&mut self, socket: usize, frame: &[u8]) {
        if let Err((code, violation)) = self.receive(socket, frame) {
            self.ledger.violations.extend(violation);
            self.close(socket, code);
        }
    }

    fn on_close(&mut self, socket: usize, code: Option<u16>) {
        self.detach(socket, !matches!(code, Some(1000 | 1001)));
    }
}
