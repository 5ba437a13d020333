//! The Web API's arguments, tokens and scopes.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::super::ledger::string;
use super::super::service::{CHANNELS, Call, Service};
use super::{APP, APP_TOKEN, BOT_ID, BOT_TOKEN, TEAM, Workspace};

/// The fields of an answer, or an error.
pub type Outcome = Result<Value, Value>;

type Method = fn(&mut Workspace, &Value) -> Outcome;

pub fn error(code: &str) -> Value {
    json!({"ok": false, "error": code})
}

/// The scope for reading a channel, and for its `message` events.
pub fn history_scope(channel: &str) -> &'static str {
    if channel.starts_with('D') { "im:history" } else { "channels:history" }
}

/// A method, its scope and its required arguments.
fn look_up(name: &str, channel: &str) -> Option<(Method, Option<&'static str>, &'static [&'static str])> {
    let history = Some(history_scope(channel));
    let [chat, reactions, files] = ["chat:write", "reactions:write", "files:write"].map(Some);
    Some(match name {
        "auth.test" => (Workspace::test_auth, None, &[]),
        "apps.connections.open" => (Workspace::open_connection, None, &[]),
        "chat.postMessage" => (Workspace::post, chat, &["channel"]),
        "chat.postEphemeral" => (Workspace::post_ephemeral, chat, &["channel", "user"]),
        "chat.update" => (Workspace::update, chat, &["channel", "ts"]),
        "chat.delete" => (Workspace::delete, chat, &["channel", "ts"]),
        "reactions.add" => (Workspace::add_reaction, reactions, &["channel", "timestamp", "name"]),
        "reactions.remove" => (Workspace::remove_reaction, reactions, &["channel", "timestamp", "name"]),
        "conversations.history" => (Workspace::history, history, &["channel"]),
        "conversations.replies" => (Workspace::replies, history, &["channel", "ts"]),
        "files.getUploadURLExternal" => (Workspace::begin_upload, files, &["filename", "length"]),
        "files.completeUploadExternal" => (Workspace::complete_upload, files, &["files"]),
        _ => return None,
    })
}

fn respond(outcome: Outcome) -> Response {
    let mut answer = outcome.unwrap_or_else(|error| error);
    answer["ok"] = answer.get("error").is_none().into();
    Json(answer).into_response()
}

impl Workspace {
    pub(super) fn answer_method(&mut self, name: &str, call: &Call) -> Response {
        let (method, arguments) = match self.check_call(name, call) {
            Ok(checked) => checked,
            Err(error) => return respond(Err(error)),
        };
        let posts_in = match name {
            "chat.postMessage" => arguments["channel"].as_str(),
            "files.completeUploadExternal" => arguments["channel_id"].as_str(),
            _ => None,
        };
        let run = |workspace: &mut Self| respond(method(workspace, &arguments));
        let response = match posts_in {
            Some(channel) => self.with_fault(channel, run),
            None => run(self),
        };
        ([("x-oauth-scopes", self.scopes.join(","))], response).into_response()
    }

    fn check_call(&mut self, name: &str, call: &Call) -> Result<(Method, Value), Value> {
        let arguments = self.read_arguments(name, call)?;
        let (method, scope, required) = look_up(name, string(&arguments["channel"]))
            .ok_or_else(|| self.refuse("unknown_method", name))?;
        let expected = if name == "apps.connections.open" { APP_TOKEN } else { BOT_TOKEN };
        match call.header("authorization").strip_prefix("Bearer ") {
            None => return Err(error("not_authed")),
            Some(token) if token == expected => {}
            Some(APP_TOKEN | BOT_TOKEN) => return Err(error("not_allowed_token_type")),
            Some(_) => return Err(error("invalid_auth")),
        }
        if let Some(needed) = scope.filter(|scope| !self.scopes.contains(scope)) {
            return Err(
                json!({"error": "missing_scope", "needed": needed, "provided": self.scopes.join(",")}),
            );
        }
        match required.iter().find(|field| arguments[field].is_null()) {
            Some(field) => Err(self.refuse("invalid_arguments", &format!("missing required field: {field}"))),
            None => Ok((method, arguments)),
        }
    }

    fn read_arguments(&mut self, name: &str, call: &Call) -> Outcome {
        let mut arguments = json!(call.query);
        let takes_json = !name.starts_with("conversations.") && name != "files.getUploadURLExternal";
        match call.header("content-type").split(';').next().unwrap_or_default() {
            _ if call.body.is_empty() => {}
            "application/x-www-form-urlencoded" => {
                for (key, value) in form_urlencoded::parse(&call.body) {
                    arguments[&*key] = value.into();
                }
            }
            "application/json" if takes_json => match serde_json::from_slice(&call.body) {
                Ok(Value::Object(fields)) => {
                    for (key, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
                        arguments[key] = value;
                    }
                }
                _ => return Err(self.refuse("invalid_json", name)),
            },
            "application/json" => self.ledger.violations.push(format!("{name} ignores a JSON body")),
            "" => return Err(self.refuse("missing_post_type", name)),
            other => return Err(self.refuse("invalid_post_type", other)),
        }
        // In a form, these are JSON within a string.
        for key in ["blocks", "files"] {
            if let Some(parsed) = arguments[key].as_str().and_then(|text| text.parse().ok()) {
                arguments[key] = parsed;
            }
        }
        Ok(arguments)
    }

    /// An error that is the caller's own fault, and so a violation too.
    pub(super) fn refuse(&mut self, code: &str, why: &str) -> Value {
        self.ledger.violations.push(format!("{code}: {why}"));
        json!({"error": code, "response_metadata": {"messages": [format!("[ERROR] {why}")]}})
    }

    pub(super) fn known_channel(&self, channel: &Value) -> Result<String, Value> {
        let channel = string(channel);
        let known = self.directs.contains(channel) || (0..CHANNELS).any(|n| Self::channel(n) == channel);
        known.then(|| channel.into()).ok_or_else(|| error("channel_not_found"))
    }

    fn test_auth(&mut self, _: &Value) -> Outcome {
        Ok(json!({
            "url": format!("http://{}/", self.address), "team": "team", "user": "drover", "team_id": TEAM,
            "user_id": Self::BOT, "bot_id": BOT_ID, "is_enterprise_install": false,
        }))
    }

    fn open_connection(&mut self, _: &Value) -> Outcome {
        let ticket = self.next_id("ticket-");
        self.tickets.insert(ticket.clone());
        Ok(json!({"url": format!("{}/link/?ticket={ticket}&app_id={APP}", self.sockets.url(&self.address))}))
    }
}
