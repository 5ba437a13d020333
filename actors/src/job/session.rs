//! Sessions, and the ways in which a job can use one.

use std::path::PathBuf;

use drover_config::{AgentName, RuntimeKind, Schedule};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::Place;
use super::subject::Subject;

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub id: Uuid,
    pub scope: SessionScope,
    /// The subject whose jobs continue it. No other job gets it without naming it.
    pub subject: Option<Subject>,
    pub last_used_at: Timestamp,
    /// The count of failures since its last success.
    pub strikes: u32,
}

/// What a job's end says about its session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SessionHealth {
    Healthy,
    /// `claude` died or hung in it.
    Suspect,
    /// The API will not take its history.
    Rejected,
}

/// Who ran a session, and where.
#[derive(Clone, Debug)]
pub(crate) struct SessionScope {
    pub agent: AgentName,
    pub runtime: RuntimeKind,
    pub place: Place,
    pub workspace: WorkspaceId,
}

/// The identity of a workspace, which is what a session belongs to. A shared folder's is its configured path,
/// and a clone's is its repository.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WorkspaceId(pub PathBuf);

/// The session that a queued job asked for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SessionChoice {
    Latest,
    Fresh,
    /// This session if it is fit to resume, and else a fresh one.
    Continue(Uuid),
    Resume(Uuid),
    Fork(Uuid),
}

/// The session that a job is launched in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SessionPlan {
    Fresh,
    /// Resumes this session, or starts a fresh one if `claude` cannot find it.
    Continue(Uuid),
    Resume(Uuid),
    Fork(Uuid),
}

impl SessionChoice {
    pub fn of(schedule: &Schedule) -> Self {
        if schedule.resume_session { Self::Latest } else { Self::Fresh }
    }

    pub fn for_session(id: Uuid, forks: bool) -> Self {
        if forks { Self::Fork(id) } else { Self::Resume(id) }
    }

    /// The session that the job cannot do without.
    pub fn required(self) -> Option<Uuid> {
        match self {
            Self::Resume(id) | Self::Fork(id) => Some(id),
            Self::Latest | Self::Fresh | Self::Continue(_) => None,
        }
    }

    /// The session that the job waits for while it is busy.
    pub fn named(self) -> Option<Uuid> {
        if let Self::Continue(id) = self { Some(id) } else { self.required() }
    }
}

impl SessionPlan {
    pub fn existing(self) -> Option<Uuid> {
        match self {
            Self::Continue(id) | Self::Resume(id) | Self::Fork(id) => Some(id),
            Self::Fresh => None,
        }
    }
}
