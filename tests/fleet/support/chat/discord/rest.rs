//! The REST API's routes, its token and its errors.

use std::time::Instant;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::super::Place;
use super::super::ledger::{File, string};
use super::super::service::{Call, Service};
use super::{APP, GUILD, Guild, IDENTIFIES_A_DAY, TOKEN, objects};

/// An answer's body, of which null stands for 204, or an error.
pub type Outcome = Result<Value, Error>;

pub struct Error {
    status: u16,
    body: Value,
}

impl Error {
    pub fn new(status: u16, code: u32, message: &str) -> Self {
        Self { status, body: json!({"message": message, "code": code}) }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.status).unwrap(), Json(self.body)).into_response()
    }
}

pub fn rate_limit_headers(remaining: usize, reset_after: f64) -> [(&'static str, String); 5] {
    let reset = jiff::Timestamp::now().as_duration().as_secs_f64() + reset_after;
    [
        ("x-ratelimit-bucket", "bucket".into()),
        ("x-ratelimit-limit", "5".into()),
        ("x-ratelimit-remaining", remaining.to_string()),
        ("x-ratelimit-reset", format!("{reset:.3}")),
        ("x-ratelimit-reset-after", format!("{reset_after:.3}")),
    ]
}

fn respond(outcome: Outcome) -> Response {
    let response = match outcome {
        Ok(Value::Null) => StatusCode::NO_CONTENT.into_response(),
        outcome => outcome.map(Json).into_response(),
    };
    (rate_limit_headers(4, 1.0), response).into_response()
}

impl Guild {
    pub(super) fn answer_route(&mut self, call: &Call) -> Response {
        let path: Vec<_> = call.path.split('/').skip(1).collect();
        let path = match &path[..] {
            ["api", "v10", path @ ..] => path,
            ["attachments", id] => return self.download(id, call),
            _ => return self.unknown_route(call).into_response(),
        };
        // A callback has its token in its path, and works for discord.py without the proper User-Agent.
        let (is_callback, agent) = (path.first() == Some(&"interactions"), call.header("user-agent"));
        if !agent.starts_with("DiscordBot (") {
            self.ledger.violations.push(format!("the User-Agent {agent:?} on {}", call.path));
            if !is_callback {
                return Error::new(403, 40333, "internal network error").into_response();
            }
        }
        if !is_callback && call.header("authorization") != format!("Bot {TOKEN}") {
            return Error::new(401, 0, "401: Unauthorized").into_response();
        }
        let run = |guild: &mut Self| respond(guild.route(call, path));
        match (call.method.as_str(), path) {
            ("POST", ["channels", channel, "messages"]) => self.with_fault(channel, run),
            _ => run(self),
        }
    }

    fn route(&mut self, call: &Call, path: &[&str]) -> Outcome {
        let (body, files) = self.read_body(call)?;
        match (call.method.as_str(), path) {
            ("GET", ["gateway", "bot"]) => Ok(self.gateway()),
            ("GET", ["users", "@me"]) => Ok(objects::current_user()),
            ("GET", ["applications", "@me"] | ["oauth2", "applications", "@me"]) => Ok(self.application()),
            ("GET", ["guilds", GUILD, "members", user]) if user.parse::<u64>().is_ok() => {
                Ok(objects::member(user))
            }
            ("GET", ["guilds", guild, ..]) if *guild != GUILD => Err(Error::new(404, 10004, "Unknown Guild")),
            (
                "PUT",
                ["applications", APP, "commands"] | ["applications", APP, "guilds", GUILD, "commands"],
            ) => self.register_commands(&call.path, &body),
            ("PUT", ["applications", APP, "guilds", _, "commands"]) => {
                Err(Error::new(403, 50001, "Missing Access"))
            }
            ("POST", ["interactions", id, token, "callback"]) => {
                self.answer_interaction(id, token, &body, call)
            }
            (method, ["channels", channel, path @ ..]) => {
                let place = &self.place(channel)?;
                match (method, path) {
                    ("GET", []) => Ok(self.channel_object(channel)),
                    ("GET", ["messages"]) => self.history(place, &call.query),
                    ("POST", ["messages"]) => self.post(place, &body, &files),
                    ("GET", ["messages", id]) => self.fetch(place, id),
                    ("PATCH", ["messages", id]) => self.edit(place, id, &body),
                    ("DELETE", ["messages", id]) => self.delete(place, id),
                    ("PUT" | "DELETE", ["messages", id, "reactions", emoji, "@me"]) => {
                        self.react(place, id, emoji, method == "PUT")
                    }
                    ("POST", ["messages", id, "threads"]) => self.start_thread(place, id, &body),
                    ("POST", ["typing"]) => {
                        self.typing += 1;
                        Ok(Value::Null)
                    }
                    _ => Err(self.unknown_route(call)),
                }
            }
            _ => Err(self.unknown_route(call)),
        }
    }

    fn read_body(&mut self, call: &Call) -> Result<(Value, Vec<File>), Error> {
        let (mut json, mut files) = (&call.body[..], Vec::new());
        if !json.is_empty() && !call.header("content-type").starts_with("application/json") {
            return Err(self.invalid(format!("the Content-Type {:?}", call.header("content-type"))));
        }
        for (key, part) in &call.parts {
            match key.as_str() {
                "payload_json" => json = &part.content,
                _ if key.starts_with("files[") && !part.name.is_empty() => files.push(part.clone()),
                _ => return Err(self.invalid(format!("the form field {key}"))),
            }
        }
        if files.iter().any(|file| file.content.len() > 10 << 20) {
            return Err(self.refuse(Error::new(413, 40005, "Request entity too large"), "a file over 10 MiB"));
        }
        let body = if json.is_empty() { Ok(json!({})) } else { serde_json::from_slice(json) };
        let error = Error::new(400, 50109, "The request body contains invalid JSON.");
        Ok((body.map_err(|why| self.refuse(error, &why.to_string()))?, files))
    }

    /// An error that is the caller's own fault, and so a violation too.
    pub(super) fn refuse(&mut self, error: Error, why: &str) -> Error {
        self.ledger.violations.push(format!("{}: {why}", string(&error.body["message"])));
        error
    }

    pub(super) fn invalid(&mut self, why: String) -> Error {
        let mut error = Error::new(400, 50035, "Invalid Form Body");
        error.body["errors"] = json!({"_errors": [{"code": "BASE_TYPE_INVALID", "message": why}]});
        self.refuse(error, &why)
    }

    fn unknown_route(&mut self, call: &Call) -> Error {
        self.refuse(Error::new(404, 0, "404: Not Found"), &format!("{} {}", call.method, call.path))
    }

    fn place(&self, id: &str) -> Result<Place, Error> {
        let channel = self.channels.get(id).ok_or_else(|| Error::new(404, 10003, "Unknown Channel"))?;
        Ok(match channel["parent_id"].as_str() {
            Some(parent) => Place { channel: parent.into(), thread: Some(id.into()) },
            None => Place { channel: id.into(), thread: None },
        })
    }

    pub(super) fn channel_object(&self, id: &str) -> Value {
        let last = self.ledger.messages.iter().rfind(|message| message.object["channel_id"] == id);
        let mut channel = self.channels[id].clone();
        channel["last_message_id"] = json!(last.map(|message| &message.posted.id));
        channel
    }

    fn gateway(&mut self) -> Value {
        let (left, reset) = *self.identifies_left();
        let reset_after = reset.saturating_duration_since(Instant::now()).as_millis() + 1;
        json!({
            "url": self.sockets.url(&self.address), "shards": 1,
            "session_start_limit":
                {"total": IDENTIFIES_A_DAY, "remaining": left, "reset_after": reset_after, "max_concurrency": 1},
        })
    }

    /// The URL's signature admits the caller. The bot's token has no business on this host.
    fn download(&mut self, id: &str, call: &Call) -> Response {
        if !call.header("authorization").is_empty() {
            self.ledger.violations.push("a token sent to an attachment's URL".into());
        }
        match self.attachments.get(id).filter(|_| call.query.contains_key("hm")) {
            Some(file) => ([("content-type", file.media_type.clone())], file.content.clone()).into_response(),
            None => (StatusCode::NOT_FOUND, "This content is no longer available.").into_response(),
        }
    }
}
