//! A job as a client asks for it.

use drover_config::Agent;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::record::Job;

/// herdctl's prompt for an agent that has none.
const FALLBACK_PROMPT: &str = "Execute your configured task";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SessionRequest {
    /// The latest session of the agent and the subject if that is fit to resume, else a fresh one.
    Latest,
    Fresh,
    /// A session's id, or that of a job which ran in it.
    Resume(String),
    /// As `Resume`, or the agent's latest session.
    Fork(Option<String>),
}

/// A job that someone asks for. Sending the same request again finds the same job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRequest {
    pub id: JobId,
    pub created_at: Timestamp,
    pub agent: String,
    pub schedule: Option<String>,
    pub prompt: Option<String>,
    /// The piece of work that it belongs to.
    pub subject: Option<String>,
    pub session: SessionRequest,
    pub no_sandbox: bool,
    /// Whether an owner has accepted it before. It is then only looked for, and never queued anew.
    #[serde(default)]
    pub was_accepted: bool,
    /// Whether that owner was a supervisor. What is left of the run then waits for the next one.
    #[serde(default)]
    pub was_supervised: bool,
    /// Another request with this key, for the same agent, finds this one's job.
    pub idempotency_key: Option<String>,
    /// The job whose request it repeats. That then gives the schedule, prompt, subject and session.
    pub rerun: Option<JobId>,
    #[serde(skip)]
    pub origin: Origin,
    /// The event that a webhook's call is about, such as `issues.labeled`. It is not quoted in the prompt.
    #[serde(skip)]
    pub event: Option<String>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Origin {
    #[default]
    CommandLine,
    Web,
    /// The schedule decides the prompt and the session. A second call with the same `delivery` finds
    /// the first one's job, unless that has failed.
    Webhook {
        body: String,
        delivery: Option<String>,
    },
}

impl JobRequest {
    pub const MAX_PROMPT_BYTES: usize = 4 << 20;

    /// A run of the agent's default prompt, in its latest session.
    pub fn new(agent: &str) -> Self {
        Self {
            id: JobId::mint(),
            created_at: Timestamp::now(),
            agent: agent.to_owned(),
            schedule: None,
            prompt: None,
            subject: None,
            session: SessionRequest::Latest,
            no_sandbox: false,
            was_accepted: false,
            was_supervised: false,
            idempotency_key: None,
            rerun: None,
            origin: Origin::CommandLine,
            event: None,
        }
    }

    /// Whether `job` came from this request. Ids are short, so a job that has this request's id may be another's.
    pub(crate) fn made(&self, job: &Job) -> bool {
        *job.agent == self.agent && job.created_at.as_millisecond() == self.created_at.as_millisecond()
    }

    /// Takes another id. It is not random, so that a request that is sent again finds its job.
    pub(crate) fn take_next_id(&mut self) {
        self.id = self.id.next(self.created_at);
    }
}

impl SessionRequest {
    /// The request that the flags of `trigger` stand for.
    pub fn from_flags(fresh: bool, resume: Option<String>, fork: bool) -> Self {
        match (resume, fork) {
            (session, true) => Self::Fork(session),
            (Some(session), false) => Self::Resume(session),
            (None, false) if fresh => Self::Fresh,
            (None, false) => Self::Latest,
        }
    }
}

/// The prompt that the config gives a job of this agent, whose schedule or stage may have its `own`.
pub(crate) fn configured_prompt<'a>(agent: &'a Agent, own: Option<&'a str>) -> &'a str {
    let written = [own, agent.default_prompt.as_deref()];
    written.into_iter().flatten().find(|prompt| !prompt.trim().is_empty()).unwrap_or(FALLBACK_PROMPT)
}
