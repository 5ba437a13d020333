//! A scripted stand-in for the Messages API, so that the real `claude` runs with no account.
//!
//! The latest prompt that holds directives is the script, one directive to a line, quoted with `> ` or not:
//!
//! | Directive | The model |
//! |---|---|
//! | `RUN: <command>` | calls Bash |
//! | `TOOL: <name> <json>` | calls any tool |
//! | `WAIT: <seconds>` | is silent for that long |
//! | `STATUS: <code> [<unix time>]` | answers with that HTTP error, for ever or until then |
//! | `LIMIT: <unix time> [<kind>]` | until then, answers as a subscription that is used up |
//! | `OVERAGE: <unix time>` | answers as a subscription that is used up, and is billed for extra usage |
//! | `REJECT: <code>` | answers with that HTTP error, also to later prompts that have this one in their history |
//! | `CUT: <count>` | ends each stream with an error event, after that many events; a reply that is not streamed fails |
//! | `USAGE: <json>` | states this usage in each reply |
//! | `STOP: <json>` | gives this stop reason for its last reply |
//! | `THINK: <text>` | ends with this thought, and no answer |
//! | `SAY: <text>` | ends with this; `{output}` is the last tool result, `{turns}` the number of scripts |

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use uuid::Uuid;

const VERBS: [&str; 12] =
    ["RUN", "TOOL", "WAIT", "STATUS", "LIMIT", "OVERAGE", "REJECT", "CUT", "USAGE", "STOP", "THINK", "SAY"];

/// Sees the headers and body of each request, and says what time it is.
type Observer = Arc<dyn Fn(&HeaderMap, &Value) -> Timestamp + Send + Sync>;

/// Serves on loopback for as long as the runtime lives, and returns the base URL.
pub async fn serve(
    observer: impl Fn(&HeaderMap, &Value) -> Timestamp + Send + Sync + 'static,
) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let routes = Router::new()
        .route("/v1/messages", post(answer))
        .route("/v1/messages/count_tokens", post(async || Json(json!({"input_tokens": 1000}))))
        .layer(DefaultBodyLimit::disable())
        .with_state(Arc::new(observer) as Observer);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

/// How far a conversation has got.
#[derive(Default)]
struct Progress<'a> {
    script: Vec<(&'a str, &'a str)>,
    scripts_seen: usize,
    /// The status that an earlier script has every later request refused with.
    rejection: Option<&'a str>,
    /// The results of the current script's tool calls.
    results: Vec<String>,
}

impl<'a> Progress<'a> {
    fn of(request: &'a Value) -> Self {
        let mut progress = Self::default();
        let from_user =
            request["messages"].as_array().into_iter().flatten().filter(|message| message["role"] == "user");
        for block in from_user.flat_map(|message| blocks(&message["content"])) {
            if block["type"] == "tool_result" {
                progress.results.push(blocks(&block["content"]).iter().map(text).collect());
            }
            let directives =
                text(block).lines().filter_map(|line| line.trim_start_matches("> ").split_once(": "));
            let script: Vec<_> = directives.filter(|(verb, _)| VERBS.contains(verb)).collect();
            if !script.is_empty() {
                let scripts_seen = progress.scripts_seen + 1;
                let rejection = progress.rejection();
                progress = Self { script, scripts_seen, rejection, results: Vec::new() };
            }
        }
        progress
    }

    /// The argument of a directive that holds for the whole script.
    fn setting(&self, wanted: &str) -> Option<&'a str> {
        self.script.iter().rfind(|(verb, _)| *verb == wanted).map(|(_, argument)| *argument)
    }

    fn json_setting(&self, wanted: &str) -> Option<Value> {
        self.setting(wanted)?.parse().ok()
    }

    fn rejection(&self) -> Option<&'a str> {
        self.rejection.or(self.setting("REJECT"))
    }

    /// The next content block, or the HTTP error that the script asks for.
    async fn next(&self, now: Timestamp) -> Result<Value, Response> {
        if let Some(status) = self.rejection() {
            return Err(refusal(status.parse().unwrap_or_default(), "the history is not valid"));
        }
        let is_ahead = |time: &str| time.parse().is_ok_and(|time: i64| now.as_second() < time);
        let mut steps = self.script.iter();
        let _answered = steps
            .by_ref()
            .filter(|(verb, _)| matches!(*verb, "RUN" | "TOOL"))
            .take(self.results.len())
            .count();
        for &(verb, argument) in steps {
            let bad = || refusal(400, &format!("bad directive {verb}: {argument}"));
            let (first, second) = argument.split_once(' ').unwrap_or((argument, ""));
            match verb {
                "RUN" => return Ok(tool_use("Bash", json!({"command": argument}))),
                "TOOL" => return Ok(tool_use(first, second.parse().map_err(|_| bad())?)),
                "WAIT" => {
                    let pause =
                        argument.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                    tokio::time::sleep(pause.ok_or_else(bad)?).await;
                }
                "STATUS" if second.is_empty() || is_ahead(second) => {
                    return Err(refusal(first.parse().map_err(|_| bad())?, "as the script asks"));
                }
                "LIMIT" if is_ahead(first) => {
                    let headers = used_up(first, if second.is_empty() { "five_hour" } else { second });
                    return Err(
                        (AppendHeaders(headers), refusal(429, "the usage limit is reached")).into_response()
                    );
                }
                "THINK" => return Ok(json!({"type": "thinking", "thinking": argument, "signature": "none"})),
                _ => {}
            }
        }
        let said = self.setting("SAY").unwrap_or("ok");
        let output = self.results.last().map_or("", |result| result.trim());
        let text = said.replace("{turns}", &self.scripts_seen.to_string()).replace("{output}", output);
        Ok(json!({"type": "text", "text": text}))
    }
}

