//! The listener for Discord. twilight speaks the protocol on one socket, and this decides when to open the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use twilight_gateway::{ConfigBuilder, Intents, Message, Session, Shard, ShardId, ShardState};

use super::api::Discord;
use super::{application, error, interaction, message};
use crate::actor::Task;
use crate::chat::api::{Api, ApiError, ApiResult, text};
use crate::chat::intake::{Inlet, Reconnects};
use crate::chat::status::StatusChange;
use crate::policy::identify;
use crate::store::{ChatWrite, GatewaySession};
use crate::support::clock::{now, sleep_towards};
use crate::support::http::cause;

const INTENTS: Intents = Intents::GUILDS
    .union(Intents::GUILD_MESSAGES)
    .union(Intents::DIRECT_MESSAGES)
    .union(Intents::MESSAGE_CONTENT);

const HELLO: u8 = 10;

/// How long a socket may be silent before it is ready. After that, twilight watches its heartbeats.
const HANDSHAKE: Duration = Duration::from_secs(30);

/// How many of the day's identifies are left for other programs that use the token.
const SPARE_IDENTIFIES: u64 = 10;

struct Gateway {
    discord: Arc<Discord>,
    inlet: Inlet,
    /// The name under which the next two are stored, once they have been read.
    key: Option<String>,
    session: Option<GatewaySession>,
    identifies: Vec<Timestamp>,
    reconnects: Reconnects,
    /// Set once the first socket is ready.
    registration: Option<Task>,
}

/// Returns when Discord refuses the bot for good, with why.
pub(in crate::chat) async fn listen(discord: Arc<Discord>, inlet: Inlet) -> String {
    let reconnects = Reconnects::default();
    let mut gateway = Gateway {
        discord,
        inlet,
        key: None,
        session: None,
        identifies: Vec::new(),
        reconnects,
        registration: None,
    };
    loop {
        match gateway.connect().await {
            Ok(()) => {}
            Err(ApiError::Unauthorized(why)) => return why,
            Err(error) => gateway.inlet.link.report(StatusChange::Lost(error.to_string())),
        }
        sleep(gateway.reconnects.next_wait()).await;
    }
}

impl Gateway {
    /// Serves one socket. Returns `Ok` if Discord has asked for another.
    async fn connect(&mut self) -> ApiResult<()> {
        let bot = self.discord.identity().await?.name.clone();
        if self.key.is_none() {
            let key = self.key.insert(self.inlet.link.key().await?).clone();
            let stored = self.inlet.link.read(move |tables| tables.chat_connection(&key)).await;
            (self.session, self.identifies) = (stored.session, stored.identifies);
        }
        let mut shard = self.open().await?;
        loop {
            let limit = if shard.state() == ShardState::Active { Duration::MAX } else { HANDSHAKE };
            let frame = match timeout(limit, shard.next()).await {
                Ok(Some(Ok(Message::Text(frame)))) => frame.parse().unwrap_or_default(),
                Ok(Some(Ok(Message::Close(frame)))) => {
                    return Err(self.on_close(frame.map_or(1005, |frame| frame.code)));
                }
                Ok(Some(Err(error))) => return Err(unreachable(&cause(&error))),
                Ok(None) | Err(_) => return Err(unreachable("no answer")),
            };
            self.session = shard.session().zip(shard.resume_url()).map(|(session, url)| GatewaySession {
                id: session.id().into(),
                sequence: session.sequence(),
                url: url.into(),
            });
            self.on_frame(frame, &mut shard, &bot).await;
            match shard.state() {
                ShardState::Active => self.inlet.note_alive(self.session.as_ref()),
                // Left to itself, twilight would identify again at once, and as often as it is told to.
                ShardState::Disconnected { .. } => return Ok(()),
                _ => {}
            }
        }
    }

    async fn open(&mut self) -> ApiResult<Shard> {
        application::check_certificates()?;
        let config = ConfigBuilder::new(self.discord.token.value.clone(), INTENTS);
        let config = match self.session.clone() {
            Some(GatewaySession { id, sequence, mut url }) => {
                // A session's own address can go away, and the usual one may still know it.
                if !is_socket_address(&url) || self.reconnects.failures() % 4 == 3 {
                    url = self.address().await?.0;
                }
                config.session(Session::new(sequence, id)).resume_url(url)
            }
            None => config.proxy_url(self.wait_to_identify().await?),
        };
        Ok(Shard::with_config(ShardId::ONE, config.build()))
    }

