//! Which session a job runs in.

use drover_config::Period;
use jiff::Timestamp;

use crate::job::{Session, SessionHealth, SessionScope};

/// A session with this many is not resumed, unless a job names it.
const MAX_STRIKES: u32 = 3;

/// A session's strikes, after a job that has left it in this health.
pub(crate) fn strikes_after(health: SessionHealth, before: u32) -> u32 {
    match health {
        SessionHealth::Sound => 0,
        SessionHealth::Suspect => before.saturating_add(1),
        SessionHealth::Rejected => MAX_STRIKES,
    }
}

/// Why a job that runs at `here` can never use `session`.
pub(crate) fn mismatch(session: &Session, here: &SessionScope) -> Option<String> {
    let (id, there) = (session.id, &session.scope);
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
pub(crate) fn reason_to_start_fresh(
    session: &Session,
    here: &SessionScope,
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
        } else if session.scope.workspace != here.workspace {
            Some(format!("session {id} had another working directory"))
        } else if idle.is_positive() && idle.unsigned_abs() > timeout.0 {
            Some(format!("session {id} has expired (session.timeout is {timeout})"))
        } else {
            None
        }
    })
}
