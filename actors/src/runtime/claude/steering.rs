//! The messages that people send to a running `claude`.

use std::collections::HashSet;

use tokio::sync::mpsc;

use crate::job::UserMessage;
use crate::launcher::{JobEvent, JobReporter};

/// How many messages `claude` may have unread. The senders of further ones wait.
const MAX_UNREAD: usize = 32;

#[derive(Default)]
pub(super) struct Steering {
    inbox: Inbox,
    /// The ids of the messages that `claude` has been given, and has not taken into a turn.
    unread: HashSet<String>,
}

#[derive(Default)]
enum Inbox {
    #[default]
    NotYetOpen,
    Open(mpsc::UnboundedReceiver<UserMessage>),
    Closed,
}

impl Steering {
    /// Asks the FleetSupervisor for the job's messages, unless that has been done.
    pub fn open(&mut self, job: &JobReporter) {
        if let Inbox::NotYetOpen = self.inbox {
            let (sender, receiver) = mpsc::unbounded_channel();
            self.inbox = Inbox::Open(receiver);
            job.send(JobEvent::Listening(sender));
        }
    }

    /// Tells the senders of all further messages that they are too late.
    pub fn close(&mut self) {
        self.inbox = Inbox::Closed;
    }

    /// The next message. `None` at once if none can be taken now. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Option<UserMessage> {
        match &mut self.inbox {
            Inbox::Open(messages) if self.unread.len() < MAX_UNREAD => messages.recv().await,
            _ => None,
        }
    }

    pub fn add_unread(&mut self, id: String) {
        self.unread.insert(id);
    }

    /// False if no such message was unread.
    pub fn remove_unread(&mut self, id: &str) -> bool {
        self.unread.remove(id)
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }
}
