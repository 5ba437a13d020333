//! The lines that `claude` writes, on stdout and in session files. Unknown kinds and fields are
//! passed over, since every release adds some.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::job::{Denial, Entry, Event};
use crate::support::json;
use crate::usage::{ApiEvent, Spending};

const MAX_PARENT_BYTES: usize = 200;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Message {
    System(System),
    Assistant(Turn),
    User(Turn),
    Result(Box<ResultMessage>),
    StreamEvent {
        event: Box<ApiEvent>,
    },
    RateLimitEvent {
        rate_limit_info: RateLimit,
    },
    ControlRequest {
        request_id: String,
        #[serde(default)]
        request: Value,
    },
    ControlResponse {
        #[serde(default)]
        response: Value,
    },
    ControlCancelRequest {
        request_id: String,
    },
    /// What has become of a user's message that has a `uuid`.
    CommandLifecycle {
        #[serde(default)]
        command_uuid: String,
        #[serde(default)]
        state: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub(crate) enum System {
    Init(Init),
    ApiRetry(ApiRetry),
    Informational {
        /// Set if a hook has stopped the turn.
        #[serde(default)]
        prevent_continuation: bool,
    },
    BackgroundTasksChanged {
        tasks: Vec<Value>,
    },
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Init {
    pub session_id: Option<uuid::Uuid>,
    pub model: String,
    pub claude_code_version: String,
    pub tools: Option<Vec<String>>,
    pub mcp_servers: Option<Vec<Server>>,
    pub slash_commands: Option<Vec<String>>,
    pub plugin_errors: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Server {
    pub name: String,
    pub status: String,
}

/// What can be told of a line that is too large or too odd to be read whole.
#[derive(Deserialize)]
pub(crate) struct Envelope {
    #[serde(rename = "type")]
    pub kind: String,
    pub request_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ApiRetry {
    pub attempt: u32,
    pub max_retries: u32,
    pub error_status: Option<u16>,
    pub error: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RateLimit {
    pub status: String,
    pub resets_at: Option<i64>,
    pub rate_limit_type: Option<String>,
    /// Calls go on, and are paid for as extra usage.
    pub is_using_overage: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Turn {
    pub uuid: Option<String>,
    /// The tool call that started the subagent whose turn this is.
    pub parent_tool_use_id: Option<String>,
    /// Set where `claude` itself reports an API error in the model's place.
    pub error: Option<Value>,
    local_command_outcome: Value,
    local_command_source: Value,
    /// Set on a user's turn that `claude` has made itself.
    #[serde(rename = "isReplay")]
    is_replay: Value,
    pub message: Value,
}

/// A turn without the details that `claude` adds to a tool's result, such as the whole diff of a file.
#[derive(Deserialize, Serialize)]
struct BareTurn<'a> {
    #[serde(rename = "type")]
    kind: String,
    uuid: Option<String>,
    parent_tool_use_id: Option<String>,
    #[serde(borrow)]
    message: &'a RawValue,
}

/// The `result` line.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ResultMessage {
    pub subtype: String,
    pub is_error: bool,
    pub terminal_reason: Option<String>,
    pub api_error_status: Option<u16>,
    /// Why the model's last reply ended. An older `claude` leaves it out.
    #[serde(default = "end_turn")]
    pub stop_reason: Option<String>,
    /// Says so if a hook kept the prompt from the model, which the rest of the line calls a success.
    pub prompt_ending: Value,
    /// Set if `claude` itself ran the prompt's slash command.
    pub local_command: Value,
    pub result: Option<String>,
    pub structured_output: Option<Value>,
    pub errors: Vec<String>,
    pub num_turns: u64,
    pub permission_denials: Vec<Denial>,
    /// This and `model_usage` count the whole session, over all its resumes and forks.
    pub total_cost_usd: Option<f64>,
    #[serde(rename = "modelUsage")]
    pub model_usage: BTreeMap<String, Spending>,
    pub model_usage_since_last_result: Option<BTreeMap<String, Spending>>,
}

fn end_turn() -> Option<String> {
    Some("end_turn".into())
}

impl Turn {
    /// What a slash command has said, if this turn is its output and it has failed. An older `claude` states no
    /// outcome, and only marks that output as an error's.
    pub fn command_failure(&self) -> Option<String> {
        let marked =
            if self.is_replay == true { &self.message["content"] } else { &self.local_command_source };
        let complaint = marked.as_str().and_then(|text| text.strip_prefix("<local-command-stderr>"));
        let complaint =
            complaint.map(|text| text.trim_end_matches("</local-command-stderr>").trim().to_owned());
        match self.local_command_outcome["kind"].as_str() {
            Some("failed") => Some(complaint.unwrap_or_default()),
            Some(_) => None,
            None => complaint,
        }
    }
}

impl Message {
    /// Parses a line. An error completes the words "a line that".
    pub fn parse(line: &[u8]) -> Result<Self, String> {
        if let Err(excess) = json::check(line) {
            let bare = serde_json::from_slice::<BareTurn>(line).and_then(|turn| serde_json::to_vec(&turn));
            return bare
                .ok()
                .filter(|bare| json::check(bare).is_ok())
                .map_or(Err(excess.to_string()), |bare| Self::parse(&bare));
        }
        serde_json::from_slice(line)
            .or_else(|_| serde_json::from_str(&replace_invalid_unicode(line)))
            .or(Err("could not be read".into()))
    }

    /// The log's entries for a turn of the conversation. A prompt has none.
    pub fn into_entries(self) -> Vec<Entry> {
        let parent = match &self {
            // It is copied into each entry, so its length must be bounded.
            Self::Assistant(turn) | Self::User(turn) => {
                turn.parent_tool_use_id.clone().filter(|id| id.len() <= MAX_PARENT_BYTES)
            }
            _ => None,
        };
        self.into_events()
            .into_iter()
            .map(|event| Entry { event, parent_tool_use_id: parent.clone() })
            .collect()
    }

    fn into_events(self) -> Vec<Event> {
        let (turn, by_model) = match self {
            Self::Assistant(turn) if turn.error.is_none() => (turn, true),
            Self::User(turn) => (turn, false),
            _ => return Vec::new(),
        };
        let blocks = match field(turn.message, "content") {
            Value::Array(blocks) => blocks,
            Value::String(content) if by_model => return vec![Event::Assistant { content }],
            _ => return Vec::new(),
        };
        let event = |mut block: Value| {
            let mut take = |key: &str| block.get_mut(key).map(Value::take).unwrap_or_default();
            Some(match take("type").as_str()? {
                "text" if by_model => Event::Assistant { content: text(take("text")) },
                "tool_use" => Event::ToolUse {
                    tool_name: text(take("name")),
                    tool_use_id: text(take("id")),
                    input: take("input"),
                },
                "tool_result" => Event::ToolResult {
                    tool_use_id: text(take("tool_use_id")),
                    result: text(take("content")),
                    success: take("is_error") != true,
                },
                _ => return None,
            })
        };
        blocks.into_iter().filter_map(event).collect()
    }
}

fn field(mut object: Value, key: &str) -> Value {
    object.get_mut(key).map(Value::take).unwrap_or_default()
}

/// Content as text. A block that is not text, such as an image, is shown by its type.
fn text(content: Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(blocks) => blocks.into_iter().map(text).collect::<Vec<_>>().join("\n"),
        block if block["type"] == "text" => text(field(block, "text")),
        block => format!("[{}]", block["type"].as_str().unwrap_or("data")),
    }
}

/// Replaces escaped surrogates and bad UTF-8 with U+FFFD. JavaScript can write half a surrogate pair, as when it
/// shortens text in mid-emoji. serde refuses that, and the line may be the result.
fn replace_invalid_unicode(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    let (mut valid, mut rest) = (String::new(), &*line);
    while let Some((before, after)) = rest.split_once('\\') {
        valid.push_str(before);
        let unit = after.strip_prefix('u').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
        let length = if unit.is_some_and(|unit| (0xd800..0xe000).contains(&unit)) {
            valid.push(char::REPLACEMENT_CHARACTER);
            5
        } else {
            let length = usize::from(after.starts_with('\\'));
            valid.push_str(&r"\\"[..=length]);
            length
        };
        rest = &after[length..];
    }
    valid + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn events(line: Value) -> Vec<Event> {
        Message::parse(line.to_string().as_bytes()).unwrap().into_events()
    }

    fn tool_result(result: &str, success: bool) -> Event {
        Event::ToolResult { tool_use_id: "1".into(), result: result.into(), success }
    }

    #[test]
    fn half_a_surrogate_pair_does_not_lose_the_line() {
        let line =
            br#"{"type":"assistant","message":{"content":[{"type":"text","text":"a\ud83d \\ud83d\n"}]}}"#;
        let events = Message::parse(line).unwrap().into_events();
        assert_eq!(events, [Event::Assistant { content: "a\u{fffd} \\ud83d\n".into() }]);
    }

    #[test]
    fn unknown_types_and_subtypes_are_not_errors() {
        assert!(matches!(Message::parse(br#"{"type":"novel","x":1}"#), Ok(Message::Other)));
        let system = Message::parse(br#"{"type":"system","subtype":"novel"}"#);
        assert!(matches!(system, Ok(Message::System(System::Other))));
    }

    #[test]
    fn a_malformed_line_is_an_error() {
        for line in
            ["text", "{}", "42", r#"{"type":"assistant""#, r#"{"type":"result","is_error":"no"}"#, "\\"]
        {
            assert_eq!(Message::parse(line.as_bytes()).err().as_deref(), Some("could not be read"), "{line}");
        }
    }

    #[test]
    fn a_reply_gives_its_text_and_its_calls_but_not_its_thinking() {
        let content = json!([
            {"type": "thinking", "thinking": "hm"},
            {"type": "text", "text": "looking"},
            {"type": "tool_use", "id": "1", "name": "Read", "input": {"path": "a"}},
        ]);
        let call =
            Event::ToolUse { tool_name: "Read".into(), tool_use_id: "1".into(), input: json!({"path": "a"}) };
        let expected = [Event::Assistant { content: "looking".into() }, call];
        assert_eq!(events(json!({"type": "assistant", "message": {"content": content}})), expected);
    }

    #[test]
    fn a_tool_result_becomes_text_with_an_image_shown_by_its_type() {
        let content = json!([{"type": "text", "text": "no"}, {"type": "image", "source": {}}]);
        let block = json!({"type": "tool_result", "tool_use_id": "1", "content": content, "is_error": true});
        let line = json!({"type": "user", "message": {"content": [block]}});
        assert_eq!(events(line), [tool_result("no\n[image]", false)]);
    }

    #[test]
    fn prompts_and_api_errors_are_not_events() {
        let text = json!([{"type": "text", "text": "x"}]);
        assert_eq!(events(json!({"type": "user", "message": {"content": "x"}})), []);
        assert_eq!(events(json!({"type": "user", "message": {"content": text}})), []);
        assert_eq!(
            events(json!({"type": "assistant", "error": "rate_limit", "message": {"content": text}})),
            []
        );
    }

    #[test]
    fn a_turn_survives_details_that_are_too_large_to_parse() {
        let block = json!({"type": "tool_result", "tool_use_id": "1", "content": "edited"});
        let details = vec![0; 100_001];
        let line = json!({"type": "user", "message": {"content": [block]}, "tool_use_result": details});
        assert_eq!(events(line), [tool_result("edited", true)]);

        let line = json!({"type": "user", "message": details}).to_string();
        assert_eq!(Message::parse(line.as_bytes()).err().as_deref(), Some("holds over 100,000 values"));
    }
}
