//! herdctl's tool for sending a file to the chat. drover is its MCP server, over the control protocol of `claude`.

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::files;
use crate::chat::{api_of, markup};
use crate::launcher::{LaunchContext, Launcher};

pub(in crate::runtime) const SERVER: &str = "herdctl-file-sender";
pub(in crate::runtime) const TOOL_RULE: &str = "mcp__herdctl-file-sender__herdctl_send_file";

/// Discord's limit for a bot.
const MAX_FILE_BYTES: u64 = 10 << 20;

/// The most calls in one run of `claude`.
const MAX_CALLS: usize = 20;

pub(in crate::runtime) struct FileSender<'a> {
    context: &'a LaunchContext,
    launcher: &'a dyn Launcher,
    calls: usize,
    /// Each gives the response to its request.
    sending: FuturesUnordered<BoxFuture<'a, Value>>,
}

impl<'a> FileSender<'a> {
    pub fn new(context: &'a LaunchContext, launcher: &'a dyn Launcher) -> Self {
        Self { context, launcher, calls: 0, sending: FuturesUnordered::new() }
    }

    /// Whether this control request is for it.
    pub fn serves(&self, request: &Value) -> bool {
        self.context.chat.is_some() && request["subtype"] == "mcp_message" && request["server_name"] == SERVER
    }

    /// Returns the response, unless that is to come from [`Self::next`].
    pub fn on_request(&mut self, request_id: String, request: &Value) -> Option<Value> {
        let (message, id) = (&request["message"], request["message"]["id"].as_u64().unwrap_or(0));
        let respond = move |result: Value| {
            let answer = json!({"jsonrpc": "2.0", "id": id, "result": result});
            json!({"subtype": "success", "request_id": request_id, "response": {"mcp_response": answer}})
        };
        let result = match message["method"].as_str() {
            Some("initialize") => json!({
                "protocolVersion": "2024-11-05",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": SERVER, "version": env!("CARGO_PKG_VERSION")},
            }),
            Some("tools/list") => json!({"tools": [description()]}),
            Some("tools/call") if self.calls >= MAX_CALLS => {
                tool_result(Err(format!("a job may send {MAX_CALLS} files")))
            }
            Some("tools/call") => {
                self.calls += 1;
                let sent = send(self.context, self.launcher, message["params"]["arguments"].clone());
                self.sending.push(sent.map(move |sent| respond(tool_result(sent))).boxed());
                return None;
            }
            _ => json!({}),
        };
        Some(respond(result))
    }

    /// The response to the next call that has ended. `None` at once if there is no call.
    pub async fn next(&mut self) -> Option<Value> {
        self.sending.next().await
    }
}

/// It is not tried again, so it is sent at most once. The model is told of a failure.
async fn send(context: &LaunchContext, launcher: &dyn Launcher, arguments: Value) -> Result<String, String> {
    let (origin, bot) = context.chat_bot().ok_or("the agent is no longer on this chat")?;
    let (path, secrets) = (arguments["file_path"].as_str().unwrap_or_default(), &context.job.log.secrets);
    let content = files::call(context, launcher, &["print", path], &[], MAX_FILE_BYTES).await?;
    if content.is_empty() {
        return Err("it is empty".into());
    }
    if !secrets.found_in(&String::from_utf8_lossy(&content)).is_empty() {
        return Err("it holds one of the fleet's secrets".into());
    }
    let name = files::safe_name(&secrets.redact(arguments["filename"].as_str().unwrap_or(path)));
    let comment = markup::markdown(bot.service, arguments["message"].as_str().unwrap_or_default(), secrets);
    let comment = markup::first_part(&comment, markup::limit(bot.service));
    let api = api_of(bot, &context.fleet.environment)?;
    api.upload(&origin.address, &name, content, &comment).await.map_err(|error| error.to_string())?;
    Ok(name)
}

fn tool_result(sent: Result<String, String>) -> Value {
    let text = sent
        .as_ref()
        .map_or_else(|why| format!("The file was not sent: {why}"), |name| format!("{name} was sent."));
    json!({"content": [{"type": "text", "text": text}], "isError": sent.is_err()})
}

fn description() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    json!({
        "name": "herdctl_send_file",
        "description": "Uploads a file of up to 10 MiB from the working directory into the chat that you are answering.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "file_path": text("The file's path, within the working directory"),
                "message": text("A comment that is posted with it"),
                "filename": text("The name to show, if not its own"),
            },
            "required": ["file_path"],
        },
    })
}
