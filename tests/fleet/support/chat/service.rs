//! What differs between the services, and the server that runs either. All of a service's state is under one lock.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{FromRequest, FromRequestParts, Multipart, Request};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::ledger::{File, Ledger};
use super::sockets::Sockets;
use super::{Place, PostFault};

pub const CHANNELS: usize = 4;

pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The fields of a multipart body, by name.
    pub parts: Vec<(String, File)>,
}

/// Marks a response that is never sent.
#[derive(Clone)]
struct Withheld;

/// The methods with no comment are those of [`super::Chat`].
pub trait Service: Send + Sized + 'static {
    const BOT: &str;
    const OTHER_BOT: &str;
    const PINGS: bool;

    fn new(address: String) -> Self;
    fn ledger(&mut self) -> &mut Ledger;
    fn sockets(&mut self) -> &mut Sockets;

    fn variables(&self) -> Vec<(&'static str, String)>;
    fn channel(n: usize) -> String;
    fn user(n: usize) -> String;
    fn direct(&mut self, user: &str) -> String;
    fn say(&mut self, user: &str, place: &Place, text: &str, files: &[File]) -> String;
    fn open_thread(&mut self, place: &Place, message: &str);
    fn redeliver(&mut self, message: &str);
    fn click(&mut self, user: &str, message: &str, button: Value);
    fn refresh(&mut self);
    fn forget(&mut self);

    /// Answers any call but a socket's upgrade.
    fn answer(&mut self, call: &Call) -> Response;
    fn rate_limited(wait: Duration) -> Response;
    fn forbidden() -> Response;

    /// Whether this call may open a socket.
    fn admits(&mut self, call: &Call) -> bool;
    fn on_open(&mut self, socket: usize);
    fn on_frame(&mut self, socket: usize, frame: &[u8]);
    /// `code` is that of the client's close frame.
    fn on_close(&mut self, socket: usize, code: Option<u16>);

    /// Runs a call that posts a new message, as the next fault allows.
    fn with_fault(&mut self, channel: &str, post: impl FnOnce(&mut Self) -> Response) -> Response {
        match self.ledger().next_fault(channel) {
            None => post(self),
            Some(PostFault::RateLimited(wait)) => Self::rate_limited(wait),
            Some(PostFault::Forbidden) => Self::forbidden(),
            Some(PostFault::ServerError) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "Server Error").into_response()
            }
            Some(PostFault::AnswerLost) => {
                post(self);
                (StatusCode::BAD_GATEWAY, "Bad Gateway").into_response()
            }
            Some(PostFault::Hang) => (axum::Extension(Withheld), post(self)).into_response(),
        }
    }
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    async fn read(request: Request) -> Option<Self> {
        let query = request.uri().query().unwrap_or_default();
        let mut call = Self {
            method: request.method().clone(),
            path: request.uri().path().into(),
            query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            headers: request.headers().clone(),
            body: Bytes::new(),
            parts: Vec::new(),
        };
        if !call.header("content-type").starts_with("multipart/form-data") {
            call.body = Bytes::from_request(request, &()).await.ok()?;
            return Some(call);
        }
        let mut form = Multipart::from_request(request, &()).await.ok()?;
        while let Some(field) = form.next_field().await.ok()? {
            let [key, name, media_type] = [field.name(), field.file_name(), field.content_type()]
                .map(|text| text.unwrap_or("").to_owned());
            call.parts.push((key, File { name, media_type, content: field.bytes().await.ok()?.into() }));
        }
        Some(call)
    }
}

pub async fn handle<S: Service>(state: Arc<Mutex<S>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head, &()).await;
    let Some(call) = Call::read(Request::from_parts(head, body)).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    if let Ok(upgrade) = upgrade {
        let mut service = state.lock().unwrap();
        if service.sockets().refused {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        if !service.admits(&call) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let state = state.clone();
        return upgrade.on_upgrade(|socket| run_socket(state, socket));
    }
    let response = state.lock().unwrap().answer(&call);
    if response.extensions().get::<Withheld>().is_some() {
        std::future::pending::<()>().await;
    }
    response
}

async fn run_socket<S: Service>(state: Arc<Mutex<S>>, mut socket: WebSocket) {
    let (id, mut outgoing) = {
        let mut service = state.lock().unwrap();
        // An upgrade that was under way must not slip past a test that has just begun to refuse them.
        if service.sockets().refused {
            return;
        }
        let (id, outgoing) = service.sockets().add();
        service.on_open(id);
        (id, outgoing)
    };
    let mut pings = tokio::time::interval(Duration::from_secs(1));
    let code = loop {
        tokio::select! {
            biased;
            message = outgoing.recv() => {
                let Some(message) = message else { return };
                let closes = matches!(message, Message::Close(_));
                if socket.send(message).await.is_err() || closes {
                    break None;
                }
            }
            message = socket.recv() => match message {
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
                Some(Ok(Message::Close(frame))) => break frame.map(|frame| frame.code),
                Some(Ok(frame)) => {
                    let mut service = state.lock().unwrap();
                    if service.sockets().open.contains_key(&id) {
                        service.on_frame(id, &frame.into_data());
                    }
                }
                _ => break None,
            },
            _ = pings.tick(), if S::PINGS => drop(socket.send(Message::Ping("ping".into())).await),
        }
    };
    if end_socket(&mut *state.lock().unwrap(), id, code) {
        // A dead link does not answer a close frame either.
        outgoing.recv().await;
        return;
    }
    // To hang up with frames unread would reset the connection, and the client could miss the close code.
    let handshake = async { while let Some(Ok(_)) = socket.recv().await {} };
    let _ = tokio::time::timeout(Duration::from_secs(5), handshake).await;
}

/// Returns whether the socket is silent, and so stays until the test drops it.
fn end_socket(service: &mut impl Service, id: usize, code: Option<u16>) -> bool {
    let Some(socket) = service.sockets().open.get_mut(&id) else { return false };
    socket.ready = false;
    let silent = socket.silent;
    if !silent {
        service.sockets().open.remove(&id);
    }
    service.on_close(id, code);
    silent
}
