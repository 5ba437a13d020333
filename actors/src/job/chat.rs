//! Places and messages on Slack and Discord.

use drover_config::ChatService;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How long something is still worth posting.
pub(crate) const POST_PATIENCE: SignedDuration = SignedDuration::from_hours(24);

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
    pub is_direct: bool,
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

impl MessageId {
    /// Both services count their ids up, in digits.
    pub fn is_after(&self, other: &str) -> bool {
        (self.id.len(), &*self.id) > (other.len(), other)
    }
}

impl From<String> for PostContent {
    fn from(text: String) -> Self {
        Self::Message(ChatText { text, buttons: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An address is a key in the store, so its text must stay the same too.
    #[test]
    fn the_posts_of_format_9_are_read_whole() {
        let stored = concat!(
            r#"[{"service":"discord","channel":"1","thread":null},["deleted","#,
            r#"{"message":{"text":"a","buttons":{"approval":"b","may_approve":true}}},"#,
            r#"{"reaction":{"message":{"channel":"1","id":"2"},"emoji":"c","is_on":false}}]]"#
        );
        let read: (ChatAddress, Vec<PostContent>) = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), stored);
    }
}
