//! Takes what `claude` writes into the job's log, and keeps what the verdict needs.

use std::pin::Pin;
use std::sync::Arc;

use drover_config::Credential;
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::watch;
use tokio::time::Instant;

use super::calls::OpenCalls;
use super::credential;
use super::invocation::Conversation;
use super::message::{Init, Message, Retry, System};
use super::order::Order;
use super::verdict::Evidence;
use crate::event::Event;
use crate::job::{Failure, Place};
use crate::policy::session::{Home, Plan, Session};
use crate::store::{JobLog, Progress};
use crate::support::lines::{Line, MAX_LINE_BYTES, Splitter};
use crate::support::{Reporter, now};
use crate::usage::Tap;

/// `claude` retries a rejected key for three minutes. Two retries leave it room to refresh a login.
const REJECTIONS_BEFORE_GIVING_UP: u32 = 3;

const EXCERPT_CHARS: usize = 1000;

pub(crate) enum PumpEvent {
    /// The result is in. All that is left is for the process to exit.
    Answered,
    /// The job cannot succeed, though `claude` has not given up.
    Hopeless(Failure),
    /// For a person, or as a standby for its job. While that is so, neither time limit runs.
    Waits(bool),
}

/// The pump's side of its actor.
#[derive(Clone)]
pub(super) struct Feedback {
    pub events: Reporter<PumpEvent>,
    /// From when on silence counts towards a stall. It lies ahead during a tool call with a limit of its own.
    pub silent_since: watch::Sender<Instant>,
}

pub(crate) struct Pump {
    pub(super) order: Arc<Order>,
    pub(super) log: JobLog,
    pub(super) credential: Credential,
    pub(super) place: Place,
    pub(super) conversation: Conversation,
    pub(super) feedback: Feedback,
    pub(super) evidence: Evidence,
    pub(super) tap: Tap,
    pub(super) calls: OpenCalls,
}

/// A process's stdout, as lines.
pub(super) struct Output {
    stream: Option<Pin<Box<dyn AsyncRead + Send>>>,
    chunk: Vec<u8>,
    lines: Splitter,
}

impl Output {
    pub fn new(stream: Pin<Box<dyn AsyncRead + Send>>) -> Self {
        Self { stream: Some(stream), chunk: vec![0; 64 << 10], lines: Splitter::new(MAX_LINE_BYTES) }
    }

    /// The next lines, or `None` after the end. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Option<Vec<Line>> {
        if let Ok(length @ 1..) = self.stream.as_mut()?.read(&mut self.chunk).await {
            return Some(self.lines.feed(&self.chunk[..length]));
        }
        self.stream = None;
        Some(self.lines.finish().into_iter().collect())
    }
}

impl Pump {
    /// Deals with what is the same under every runtime. The turns of the conversation, and control
    /// requests, are handed to `other`, which returns the events to log.
    pub(super) fn take(
        &mut self,
        lines: Vec<Line>,
        mut other: impl FnMut(Message) -> Vec<Event>,
    ) -> Result<(), Failure> {
        let mut events = Vec::new();
        for line in lines {
            match self.parse(line) {
                Ok(Message::System(System::Init(init))) => events.extend(self.begin(init)),
                Ok(Message::System(System::ApiRetry(retry))) => events.push(self.retry(retry)),
                Ok(Message::StreamEvent { event }) => self.tap.see(event),
                Ok(Message::RateLimitEvent { rate_limit_info: limit }) => {
                    let reset = limit.resets_at.and_then(|second| Timestamp::from_second(second).ok());
                    self.evidence.usage_limit = (limit.status == "rejected").then_some(reset);
                }
                Ok(Message::Result(ending)) => {
                    self.evidence.add_ending(ending, self.conversation.plan == Plan::Fresh);
                    if !self.evidence.refused_to_begin() {
                        self.feedback.events.report(PumpEvent::Answered);
                    }
                }
                // Progress reports and the like are not signs that the work is moving.
                Ok(Message::System(System::Other) | Message::Other) => continue,
                Ok(message) => {
                    if let Message::Assistant(turn) = &message {
                        self.order.meter.count(&turn.message);
                        self.evidence.authentication_failed =
                            turn.error == Some("authentication_failed".into());
                    }
                    if let Message::Assistant(turn) | Message::User(turn) = &message {
                        self.calls.see(&turn.message);
                    }
                    events.extend(other(message));
                }
                Err(warning) => events.push(warning),
            }
            self.note_activity();
        }
        self.log.record(events, self.order.fleet.settings.limits.log_size)
    }

