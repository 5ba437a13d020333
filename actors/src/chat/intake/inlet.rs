//! A listener's way into the intake's queue.

use std::sync::{Arc, Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::chat::link::Link;
use crate::store::GatewaySession;

const CAPACITY: usize = 1024;

/// The time between two checkpoints. Each also stays this far behind, since the service has another clock.
const CHECKPOINT: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone)]
pub(in crate::chat) struct Inlet {
    pub link: Link,
    queue: mpsc::Sender<Heard>,
    /// When the next checkpoint is due. `None` until the first gap is in the queue.
    next_checkpoint: Arc<Mutex<Option<Timestamp>>>,
}

pub(super) enum Heard {
    Message(Value, oneshot::Sender<()>),
    Command(Value, oneshot::Sender<String>),
    /// Messages may have been missed.
    Gap,
    /// The socket has brought all up to this time.
    Checkpoint(Timestamp, Option<GatewaySession>),
}

impl Inlet {
    pub(super) fn new(link: Link) -> (Self, mpsc::Receiver<Heard>) {
        let (queue, heard) = mpsc::channel(CAPACITY);
        (Self { link, queue, next_checkpoint: Arc::default() }, heard)
    }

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
            && self.queue.try_send(Heard::Checkpoint(now - CHECKPOINT, session.cloned())).is_ok()
        {
            *next = Some(now + CHECKPOINT);
        }
    }
}
