//! A job while it waits for its launch.

use std::ops::Range;

use drover_config::AgentName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::chat::ChatOrigin;
use super::id::JobId;
use super::session::SessionChoice;
use super::subject::Subject;

/// A job in the queue. Its prompt stays on disk until it is launched.
#[derive(Clone, Debug)]
pub(crate) struct QueuedJob {
    pub id: JobId,
    pub run: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub subject: Option<Subject>,
    pub options: LaunchOptions,
}

/// How a queued job is to be launched. It is stored with the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LaunchOptions {
    pub session: SessionChoice,
    pub no_sandbox: bool,
    /// Whether the prompt holds text from outside, so `@path` and `/command` in it must stay text.
    pub verbatim: bool,
    /// Whether a schedule, a webhook, an issue or a chat message started it, and not a person who waits for it.
    #[serde(default)]
    pub unattended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited: Option<UsageWaits>,
    /// The job whose session it waits for. While this is set, it stands in for `session`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<SessionOfJob>,
    /// Whether its change had passed the check when a crash cut it off. It then needs no `claude`, and no place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_publishes: bool,
    /// The words by which its pull request names its issue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<Box<ChatOrigin>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<RetryState>>,
    /// The session that was asked for, if drover has since put another in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_session: Option<SessionChoice>,
}

/// What a job that `retry` has queued knows of the attempts before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RetryState {
    /// The attempt that somebody asked for.
    pub first: JobId,
    /// How many attempts have failed, from that one on.
    pub failures: u32,
    /// The time that it waits out.
    pub backoff: Range<Timestamp>,
}

/// The session of a job that had none yet when it was asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionOfJob {
    pub job: JobId,
    pub forks: bool,
}

impl LaunchOptions {
    pub fn new(session: SessionChoice) -> Self {
        Self {
            session,
            no_sandbox: false,
            verbatim: false,
            unattended: false,
            waited: None,
            follows: None,
            only_publishes: false,
            issue: None,
            chat: None,
            retry: None,
            requested_session: None,
        }
    }

    pub fn switch_session(&mut self, session: SessionChoice) {
        self.requested_session.get_or_insert(self.session);
        (self.session, self.follows) = (session, None);
    }

    /// The options as they were before any launch, wait or retry.
    pub fn as_requested(&self) -> Self {
        Self {
            session: self.requested_session.unwrap_or(self.session),
            requested_session: None,
            waited: None,
            only_publishes: false,
            retry: None,
            ..self.clone()
        }
    }
}

impl RetryState {
    /// The end of its backoff. `None` if that is over, or if the clock has been set back to before it.
    pub fn backoff_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.backoff.contains(&now).then_some(self.backoff.end)
    }
}

/// The earlier launches of a job, which a usage limit stopped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UsageWaits {
    pub times: u32,
    pub seconds_run: u64,
    /// Whether its session holds its prompt.
    pub has_begun: bool,
    /// The model whose limit it met, if that was one model's.
    pub model: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chat_message_of_format_9_is_read_whole() {
        let stored = serde_json::json!({
            "session": "latest", "no_sandbox": false, "verbatim": true, "unattended": true,
            "chat": {
                "address": {"service": "slack", "channel": "C1", "thread": "17.1"},
                "message": {"channel": "C1", "id": "17.2"}, "user": "U1", "is_direct": false,
                "attachments": [{"name": "a.png", "media_type": "image/png", "bytes": 3, "url": "https://files.slack.com/a"}],
                "reset_at": "2027-01-01T12:00:00Z",
            },
        });
        let options: LaunchOptions = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::json!(options), stored);
    }

    /// The stored fixtures hold no retry.
    #[test]
    fn a_retry_of_format_7_is_read_whole() {
        let stored = serde_json::json!({
            "session": {"continue": "5a1f0c9e-3b7d-4c2a-9e61-0d8f4b7a2c35"}, "requested_session": "latest",
            "no_sandbox": false, "verbatim": true, "unattended": true,
            "retry": {
                "first": "job-2027-01-01-aaaaaa", "failures": 2,
                "backoff": {"start": "2027-01-01T12:00:00Z", "end": "2027-01-01T12:02:10.5Z"},
            },
        });
        let options: LaunchOptions = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::json!(options), stored);
    }
}