    /// Waits until a new session may begin, and returns the gateway's address.
    async fn wait_to_identify(&mut self) -> ApiResult<String> {
        self.identifies = identify::recent(&self.identifies, now());
        let mut earliest = identify::next(&self.identifies);
        loop {
            if now() < earliest {
                let why = format!(
                    "too many new sessions make Discord reset a token; drover waits until {earliest:.0}"
                );
                self.inlet.link.report(StatusChange::Lost(why));
            }
            while now() < earliest {
                sleep(sleep_towards(earliest, now())).await;
            }
            let (url, limit) = self.address().await?;
            if limit["remaining"].as_u64().is_none_or(|left| left > SPARE_IDENTIFIES) {
                return Ok(url);
            }
            earliest = now()
                + Duration::from_millis(limit["reset_after"].as_u64().unwrap_or(0).clamp(1000, 86_400_000));
        }
    }

    /// The gateway's usual address, and the limit on new sessions.
    async fn address(&self) -> ApiResult<(String, Value)> {
        let gateway = self.discord.get("gateway/bot").await?;
        match text(&gateway["url"]).trim_end_matches('/') {
            url if is_socket_address(url) => Ok((url.into(), gateway["session_start_limit"].clone())),
            _ => Err(ApiError::Transient("Discord has named no gateway; check DROVER_DISCORD_API".into())),
        }
    }

    async fn on_frame(&mut self, mut frame: Value, shard: &mut Shard, bot: &str) {
        let data = frame.get_mut("d").map(Value::take).unwrap_or_default();
        // twilight answers it the next time that it is polled.
        if frame["op"] == HELLO && self.session.is_none() {
            self.identifies.push(now());
            let (bot, times) = (self.key.clone().unwrap_or_default(), self.identifies.clone());
            self.inlet.link.save(vec![ChatWrite::Identifies { bot, times }]).await;
        }
        // A resumed session replays what was missed, but not what an earlier process had still to fetch.
        if frame["op"] == HELLO && self.session.is_some() && self.registration.is_none() {
            self.inlet.catch_up().await;
        }
        match text(&frame["t"]) {
            event @ ("READY" | "RESUMED") => {
                self.reconnects.on_connected();
                self.inlet.link.report(StatusChange::Connected { bot: bot.into() });
                shard.send(self.presence().to_string());
                if event == "READY" {
                    self.inlet.catch_up().await;
                }
                if self.registration.is_none() {
                    self.registration = Some(Task::spawn(register(self.discord.clone(), self.inlet.clone())));
                }
            }
            // Discord takes no acknowledgement. A resume begins at the last checkpoint, which follows the store.
            "MESSAGE_CREATE" if !message::is_from_bot(&data) => {
                self.discord.note_channel_of(&data);
                drop(self.inlet.hear(data).await);
            }
            // One that is replayed has been answered, or its sender has been told that it failed.
            "INTERACTION_CREATE" if shard.state() != ShardState::Resuming => {
                self.discord.note_channel_of(&data);
                Task::spawn(interaction::answer(self.discord.clone(), self.inlet.clone(), data)).detach()
            }
            _ => {}
        }
    }

    fn on_close(&mut self, code: u16) -> ApiError {
        if matches!(code, 4007 | 4009) {
            self.session = None;
        }
        let lost = ApiError::Transient(format!("the socket was closed ({code}); drover opens another"));
        error::of_close(code, &self.discord.token.variable).unwrap_or(lost)
    }

    fn presence(&self) -> Value {
        let connection = self.inlet.link.connection();
        let presence = connection.bots().next().and_then(|(_, bot)| bot.presence.as_ref());
        let activity = presence.map(|shown| json!({"name": format!("{:.128}", shown.activity_message), "type": shown.activity_code()}));
        json!({"op": 3, "d": {"since": null, "afk": false, "status": "online", "activities": Vec::from_iter(activity)}})
    }
}

async fn register(discord: Arc<Discord>, Inlet { link, .. }: Inlet) {
    let connection = link.connection();
    let guild =
        connection.bots().next().and_then(|(_, bot)| bot.command_registration.as_ref()?.guild_id.as_deref());
    let registered = application::register_commands(&discord, guild).await;
    link.report_result("register the slash commands", &registered);
    link.report(StatusChange::Warning("interactions".into(), registered.ok().flatten()));
}

/// twilight panics at an address that it cannot parse.
fn is_socket_address(url: &str) -> bool {
    url.parse::<hyper::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("ws" | "wss")))
}

fn unreachable(cause: &str) -> ApiError {
    ApiError::Transient(format!(
        "the gateway cannot be reached ({cause}); it takes no proxy, so check the firewall"
    ))
}
