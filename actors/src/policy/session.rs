//! Which session a job runs in.

use std::path::PathBuf;

use drover_config::{Agent, AgentName, Period, RuntimeKind, Schedule};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::job::Place;

/// A session with this many is not resumed, unless a job names it.
const MAX_STRIKES: u32 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub id: Uuid,
    pub home: Home,
    pub last_used_at: Timestamp,
    /// For the failures since its last success.
    pub strikes: u32,
}

/// What a job's end says about its session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Sound,
    /// `claude` died or hung in it.
    Suspect,
    /// The API will not take its history.
    Rejected,
}

/// Who ran a session, and where.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    pub agent: AgentName,
    pub runtime: RuntimeKind,
    pub place: Place,
    pub working_directory: PathBuf,
}

/// What a queued job asked for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wish {
    Latest,
    Fresh,
    Resume(Uuid),
    Fork(Uuid),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Plan {
    Fresh,
    /// Gives way to a fresh session if `claude` cannot find this one.
    Continue(Uuid),
    Resume(Uuid),
    Fork(Uuid),
}

impl Health {
    pub fn strikes_after(self, before: u32) -> u32 {
        match self {
            Self::Sound => 0,
            Self::Suspect => before.saturating_add(1),
            Self::Rejected => MAX_STRIKES,
        }
    }
}

impl Wish {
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
            Self::Latest | Self::Fresh => None,
        }
    }
}

impl Plan {
    pub fn existing(self) -> Option<Uuid> {
        match self {
            Self::Continue(id) | Self::Resume(id) | Self::Fork(id) => Some(id),
            Self::Fresh => None,
        }
    }
}

impl Home {
    pub fn of(agent: &Agent, place: Place) -> Self {
        let working_directory = agent.working_directory.clone();
        Self { agent: agent.name.clone(), runtime: agent.runtime, place, working_directory }
    }
}

/// Why a job that runs at `here` can never use `session`.
pub(crate) fn mismatch(session: &Session, here: &Home) -> Option<String> {
    let (id, there) = (session.id, &session.home);
    if there.agent != here.agent {
        Some(format!("session {id} belongs to the agent {}", there.agent))
    } else if there.runtime != here.runtime {
        Some(format!(
            "session {id} ran under the {} runtime, and this job uses {}",
            there.runtime, here.runtime
        ))
    } else if there.place != here.place {
        Some(format!("session {id} ran in another place ({}) than this job ({})", there.place, here.place))
    } else {
        None
    }
}

/// Why a job that did not name `session` starts fresh instead.
pub(crate) fn unfit(
    session: &Session,
    here: &Home,
    busy: bool,
    timeout: Period,
    now: Timestamp,
) -> Option<String> {
    let id = session.id;
    let idle = now.duration_since(session.last_used_at);
    mismatch(session, here).or_else(|| {
        if busy {
            Some(format!("session {id} is busy with another job"))
        } else if session.strikes >= MAX_STRIKES {
            Some(format!("session {id} may be why its last job failed"))
        } else if session.home.working_directory != here.working_directory {
            Some(format!("session {id} had another working directory"))
        } else if idle.is_positive() && idle.unsigned_abs() > timeout.0 {
            Some(format!("session {id} has expired (session.timeout is {timeout})"))
        } else {
            None
        }
    })
}
