//! Writes prompts and control messages to `claude`.

use std::pin::Pin;

use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::actor::Task;
use crate::runtime::chat::FileSender;

/// The most lines that wait to be read. A `claude` that leaves more has stopped listening, and further ones are
/// dropped.
const MAX_UNREAD_LINES: usize = 128;

/// The stdin of `claude`. A task writes to it, so that a long prompt and a full stdout cannot block each other.
pub(super) struct Input {
    sender: Option<mpsc::Sender<String>>,
    _writer: Task,
}

impl Input {
    pub fn new(mut stdin: Pin<Box<dyn AsyncWrite + Send>>) -> Self {
        let (sender, mut lines) = mpsc::channel::<String>(MAX_UNREAD_LINES);
        let _writer = Task::spawn(async move {
            while let Some(line) = lines.recv().await {
                if stdin.write_all(line.as_bytes()).await.and(stdin.flush().await).is_err() {
                    return;
                }
            }
            let _ = stdin.shutdown().await;
        });
        Self { sender: Some(sender), _writer }
    }

    /// False if the line is dropped.
    pub fn send(&self, line: String) -> bool {
        self.sender.as_ref().is_some_and(|sender| sender.try_send(line).is_ok())
    }

    pub fn request(&self, subtype: &str) {
        self.send_request(json!({"subtype": subtype}));
    }

    /// Ends the turn, and keeps unread messages from starting another.
    pub fn interrupt(&self) {
        self.send_request(json!({"subtype": "interrupt", "cancel_queued": true}));
    }

    fn send_request(&self, request: Value) {
        let line = json!({"type": "control_request", "request_id": request["subtype"], "request": request});
        self.send(format!("{line}\n"));
    }

    pub fn respond(&self, response: Value) {
        self.send(format!("{}\n", json!({"type": "control_response", "response": response})));
    }

    /// Passes a request to `files`, or refuses it: one that went unanswered would hang the job.
    pub fn answer(&self, files: &mut FileSender, request_id: String, request: &Value) {
        if !files.serves(request) {
            self.respond(json!({"subtype": "error", "request_id": request_id, "error": "nobody is here"}));
        } else if let Some(response) = files.on_request(request_id, request) {
            self.respond(response);
        }
    }

    /// Tells `claude` that no further prompt is coming, once it has read the rest.
    pub fn close(&mut self) {
        self.sender = None;
    }
}
