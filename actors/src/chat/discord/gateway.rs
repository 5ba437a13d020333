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

/// How long a socket may be silent before it is ready. After that, twilight watches its heartbeats.
const HANDSHAKE: Duration = Duration::from_secs(30);

/// How many of the day's identifies are left for other programs that use the token.
const SPARE_IDENTIFIES: u64 = 10;

struct Gateway {
    discord: Arc<Discord>,
    inlet: Inlet,
    session: Option<GatewaySession>,
    identifies: Vec<Timestamp>,
    reconnects: Reconnects,
    /// Set once the first socket is ready.
    registration: Option<Task>,
}

/// Returns when Discord refuses the bot for good, with why.
pub(in crate::chat) async fn listen(discord: Arc<Discord>, inlet: Inlet) -> String {
    let token = inlet.link.credentials.key();
    let stored = inlet.link.read(move |tables| tables.chat_connection(&token)).await;
    let (session, identifies) = (stored.session, stored.identifies);
    let mut gateway = Gateway {
        discord,
        inlet,
        session,
        identifies,
        reconnects: Reconnects::default(),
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
        let mut shard = self.open().await?;
        loop {
            let limit = if shard.state() == ShardState::Active { Duration::MAX } else { HANDSHAKE };
            let frame = match timeout(limit, shard.next()).await {
                Ok(Some(Ok(Message::Text(frame)))) => frame.parse().unwrap_or_default(),
                Ok(Some(Ok(Message::Close(frame)))) => {
                    return Err(self.on_close(frame.map_or(1005, |frame| frame.code)));
                }
                Ok(Some(Err(error))) => return Err(self.on_failure(&cause(&error))),
                Ok(None) | Err(_) => return Err(self.on_failure("no answer")),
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
        let mut config = ConfigBuilder::new(self.discord.token.value.clone(), INTENTS);
        match self.session.clone().filter(|session| is_socket_address(&session.url)) {
            Some(GatewaySession { id, sequence, url }) => {
                config = config.session(Session::new(sequence, id)).resume_url(url)
            }
            None => config = config.proxy_url(self.wait_to_identify().await?),
        }
        Ok(Shard::with_config(ShardId::ONE, config.build()))
    }

    /// Waits until a new session may begin, records that it does, and returns the gateway's address.
    async fn wait_to_identify(&mut self) -> ApiResult<String> {
        let link = &self.inlet.link;
        self.identifies = identify::recent(&self.identifies, now());
        let mut earliest = identify::next(&self.identifies);
        loop {
            if now() < earliest {
                let why = format!(
                    "the bot has begun too many sessions; drover waits until {earliest:.0}, so that Discord does not reset the token"
                );
                link.report(StatusChange::Lost(why));
            }
            while now() < earliest {
                sleep(sleep_towards(earliest, now())).await;
            }
            let gateway = self.discord.get("gateway/bot").await?;
            let (url, limit) = (text(&gateway["url"]).trim_end_matches('/'), &gateway["session_start_limit"]);
            if !is_socket_address(url) {
                return Err(ApiError::Transient(
                    "Discord has named no gateway; check DROVER_DISCORD_API".into(),
                ));
            }
            if limit["remaining"].as_u64().is_none_or(|left| left > SPARE_IDENTIFIES) {
                self.identifies.push(now());
                let write =
                    ChatWrite::Identifies { token: link.credentials.key(), times: self.identifies.clone() };
                link.save(vec![write]).await;
                return Ok(url.into());
            }
            earliest = now()
                + Duration::from_millis(limit["reset_after"].as_u64().unwrap_or(0).clamp(1000, 86_400_000));
        }
    }

    async fn on_frame(&mut self, mut frame: Value, shard: &mut Shard, bot: &str) {
        let data = frame.get_mut("d").map(Value::take).unwrap_or_default();
        match text(&frame["t"]) {
            event @ ("READY" | "RESUMED") => {
                self.reconnects.on_connected();
                self.inlet.link.report(StatusChange::Connected { bot: bot.into() });
                shard.send(self.presence().to_string());
                // A resumed session has replayed what was missed, unless an earlier process had missed it before.
                if event == "READY" || self.registration.is_none() {
                    self.inlet.catch_up().await;
                }
                if self.registration.is_none() {
                    self.registration = Some(Task::spawn(register(self.discord.clone(), self.inlet.clone())));
                }
            }
            // Discord takes no acknowledgement. A resume begins at the last checkpoint, which follows the store.
            "MESSAGE_CREATE" if !message::is_from_bot(&data) => drop(self.inlet.hear(data).await),
            "INTERACTION_CREATE" => {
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

    /// A session's own address can go away, so after some failures a new session is begun at the usual one.
    fn on_failure(&mut self, cause: &str) -> ApiError {
        self.session.take_if(|_| self.reconnects.failures() >= 5);
        ApiError::Transient(format!(
            "the gateway cannot be reached ({cause}); it takes no proxy, so check the firewall"
        ))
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
