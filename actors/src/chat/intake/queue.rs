//! The intake's queue. It deals with one message at a time, in the order in which they were heard.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::message;
use crate::chat::api::{ApiError, ApiResult, Incoming, Span};
use crate::chat::link::Link;
use crate::job::ChatAddress;
use crate::store::{ChatWrite, GatewaySession};
use crate::support::clock::now;

const CAPACITY: usize = 1024;

/// The time between two checkpoints. Each also stays this far behind, since the service has another clock.
const CHECKPOINT: SignedDuration = SignedDuration::from_mins(1);

/// A message that was missed for longer is not answered: its sender has stopped waiting.
const LONGEST_GAP: SignedDuration = SignedDuration::from_hours(1);

/// Besides the listed channels, so many conversations of the last day are read for missed messages.
const RECENT_CONVERSATIONS: u32 = 40;

/// How long the reading of one history may hold up the queue.
const HISTORY_DEADLINE: Duration = Duration::from_secs(20);

/// A listener's way into the queue.
#[derive(Clone)]
pub(in crate::chat) struct Inlet {
    pub link: Link,
    queue: mpsc::Sender<Heard>,
    /// When the next checkpoint is due. `None` until the socket's missed messages are in the queue.
    next_checkpoint: Arc<Mutex<Option<Timestamp>>>,
}

enum Heard {
    Message(Value, oneshot::Sender<()>),
    Command(Value, oneshot::Sender<String>),
    /// Messages may have been missed.
    Gap,
    /// The socket was alive at this time.
    Checkpoint(Timestamp, Option<GatewaySession>),
}

struct Intake {
    link: Link,
    heard_until: Timestamp,
    /// The histories that are still to be read for a gap.
    unread: VecDeque<ChatAddress>,
}

/// The intake's task, and the way into its queue.
pub(in crate::chat) fn start(link: Link) -> (Inlet, impl Future<Output = ()>) {
    let (queue, mut heard) = mpsc::channel(CAPACITY);
    let inlet = Inlet { link: link.clone(), queue, next_checkpoint: Arc::default() };
    let task = async move {
        let token = link.credentials.key();
        let stored = link.read(move |tables| tables.chat_connection(&token)).await.heard_until;
        let heard_until = stored.unwrap_or(Timestamp::MAX).min(Timestamp::now());
        let mut intake = Intake { link, heard_until, unread: VecDeque::new() };
        while let Some(next) = heard.recv().await {
            intake.take(next).await;
        }
    };
    (inlet, task)
}

impl Inlet {
    /// Queues a message. The receiver is told once that is stored, or is of no concern.
    pub async fn hear(&self, raw: Value) -> oneshot::Receiver<()> {
        let (stored, receiver) = oneshot::channel();
        let _ = self.queue.send(Heard::Message(raw, stored)).await;
        receiver
    }

    /// Carries out a command that has not come as a message. Returns its answer, unless it is refused.
    pub async fn command(&self, raw: Value) -> Option<String> {
        let (answer, answered) = oneshot::channel();
        self.queue.send(Heard::Command(raw, answer)).await.ok()?;
        answered.await.ok()
    }

    /// Has the messages fetched that were sent while no socket was open.
    pub async fn catch_up(&self) {
        let _ = self.queue.send(Heard::Gap).await;
        *self.next_checkpoint.lock().unwrap_or_else(PoisonError::into_inner) = Some(Timestamp::MIN);
    }

    /// Notes that all which the socket has brought so far is in the queue.
    pub fn note_alive(&self, session: Option<&GatewaySession>) {
        let (mut next, now) =
            (self.next_checkpoint.lock().unwrap_or_else(PoisonError::into_inner), Timestamp::now());
        if next.is_some_and(|next| next <= now)
            && self.queue.try_send(Heard::Checkpoint(now, session.cloned())).is_ok()
        {
            *next = Some(now + CHECKPOINT);
        }
    }
}

impl Intake {
    async fn take(&mut self, heard: Heard) {
        match heard {
            Heard::Message(raw, stored) => {
                // The service may come again with one that is not acknowledged, and the history has it too.
                match self.take_message(&raw).await {
                    Ok(_) | Err(ApiError::Refused { .. }) => _ = stored.send(()),
                    Err(_) => self.unread = self.addresses().await,
                }
            }
            Heard::Command(raw, answer) => {
                if let Ok(Some(command)) = self.link.api.read(&raw).await
                    && let Ok(Some(text)) = message::take_command(&self.link, command).await
                {
                    let _ = answer.send(text);
                }
            }
            Heard::Gap => {
                self.unread = self.addresses().await;
                self.read_histories().await;
            }
            Heard::Checkpoint(time, session) => {
                self.read_histories().await;
                if self.unread.is_empty() {
                    self.heard_until = self.heard_until.max(time - CHECKPOINT);
                }
                let (token, heard_until) = (self.link.credentials.key(), self.heard_until);
                self.link.save(vec![ChatWrite::Checkpoint { token, heard_until, session }]).await;
            }
        }
    }

    async fn take_message(&self, raw: &Value) -> ApiResult<Option<Incoming>> {
        let mut read = self.link.api.read(raw).await;
        for seconds in [1, 2, 4] {
            if let Err(ApiError::Transient(_)) = read {
                sleep(Duration::from_secs(seconds)).await;
                read = self.link.api.read(raw).await;
            }
        }
        let Some(incoming) = read? else { return Ok(None) };
        message::take(&self.link, incoming.clone()).await.map(|()| Some(incoming))
    }

    async fn addresses(&self) -> VecDeque<ChatAddress> {
        let connection = self.link.connection();
        let channels = connection.bots().flat_map(|(_, bot)| bot.access.channels());
        let mut addresses: VecDeque<_> =
            channels.map(|id| ChatAddress::of_channel(connection.service, id)).collect();
        let (scope, since) = (connection.scope(), now() - SignedDuration::from_hours(24));
        let mut recent = self
            .link
            .read(move |tables| tables.recent_conversations(&scope, since, RECENT_CONVERSATIONS))
            .await;
        recent.retain(|address| !addresses.contains(address));
        addresses.extend(recent);
        addresses
    }

    /// Stops at a failure that may pass. The next checkpoint goes on from there.
    async fn read_histories(&mut self) {
        while let Some(address) = self.unread.front().cloned() {
            let result = self.read_history(&address).await;
            if address.thread.is_none() {
                self.link.report_result(&format!("read {} for missed messages", address.channel), &result);
            }
            if let Err(ApiError::Transient(_) | ApiError::Unauthorized(_)) = result {
                return;
            }
            self.unread.pop_front();
        }
    }

    async fn read_history(&mut self, address: &ChatAddress) -> ApiResult<()> {
        let since = self.heard_until.max(Timestamp::now() - LONGEST_GAP);
        let history = timeout(HISTORY_DEADLINE, self.link.api.history(address, Span::After(since))).await;
        for raw in
            history.map_err(|_| ApiError::Transient("it takes too long; drover tries again".into()))??
        {
            if let Some(root) = self.take_message(&raw).await?.filter(|message| message.has_thread) {
                let thread = ChatAddress { thread: Some(root.message.id), ..root.address };
                self.unread.extend((!self.unread.contains(&thread)).then_some(thread));
            }
        }
        Ok(())
    }
}
