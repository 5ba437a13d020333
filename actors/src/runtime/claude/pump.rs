//! Takes what `claude` writes into the job's log, and keeps what the verdict needs.

use std::path::PathBuf;
use std::sync::Arc;

use drover_config::Credential;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::calls::OpenCalls;
use super::invocation::Conversation;
use super::message::{ApiRetry, Envelope, Init, Message, System, Turn};
use super::missing;
use super::steering::Steering;
use super::verdict::Evidence;
use crate::actor::Reporter;
use crate::job::{Entry, Event, ExitReason, Failure, MESSAGE_UNREAD, Progress, Session, SessionPlan};
use crate::launcher::{Backend, ClaudeVersion, LaunchContext, Launcher, credential};
use crate::runtime::spec::Prompt;
use crate::store::JobLog;
use crate::support::clock::now;
use crate::support::lines::Line;
use crate::usage::{MeterFeed, Reply};

/// How often a credential may be rejected. `claude` would retry for three minutes, and two retries leave it room to
/// refresh a login.
const REJECTIONS_BEFORE_GIVING_UP: u32 = 3;

/// How much of a skipped line is redacted before it is quoted.
const EXCERPT_BYTES: usize = 64 << 10;

/// The longest id of a request, which its answer repeats. `claude` uses UUIDs.
const MAX_REQUEST_ID_BYTES: usize = 256;

pub(crate) enum PumpEvent {
    /// The result is in. All that is left is for the process to exit.
    Answered,
    /// The job cannot succeed, though `claude` has not given up.
    CannotSucceed(Failure),
    /// Whether it waits for a person, or as a standby for its job. While it does, neither time limit runs.
    Waiting(bool),
    /// Whether the job is in a run of `claude`, and not in one of the steps around that, whose silence is no stall.
    Running(bool),
}

/// The pump's side of its actor.
#[derive(Clone)]
pub(crate) struct ActorLink {
    pub events: Reporter<PumpEvent>,
    /// From when on silence counts towards a stall. It lies ahead during a tool call with a limit of its own.
    pub silent_since: watch::Sender<Instant>,
}

/// Turns the lines of one `claude` into log events, usage and evidence for the verdict.
pub(crate) struct Pump {
    pub context: Arc<LaunchContext>,
    pub log: JobLog,
    pub credential: Credential,
    backend: &'static dyn Backend,
    /// The job's workspace, if the host sees it.
    workspace: Option<PathBuf>,
    pub conversation: Conversation,
    pub actor: ActorLink,
    pub(super) evidence: Evidence,
    pub(super) steering: Steering,
    /// The way into the job's meter. `None` if the broker meters the job, which then has no say in what it has
    /// spent.
    feed: Option<MeterFeed>,
    /// The prompt. A standby has none until it takes a job.
    pub prompt: Option<Prompt>,
    calls: OpenCalls,
    has_given_up: bool,
}

impl Pump {
    pub fn new(
        context: Arc<LaunchContext>,
        launcher: &dyn Launcher,
        log: JobLog,
        credential: Credential,
        session: SessionPlan,
        prompt: Option<Prompt>,
        actor: ActorLink,
    ) -> Self {
        let is_brokered = launcher.api().placeholder.is_some() && credential.secret().is_some();
        Self {
            feed: (!is_brokered).then(|| context.budget.meter.feed(log.secrets.clone())),
            calls: OpenCalls::new(&context.agent, launcher),
            backend: launcher.backend(),
            workspace: launcher.workspace().map(Into::into),
            conversation: Conversation::new(session),
            evidence: Evidence::default(),
            steering: Steering::default(),
            has_given_up: false,
            context,
            log,
            credential,
            prompt,
            actor,
        }
    }

    /// Whether the broker meters the job.
    pub fn is_brokered(&self) -> bool {
        self.feed.is_none()
    }

