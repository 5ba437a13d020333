//! The WebSockets that a stand-in holds.

use std::collections::BTreeMap;

use axum::extract::ws::{CloseFrame, Message};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Default)]
pub struct Sockets {
    /// To remove a socket ends its connection, once what was sent has been written.
    pub open: BTreeMap<usize, Socket>,
    pub ever_opened: usize,
    pub refused: bool,
    /// The address of a TLS server in front of them.
    pub tls: Option<String>,
}

pub struct Socket {
    sender: UnboundedSender<Message>,
    pub ready: bool,
    /// Whether all that is sent on it is lost.
    pub silent: bool,
}

impl Sockets {
    pub fn add(&mut self) -> (usize, UnboundedReceiver<Message>) {
        let (sender, receiver) = unbounded_channel();
        self.ever_opened += 1;
        self.open.insert(self.ever_opened, Socket { sender, ready: false, silent: false });
        (self.ever_opened, receiver)
    }

    /// What clients are told to connect to, for a stand-in at `address`.
    pub fn url(&self, address: &str) -> String {
        self.tls.as_ref().map_or_else(|| format!("ws://{address}"), |tls| format!("wss://{tls}"))
    }

    pub fn all(&self) -> Vec<usize> {
        self.open.keys().copied().collect()
    }

    pub fn set_ready(&mut self, id: usize, ready: bool) {
        self.open.entry(id).and_modify(|socket| socket.ready = ready);
    }

    pub fn send(&self, id: usize, frame: &Value) {
        self.write(id, Message::text(frame.to_string()));
    }

    pub fn close(&mut self, id: usize, code: u16) {
        self.write(id, Message::Close(Some(CloseFrame { code, reason: "".into() })));
        self.open.remove(&id);
    }

    fn write(&self, id: usize, message: Message) {
        if let Some(socket) = self.open.get(&id).filter(|socket| !socket.silent) {
            let _ = socket.sender.send(message);
        }
    }
}