    pub(super) fn record(&self, events: Vec<Event>) -> Result<(), Failure> {
        if !events.is_empty() {
            self.note_activity();
        }
        self.log.record(events, self.order.fleet.settings.limits.log_size)
    }

    /// Stops the job's time limits, or lets them run again. Silence is then counted anew.
    pub(super) fn wait(&self, waits: bool) {
        self.note_activity();
        self.feedback.events.report(PumpEvent::Waits(waits));
    }

    fn note_activity(&self) {
        self.feedback.silent_since.send_replace(Instant::now() + self.calls.allowed_silence());
    }

    /// The answer of a job that went well without the model.
    pub(super) fn answer(&self) -> Option<String> {
        let ending =
            self.evidence.ending.as_ref().filter(|ending| !ending.is_error && ending.num_turns == 0)?;
        ending
            .result
            .clone()
            .filter(|text| !text.is_empty() && ending.prompt_ending["kind"] != "blocked_by_hook")
    }

    pub(super) fn has_result(&self) -> bool {
        self.evidence.ending.is_some()
    }

    /// The line's message, or a warning that stands in for it.
    pub(super) fn parse(&self, line: Line) -> Result<Message, Event> {
        let (what, bytes) = match line {
            Line::Whole(bytes) => match Message::parse(&bytes) {
                Some(message) => return Ok(message),
                None => ("skipped a line that could not be read", bytes),
            },
            Line::Cut(bytes) => ("a line over the limit of 16 MiB was cut", bytes),
        };
        // Redacted first, so that the cut cannot leave the start of a secret.
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(64 << 10)]);
        let excerpt: String = self.log.secrets.redact(&start).chars().take(EXCERPT_CHARS).collect();
        Err(Event::warning(format!("{what}: {excerpt}")))
    }

    fn begin(&mut self, init: Init) -> Vec<Event> {
        if std::mem::replace(&mut self.evidence.began, true) {
            return Vec::new();
        }
        let id = init.session_id.unwrap_or(self.conversation.id);
        let home = Home::of(&self.order.agent, self.place);
        self.order.ticket.report(Progress::Session(Session { id, home, last_used_at: now() }));
        let session = match self.conversation.plan {
            Plan::Fresh => format!("new session {id}"),
            Plan::Continue(_) | Plan::Resume(_) => format!("resumed session {id}"),
            Plan::Fork(parent) => format!("session {id}, forked from {parent}"),
        };
        // `claude` carries on without these, and says so nowhere else.
        let dead_servers = init.mcp_servers.iter().filter(|server| server["status"] == "failed");
        let warnings = dead_servers
            .map(|server| {
                format!("the MCP server {} failed to start, so its tools are missing", server["name"])
            })
            .chain(
                init.plugin_errors
                    .iter()
                    .flatten()
                    .map(|error| format!("a plugin failed to load: {}", error["message"])),
            );
        [Event::system("init", format!("{}, {session}", init.model))]
            .into_iter()
            .chain(warnings.map(Event::warning))
            .collect()
    }

    fn retry(&self, retry: Retry) -> Event {
        let Retry { attempt, max_retries, error_status, error } = retry;
        let cause = error_status.map_or("no answer".to_owned(), |status| format!("HTTP {status}"));
        if error == "authentication_failed" && attempt >= REJECTIONS_BEFORE_GIVING_UP {
            self.feedback.events.report(PumpEvent::Hopeless(credential::rejected(&self.credential, &cause)));
        }
        Event::warning(format!("the API call failed ({cause}, {error}); retry {attempt} of {max_retries}"))
    }
}
