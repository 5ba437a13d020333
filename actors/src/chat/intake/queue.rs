//! The intake's task. It deals with one message at a time, and with each conversation's in order.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::inlet::{Heard, Inlet};
use super::{history, message};
use crate::chat::api::{ApiError, ApiResult, Incoming, text};
use crate::chat::link::Link;
use crate::job::ChatAddress;
use crate::store::{ChatWrite, GatewaySession};

/// A message, with who is to be told once it is stored.
type Live = (Incoming, oneshot::Sender<()>);

struct Intake {
    link: Link,
    /// The name under which the connection is stored.
    key: String,
    heard_until: Timestamp,
    fetches: JoinSet<(ChatAddress, ApiResult<Vec<Incoming>>)>,
    /// The addresses whose history is being fetched, each with the newer messages that wait for it.
    held: HashMap<ChatAddress, Vec<Live>>,
    /// Those whose history could not be had. The next checkpoint tries again.
    unread: Vec<ChatAddress>,
}

/// The intake's task, and the way into its queue.
pub(in crate::chat) fn start(link: Link) -> (Inlet, impl Future<Output = ()>) {
    let ((inlet, mut heard), started) = (Inlet::new(link.clone()), Timestamp::now());
    let task = async move {
        // By then the listener has found out who the bot is.
        let Some(first) = heard.recv().await else { return };
        let Ok(key) = link.key().await else { return };
        let known = key.clone();
        let stored = link.read(move |tables| tables.chat_connection(&known)).await.heard_until;
        let heard_until = stored.map_or(started, |stored| stored.min(started));
        let mut intake = Intake {
            link,
            key,
            heard_until,
            fetches: JoinSet::new(),
            held: HashMap::new(),
            unread: Vec::new(),
        };
        intake.take(first).await;
        loop {
            tokio::select! {
                Some(next) = heard.recv() => intake.take(next).await,
                Some(fetched) = intake.fetches.join_next() => {
                    let (address, history) = fetched.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                    intake.on_history(address, history).await;
                }
                else => return,
            }
        }
    };
    (inlet, task)
}

impl Intake {
    async fn take(&mut self, heard: Heard) {
        match heard {
            Heard::Message(raw, stored) => self.on_message(&raw, stored).await,
            Heard::Command(raw, answer) => {
                if let Ok(Some(command)) = self.link.api.read(&raw).await
                    && let Ok(Some(text)) = message::take_command(&self.link, command).await
                {
                    let _ = answer.send(text);
                }
            }
            Heard::Gap => {
                history::addresses(&self.link).await.into_iter().for_each(|address| self.fetch(address))
            }
            Heard::Checkpoint(time, session) => self.on_checkpoint(time, session).await,
        }
    }

    async fn on_message(&mut self, raw: &Value, stored: oneshot::Sender<()>) {
        match self.link.api.read(raw).await {
            Ok(Some(incoming)) => self.take_or_hold((incoming, stored)).await,
            Ok(None) => _ = stored.send(()),
            // Only Discord's messages need a call to be understood. Its history has this one too.
            Err(_) => {
                self.fetch(ChatAddress::of_channel(self.link.credentials.service, text(&raw["channel_id"])))
            }
        }
    }

    async fn take_or_hold(&mut self, (incoming, stored): Live) {
        // A missed message in the channel may have begun this thread.
        let places = [incoming.address.clone(), ChatAddress { thread: None, ..incoming.address.clone() }];
        match places.into_iter().find(|place| self.held.contains_key(place)) {
            Some(place) => self.held.entry(place).or_default().push((incoming, stored)),
            None if message::take(&self.link, incoming).await.is_ok() => _ = stored.send(()),
            None => {}
        }
    }

    fn fetch(&mut self, address: ChatAddress) {
        // One that is under way may have been answered before the new gap ended.
        if self.held.contains_key(&address) {
            return self.unread.push(address);
        }
        self.held.insert(address.clone(), Vec::new());
        let (link, since) = (self.link.clone(), self.heard_until);
        self.fetches.spawn(async move { (address.clone(), history::fetch(&link, &address, since).await) });
    }

    async fn on_history(&mut self, address: ChatAddress, history: ApiResult<Vec<Incoming>>) {
        let waiting = self.held.remove(&address).unwrap_or_default();
        if let Err(ApiError::Transient(_) | ApiError::Unauthorized(_)) = history {
            self.unread.push(address.clone());
        } else if self.unread.contains(&address) {
            self.unread.retain(|other| *other != address);
            self.fetch(address);
        }
        for incoming in history.unwrap_or_default() {
            let thread =
                ChatAddress { thread: Some(incoming.message.id.clone()), ..incoming.address.clone() };
            let has_thread = incoming.has_thread;
            let _ = message::take(&self.link, incoming).await;
            if has_thread && !self.held.contains_key(&thread) {
                self.fetch(thread);
            }
        }
        for live in waiting {
            self.take_or_hold(live).await;
        }
    }

    /// A restart reads the history from the stored time on, and resumes the stored session.
    async fn on_checkpoint(&mut self, time: Timestamp, session: Option<GatewaySession>) {
        std::mem::take(&mut self.unread).into_iter().for_each(|address| self.fetch(address));
        if self.held.is_empty() {
            self.heard_until = self.heard_until.max(time);
        }
        let (bot, heard_until) = (self.key.clone(), self.heard_until);
        self.link.save(vec![ChatWrite::Checkpoint { bot, heard_until, session }]).await;
    }
}
