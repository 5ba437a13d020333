//! Places and messages on Slack and Discord.

use drover_config::ChatService;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A channel, or a thread in one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ChatAddress {
    pub service: ChatService,
    pub channel: String,
    /// The id of the message that the thread is under. On Discord, that is the thread's own id too.
    pub thread: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MessageId {
    /// What holds the message. On Discord that may be a thread.
    pub channel: String,
    pub id: String,
}

/// The message that a job answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ChatOrigin {
    /// Where the answer goes.
    pub address: ChatAddress,
    pub message: MessageId,
    pub user: String,
    pub attachments: Vec<Attachment>,
    /// When the conversation was last reset. Nothing older is shown to the model.
    pub reset_at: Option<Timestamp>,
}

/// A file that came with a message, as the service describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub name: String,
    pub media_type: String,
    pub bytes: u64,
    pub url: String,
}

/// What the bot is to show in one place. A later version of a post replaces the earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PostContent {
    Message(ChatText),
    Deleted,
    Reaction { message: MessageId, emoji: String, is_on: bool },
}

/// One message of the bot's, in its service's markup and within its limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChatText {
    pub text: String,
    pub buttons: Option<Buttons>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Buttons {
    pub approval: String,
    /// False if the call is too long to be shown whole, so that it can only be denied.
    pub may_approve: bool,
}

impl ChatAddress {
    pub fn of_channel(service: ChatService, channel: &str) -> Self {
        Self { service, channel: channel.to_owned(), thread: None }
    }
}

impl From<String> for PostContent {
    fn from(text: String) -> Self {
        Self::Message(ChatText { text, buttons: None })
    }
}