    /// Deals with what is the same under every runtime. The turns of the conversation, and control
    /// requests, are handed to `other`, which returns the events to log.
    pub fn take(
        &mut self,
        lines: Vec<Line>,
        mut other: impl FnMut(Message) -> Vec<Entry>,
    ) -> Result<(), Failure> {
        let mut events = Vec::new();
        for line in lines {
            let was_answered = self.has_result();
            let message = self.parse(&line, &mut events).or_else(|| self.salvage(&line));
            match message {
                Some(Message::System(System::Init(init))) => {
                    events.extend(self.begin(init).into_iter().map(Entry::from))
                }
                Some(Message::System(System::ApiRetry(retry))) => events.push(self.retry(retry).into()),
                Some(Message::System(System::BackgroundTasksChanged { tasks })) => {
                    self.evidence.background_task = tasks.first().map(|task| task["description"].to_string());
                }
                Some(Message::System(System::Informational { prevent_continuation })) => {
                    self.evidence.hook_intervened |= prevent_continuation;
                    continue;
                }
                Some(Message::StreamEvent { event }) => _ = self.feed.as_mut().map(|feed| feed.see(*event)),
                Some(Message::RateLimitEvent { rate_limit_info }) => self.evidence.add_limit(rate_limit_info),
                Some(Message::Result(result)) => {
                    let is_fresh = self.conversation.plan == SessionPlan::Fresh;
                    self.evidence.add_result(result, is_fresh, &self.log.secrets);
                }
                Some(Message::CommandLifecycle { command_uuid, state }) => {
                    events.extend(self.follow_message(&command_uuid, &state).map(Entry::from))
                }
                Some(Message::ControlRequest { request_id, .. })
                    if request_id.len() > MAX_REQUEST_ID_BYTES => {}
                // Progress reports and the like are not signs that the work is moving.
                Some(Message::System(System::Other) | Message::Other) => continue,
                Some(message) => {
                    if let Message::Assistant(turn) = &message {
                        self.count(turn);
                    }
                    if let Message::Assistant(turn) | Message::User(turn) = &message {
                        self.evidence.command_failure = turn.command_failure();
                        self.calls.see(&turn.message);
                    }
                    events.extend(other(message));
                }
                None => {}
            }
            if !was_answered && self.has_result() && !self.evidence.refused_to_begin() {
                self.actor.events.report(PumpEvent::Answered);
            }
            self.note_activity();
        }
        self.log.record(events, self.context.fleet.settings.limits.log_size)
    }

    /// A warning for the job, and its line for the log.
    pub fn warning(&self, text: &str) -> Option<Event> {
        self.context.job.note_warning(self.log.secrets.redact(text).into_owned())
    }

    pub fn record(&self, events: Vec<impl Into<Entry>>) -> Result<(), Failure> {
        if !events.is_empty() {
            self.note_activity();
        }
        self.log.record(events, self.context.fleet.settings.limits.log_size)
    }