async fn answer(
    State(observer): State<Observer>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Result<Response, Response> {
    let now = observer(&headers, &request);
    // `claude` also asks for things like a title, in requests that only quote the prompt.
    let is_aside =
        request["tools"].as_array().is_none_or(Vec::is_empty) && request.get("context_management").is_none();
    let progress = if is_aside { Progress::default() } else { Progress::of(&request) };
    let block = progress.next(now).await?;

    let stop_reason = match block["type"] == "tool_use" {
        true => json!("tool_use"),
        false => progress.json_setting("STOP").unwrap_or(json!("end_turn")),
    };
    let usage = progress.json_setting("USAGE").unwrap_or(json!({"input_tokens": 1000, "output_tokens": 100}));
    let overage = progress.setting("OVERAGE").into_iter().flat_map(|reset| {
        used_up(reset, "five_hour")
            .into_iter()
            .chain([("anthropic-ratelimit-unified-overage-status", "allowed")])
    });
    let headers = AppendHeaders(overage);
    let id = format!("msg_{}", Uuid::new_v4().simple());
    let mut message = json!({
        "id": id, "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage,
    });
    if request["stream"] != true {
        if progress.setting("CUT").is_some() {
            return Err(refusal(500, "as the script asks"));
        }
        message["content"] = json!([block]);
        message["stop_reason"] = stop_reason;
        return Ok((headers, Json(message)).into_response());
    }
    let mut events = stream(message, block, stop_reason);
    if let Some(count) = progress.setting("CUT").and_then(|count| count.parse().ok()) {
        events.truncate(count);
        events
            .push(json!({"type": "error", "error": {"type": "api_error", "message": "as the script asks"}}));
    }
    let lines = events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"])));
    Ok((headers, [("content-type", "text/event-stream")], lines.collect::<String>()).into_response())
}

/// The events of a streamed `message` that holds one `block`.
fn stream(message: Value, mut block: Value, stop_reason: Value) -> Vec<Value> {
    let kind = text(&block["type"]).to_owned();
    let delta = if kind == "tool_use" {
        let input = std::mem::replace(&mut block["input"], json!({}));
        json!({"type": "input_json_delta", "partial_json": input.to_string()})
    } else {
        json!({"type": format!("{kind}_delta"), &kind: std::mem::replace(&mut block[&kind], json!(""))})
    };
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": message["usage"]}),
        json!({"type": "message_stop"}),
    ]
}

/// The headers of a subscription that has reached its limit of this `kind`.
fn used_up<'a>(reset: &'a str, kind: &'a str) -> [(&'static str, &'a str); 3] {
    [
        ("anthropic-ratelimit-unified-status", "rejected"),
        ("anthropic-ratelimit-unified-reset", reset),
        ("anthropic-ratelimit-unified-representative-claim", kind),
    ]
}

/// The blocks of some content, which is either a list of them or a string that stands for one.
fn blocks(content: &Value) -> &[Value] {
    content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice)
}

fn text(block: &Value) -> &str {
    block.as_str().or(block["text"].as_str()).unwrap_or_default()
}

fn tool_use(name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": format!("toolu_{}", Uuid::new_v4().simple()), "name": name, "input": input})
}

fn refusal(status: u16, message: &str) -> Response {
    let kind = match status {
        400 => "invalid_request_error",
        401 => "authentication_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    (status, Json(json!({"type": "error", "error": {"type": kind, "message": message}}))).into_response()
}
