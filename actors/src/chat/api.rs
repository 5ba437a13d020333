//! What drover needs of a chat service, and its messages in one shape.

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;

use crate::job::{Attachment, ChatAddress, ChatText, MessageId};

/// Each says what is wrong, and after a semicolon what to do.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ApiError {
    /// No call works until the token or the app is mended.
    #[error("{0}")]
    Unauthorized(String),
    /// `code` is the service's own.
    #[error("{why}")]
    Refused { code: String, why: String },
    /// The call may or may not have had its effect.
    #[error("{0}")]
    Transient(String),
}

pub(crate) type ApiResult<T> = Result<T, ApiError>;

/// The bot's own user.
pub(crate) struct Identity {
    pub id: String,
    pub name: String,
}

/// A message that somebody has written, the bot included.
#[derive(Clone, Debug)]
pub(crate) struct Incoming {
    pub address: ChatAddress,
    pub message: MessageId,
    pub guild: Option<String>,
    pub is_direct: bool,
    pub user: String,
    pub is_from_bot: bool,
    /// Without the bot's mention.
    pub text: String,
    pub mentions_bot: bool,
    pub sent_at: Timestamp,
    pub attachments: Vec<Attachment>,
    /// Whether a thread has been begun under it.
    pub has_thread: bool,
}

/// A part of a history.
pub(crate) enum Span<'a> {
    After(Timestamp),
    /// So many messages before this one. In a thread, the one that it is under comes in addition.
    Before(&'a str, usize),
}

#[async_trait]
pub(crate) trait Api: Send + Sync {
    async fn identity(&self) -> ApiResult<&Identity>;

    /// Reads a message in the service's own JSON. `None` for any other event, such as an edit or a join.
    async fn read(&self, raw: &Value) -> ApiResult<Option<Incoming>>;

    /// Oldest first, in the form that [`Self::read`] takes.
    async fn history(&self, address: &ChatAddress, span: Span<'_>) -> ApiResult<Vec<Value>>;

    /// The message's id, if it may be the one that was posted with this `marker` and `text`.
    fn recognize(&self, raw: &Value, marker: &str, text: &str) -> Option<String>;

    /// Returns the new message's id.
    async fn post(&self, to: &ChatAddress, marker: &str, message: &ChatText) -> ApiResult<String>;

    async fn edit(&self, at: &ChatAddress, id: &str, marker: &str, message: &ChatText) -> ApiResult<()>;

    async fn delete(&self, at: &ChatAddress, id: &str) -> ApiResult<()>;

    async fn react(&self, message: &MessageId, emoji: &str, is_on: bool) -> ApiResult<()>;

    /// Shows for some seconds that the bot is writing, if the service can.
    async fn show_typing(&self, _: &ChatAddress) {}

    async fn upload(&self, to: &ChatAddress, name: &str, content: Vec<u8>, comment: &str) -> ApiResult<()>;

    async fn download(&self, attachment: &Attachment, limit: usize) -> ApiResult<Vec<u8>>;
}

impl ApiError {
    pub(super) fn refused(why: impl Into<String>) -> Self {
        Self::Refused { code: String::new(), why: why.into() }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Transient(_))
    }

    pub(super) fn has_code(&self, codes: &[&str]) -> bool {
        matches!(self, Self::Refused { code, .. } if codes.contains(&code.as_str()))
    }
}

/// Takes a refusal for a success if its code says that things already are as the call would leave them.
pub(super) fn unless_done(result: ApiResult<Value>, codes: &[&str]) -> ApiResult<()> {
    result.map(drop).or_else(|error| if error.has_code(codes) { Ok(()) } else { Err(error) })
}

/// A string of the service's JSON, or an empty one.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list in the service's JSON, or none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
