//! The listener for Slack: keeps a Socket Mode connection open, and acknowledges each event once it is stored.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use drover_config::ChatService;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, SinkExt, StreamExt};
use hyper::{StatusCode, Version};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_websockets::{ClientBuilder, Limits, Message, WebSocketStream};

use super::api::Slack;
use super::scopes;
use crate::actor::Task;
use crate::chat::api::{Api, ApiError, ApiResult, text};
use crate::chat::intake::{Click, Inlet, Reconnects};
use crate::chat::status::StatusChange;
use crate::job::ChatAddress;

/// Slack pings more often than this.
const SILENCE: Duration = Duration::from_secs(30);

/// How long a socket is still read once its successor is open.
const OVERLAP: Duration = Duration::from_secs(2);

const MAX_FRAME_BYTES: usize = 4 << 20;

struct Socket {
    stream: WebSocketStream<reqwest::Upgraded>,
    slack: Arc<Slack>,
    inlet: Inlet,
    /// Each gives the id of an envelope, once that may be acknowledged.
    stored: FuturesUnordered<BoxFuture<'static, Option<Value>>>,
}

/// Returns when Slack refuses the app for good, with why.
pub(in crate::chat) async fn listen(slack: Arc<Slack>, inlet: Inlet) -> String {
    let (mut reconnects, mut replaced, mut _old) = (Reconnects::default(), CancellationToken::new(), None);
    loop {
        let ended = async {
            let mut socket = Socket::open(&slack, &inlet).await?;
            // Also after a refresh, as the old socket may have fallen silent.
            inlet.catch_up().await;
            std::mem::take(&mut replaced).cancel();
            reconnects.on_connected();
            socket.serve().await.map(|()| socket)
        };
        match ended.await {
            Ok(socket) => _old = Some(Task::spawn(socket.linger(replaced.clone()))),
            Err(ApiError::Unauthorized(why)) => return why,
            Err(error) => inlet.link.report(StatusChange::Lost(error.to_string())),
        }
        sleep(reconnects.next_wait()).await;
    }
}

impl Socket {
    async fn open(slack: &Arc<Slack>, inlet: &Inlet) -> ApiResult<Self> {
        let bot = slack.identity().await?.name.clone();
        for (scope, warning) in scopes::missing(slack, &inlet.link.connection()).await? {
            inlet.link.report(StatusChange::Warning(scope.into(), Some(warning)));
        }
        let address = slack.socket_address().await?;
        let stream = timeout(SILENCE, upgrade(slack, &address)).await.map_err(|_| lost("did not open"))??;
        let mut socket =
            Self { stream, slack: slack.clone(), inlet: inlet.clone(), stored: FuturesUnordered::new() };
        while socket.next_frame().await?["type"] != "hello" {}
        inlet.link.report(StatusChange::Connected { bot });
        Ok(socket)
    }

    /// Returns `Ok` when Slack asks for a new socket.
    async fn serve(&mut self) -> ApiResult<()> {
        loop {
            self.inlet.note_alive(None);
            let frame = self.next_frame().await?;
            let (envelope, payload) = (frame["envelope_id"].clone(), &frame["payload"]);
            match (text(&frame["type"]), text(&payload["event"]["type"])) {
                ("disconnect", _) if frame["reason"] == "link_disabled" => {
                    let why =
                        "Socket Mode is off; switch it on in the app's settings, and run `drover reload`";
                    return Err(ApiError::Unauthorized(why.into()));
                }
                ("disconnect", _) => return Ok(()),
                ("events_api", "message" | "app_mention") => {
                    let stored = self.inlet.hear(payload["event"].clone()).await;
                    self.stored.push(stored.map(|stored| stored.ok().map(|()| envelope)).boxed());
                }
                _ if envelope.is_null() => {}
                _ => {
                    self.acknowledge(envelope).await?;
                    self.on_click(payload);
                }
            }
        }
    }

    /// Goes on serving until a little after its successor is open, so that no event falls between the two.
    async fn linger(mut self, replaced: CancellationToken) {
        let serve = async { while self.serve().await.is_ok() {} };
        tokio::select! {
            () = serve => {}
            () = replaced.cancelled().then(|()| sleep(OVERLAP)) => {}
        }

        let _ = timeout(OVERLAP, self.stream.close()).await;
    }

    /// The next frame as JSON, which is null for a ping. Meanwhile it acknowledges what is stored.
    async fn next_frame(&mut self) -> ApiResult<Value> {
        loop {
            tokio::select! {
                Some(Some(envelope)) = self.stored.next() => self.acknowledge(envelope).await?,
                frame = timeout(SILENCE, self.stream.next()) => {
                    let frame = frame.map_err(|_| lost("fell silent"))?.and_then(Result::ok);
                    let frame = frame.filter(|frame| !frame.is_close()).ok_or_else(|| lost("was closed"))?;
                    return Ok(frame.as_text().and_then(|text| text.parse().ok()).unwrap_or_default());
                }
            }
        }
    }

    async fn acknowledge(&mut self, envelope: Value) -> ApiResult<()> {
        let sent =
            timeout(SILENCE, self.stream.send(Message::text(json!({"envelope_id": envelope}).to_string())));
        sent.await.ok().and_then(Result::ok).ok_or_else(|| lost("was closed"))
    }

    fn on_click(&self, payload: &Value) {
        let (action, user) = (&payload["actions"][0], text(&payload["user"]["id"]).to_owned());
        let Some(click) = Click::new(text(&action["action_id"]), text(&action["value"]), &user) else {
            return;
        };
        let channel = text(&payload["channel"]["id"]).to_owned();
        let thread = payload["container"]["thread_ts"].as_str().or(payload["message"]["thread_ts"].as_str());
        let at = ChatAddress { service: ChatService::Slack, channel, thread: thread.map(Into::into) };
        let (slack, link) = (self.slack.clone(), self.inlet.link.clone());
        let answer = async move {
            if let Err(why) = click.decide(&link).await {
                let _ = slack.whisper(&at, &user, why).await;
            }
        };
        Task::spawn(answer).detach();
    }
}

/// Opens the socket through the HTTP client, which knows the host's proxy and certificates.
async fn upgrade(slack: &Slack, address: &str) -> ApiResult<WebSocketStream<reqwest::Upgraded>> {
    let key = base64::engine::general_purpose::STANDARD.encode(uuid::Uuid::new_v4());
    let request = (slack.rest.client().get(address.replacen("ws", "http", 1)))
        .version(Version::HTTP_11)
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", key);
    let response = request.send().await.map_err(|error| slack.rest.unreachable(&error))?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(lost(&format!("was refused with {}", response.status())));
    }
    let stream = response.upgrade().await.map_err(|error| slack.rest.unreachable(&error))?;
    Ok(ClientBuilder::new()
        .limits(Limits::default().max_payload_len(Some(MAX_FRAME_BYTES)))
        .take_over(stream))
}

fn lost(how: &str) -> ApiError {
    ApiError::Transient(format!("the socket {how}; drover opens another"))
}
