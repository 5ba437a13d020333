//! The intake's task. It deals with one message at a time, and with each conversation's in order.

use std::collections::{HashMap, HashSet};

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

const CATCHING_UP: &str =
    "The bot is still fetching messages that it has missed here. Send the command again in a moment.";

/// A message, with who is to be told once it is stored.
type Live = (Incoming, oneshot::Sender<()>);

struct Intake {
    link: Link,
    /// The name under which the connection is stored.
    key: String,
    heard_until: Timestamp,
    fetches: JoinSet<(ChatAddress, ApiResult<Vec<Incoming>>)>,
    /// The addresses whose history is being fetched.
    fetching: HashSet<ChatAddress>,
    /// Those of them that keep their order, each with the newer messages that wait.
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
            fetching: HashSet::new(),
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
                let text = match self.link.api.read(&raw).await {
                    // It must be answered at once, and must not overtake a message.
                    Ok(Some(command)) if self.hold_for(&command).is_some() => Some(CATCHING_UP.into()),
                    Ok(Some(command)) => message::take_command(&self.link, command).await.ok().flatten(),
                    _ => None,
                };
                if let Some(text) = text {
                    let _ = answer.send(text);
                }
            }
            Heard::Gap => history::addresses(&self.link)
                .await
                .into_iter()
                .for_each(|address| self.hold_and_fetch(address)),
            Heard::Checkpoint(time, session) => self.on_checkpoint(time, session).await,
        }
    }

    async fn on_message(&mut self, raw: &Value, stored: oneshot::Sender<()>) {
        match self.link.api.read(raw).await {
            Ok(Some(incoming)) => self.take_or_hold((incoming, stored)).await,
            Ok(None) => _ = stored.send(()),
            // Only Discord's messages need a call to be understood. Its history has this one too.
            Err(_) => {
                self.hold_and_fetch(ChatAddress::of_channel(self.link.service, text(&raw["channel_id"])))
            }
        }
    }

    async fn take_or_hold(&mut self, (incoming, stored): Live) {
        match self.hold_for(&incoming) {
            Some(place) => self.held.entry(place).or_default().push((incoming, stored)),
            None if message::take(&self.link, incoming).await.is_ok() => _ = stored.send(()),
            None => {}
        }
    }

    /// The address whose history it has to wait for. A missed message in a channel may have begun its thread.
    fn hold_for(&self, Incoming { address, message, .. }: &Incoming) -> Option<ChatAddress> {
        let channels =
            [&address.channel, &message.channel].map(|id| ChatAddress::of_channel(address.service, id));
        [address.clone()].into_iter().chain(channels).find(|place| self.held.contains_key(place))
    }

    fn hold_and_fetch(&mut self, address: ChatAddress) {
        self.held.entry(address.clone()).or_default();
        self.fetch(address);
    }

    fn fetch(&mut self, address: ChatAddress) {
        // One that is under way may have been answered before the new gap ended.
        if !self.fetching.insert(address.clone()) {
            return self.unread.push(address);
        }
        let (link, since) = (self.link.clone(), self.heard_until);
        self.fetches.spawn(async move { (address.clone(), history::fetch(&link, &address, since).await) });
    }

    async fn on_history(&mut self, address: ChatAddress, history: ApiResult<Vec<Incoming>>) {
        self.fetching.remove(&address);
        let waiting = self.held.remove(&address).unwrap_or_default();
        let is_stale = self.unread.extract_if(.., |other| *other == address).count() > 0;
        if let Err(ApiError::Transient(_) | ApiError::Unauthorized(_)) = history {
            self.unread.push(address.clone());
        } else if is_stale {
            self.hold_and_fetch(address.clone());
        }
        for incoming in history.unwrap_or_default() {
            // A thread's own history has the message that it is under too.
            let root = (incoming.has_thread && address.thread.is_none()).then(|| incoming.message.id.clone());
            let _ = message::take(&self.link, incoming).await;
            let thread = ChatAddress { thread: root, ..address.clone() };
            if thread.thread.is_some() && !self.fetching.contains(&thread) {
                self.hold_and_fetch(thread);
            }
        }
        for live in waiting {
            self.take_or_hold(live).await;
        }
    }

    /// A restart reads the history from the stored time on, and resumes the stored session.
    async fn on_checkpoint(&mut self, time: Timestamp, session: Option<GatewaySession>) {
        // Their order is lost by now, so no message waits for them again.
        std::mem::take(&mut self.unread).into_iter().for_each(|address| self.fetch(address));
        if self.fetching.is_empty() {
            self.heard_until = self.heard_until.max(time);
        }
        let (bot, heard_until) = (self.key.clone(), self.heard_until);
        self.link.save(vec![ChatWrite::Checkpoint { bot, heard_until, session }]).await;
    }
}