    /// Stops the job's time limits, or lets them run again. Silence is then counted anew.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.note_activity();
        self.actor.events.report(PumpEvent::Waiting(is_waiting));
    }

    fn note_activity(&self) {
        self.actor.silent_since.send_replace(Instant::now() + self.calls.allowed_silence());
    }

    /// The answer of a job that went well without the model.
    pub fn answer(&self) -> Option<String> {
        let result =
            self.evidence.result.as_ref().filter(|result| !result.is_error && result.num_turns == 0)?;
        result.result.clone().filter(|text| !text.is_empty() && !self.evidence.was_stopped_by_hook())
    }

    /// Whether the last result is in. After a success, a message that is still unread starts another turn.
    pub fn has_result(&self) -> bool {
        self.evidence.has_failed() || self.evidence.result.is_some() && !self.steering.has_unread()
    }

    /// Notes what `claude` says of a message. Returns a warning if it has dropped it.
    fn follow_message(&mut self, id: &str, state: &str) -> Option<Event> {
        if state == "queued" || self.evidence.has_failed() || !self.steering.remove_unread(id) {
            return None;
        }
        if state != "started" {
            return self.warning(MESSAGE_UNREAD);
        }
        self.evidence.expect_result();
        None
    }

    /// The line's message. If it has none, a warning is added to `events`.
    pub fn parse(&self, line: &Line, events: &mut Vec<Entry>) -> Option<Message> {
        let (why, bytes) = match line {
            Line::Whole(bytes) => match Message::parse(bytes) {
                Ok(message) => return Some(message),
                Err(why) => (why, bytes),
            },
            Line::Cut(bytes) => ("is over the limit of 16 MiB".into(), bytes),
        };
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT_BYTES)]);
        events.extend(self.warning(&format!("skipped a line that {why}: {start}")).map(Entry::from));
        None
    }

    /// Salvages a request or a result that could not be parsed. `claude` would wait for ever if it were only
    /// skipped.
    fn salvage(&mut self, (Line::Whole(bytes) | Line::Cut(bytes)): &Line) -> Option<Message> {
        let Envelope { kind, request_id } = serde_json::from_slice(bytes).ok()?;
        if kind == "result" {
            let why = "claude's result could not be read; the job's warnings say why";
            self.give_up(ExitReason::Error.because(why));
        }
        let request_id = request_id.filter(|_| kind == "control_request")?;
        Some(Message::ControlRequest { request_id, request: Value::Null })
    }

    /// Reports that the job cannot succeed. It does so once, since a mailbox has no bound.
    fn give_up(&mut self, why: Failure) {
        if !std::mem::replace(&mut self.has_given_up, true) {
            self.actor.events.report(PumpEvent::CannotSucceed(why));
        }
    }

    fn count(&mut self, turn: &Turn) {
        if let Some((feed, reply)) = self.feed.as_ref().zip(Reply::deserialize(&turn.message).ok()) {
            feed.count(reply);
        }
        self.evidence.api_error = turn.error.as_ref().and_then(Value::as_str).map(Into::into);
    }

    fn begin(&mut self, init: Init) -> Vec<Event> {
        if std::mem::replace(&mut self.evidence.began, true) {
            return Vec::new();
        }
        // A wrapper can start another version than the one that it did when it was checked.
        if let Some(version) = ClaudeVersion::parse(&init.claude_code_version)
            && let Err(why) = version.check("the claude that started", "run `claude update`")
        {
            self.evidence.too_old = Some(why.clone());
            self.give_up(why);
        }
        let id = init.session_id.unwrap_or(self.conversation.id);
        let scope = self.context.workspace.session_scope(&self.context.agent, self.backend.place());
        let subject = self.context.subject.clone();
        self.context.job.record(Progress::Session(Session {
            id,
            scope,
            subject,
            last_used_at: now(),
            strikes: 0,
        }));
        let session = match self.conversation.plan {
            SessionPlan::Fresh => format!("new session {id}"),
            SessionPlan::Continue(_) | SessionPlan::Resume(_) => format!("resumed session {id}"),
            SessionPlan::Fork(parent) => format!("session {id}, forked from {parent}"),
        };
        let prompt = self.prompt.as_ref().filter(|prompt| !prompt.verbatim).map_or("", |prompt| &prompt.text);
        self.evidence.unlisted_command = missing::unlisted_command(&init, prompt);
        let missing =
            missing::warnings(&init, &self.context, self.workspace.as_deref(), prompt, self.backend);
        let warnings = missing.iter().filter_map(|text| self.warning(text));
        [Event::system("init", format!("{}, {session}", init.model))].into_iter().chain(warnings).collect()
    }

    fn retry(&mut self, retry: ApiRetry) -> Event {
        let ApiRetry { attempt, max_retries, error_status, error } = retry;
        let cause = error_status.map_or("no answer".to_owned(), |status| format!("HTTP {status}"));
        if error == "authentication_failed" && attempt >= REJECTIONS_BEFORE_GIVING_UP {
            self.evidence.gave_up_on_credential = true;
            self.give_up(credential::rejected(&self.credential, &cause));
        }
        Event::warning(format!("the API call failed ({cause}, {error}); retry {attempt} of {max_retries}"))
    }
}
