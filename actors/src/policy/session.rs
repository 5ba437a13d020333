//! Which session a job runs in.

use drover_config::Period;
use jiff::Timestamp;

use crate::job::{Session, SessionHealth, SessionScope};

/// The count of failures at which a session is no longer resumed, unless a job names it.
const MAX_STRIKES: u32 = 3;

/// A session's strikes, after a job that has left it in this health.
pub(crate) fn strikes_after(health: SessionHealth, before: u32) -> u32 {
    match health {
        SessionHealth::Healthy => 0,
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
        } else if session.subject.is_none() && idle.is_positive() && idle.unsigned_abs() > timeout.0 {
            Some(format!("session {id} has expired (session.timeout is {timeout})"))
        } else {
            None
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use drover_config::RuntimeKind;
    use uuid::Uuid;

    use super::*;
    use crate::job::{Place, WorkspaceId};
    use crate::testing::at;

    fn here() -> SessionScope {
        let workspace = WorkspaceId("/a".into());
        SessionScope { agent: "a".into(), runtime: RuntimeKind::Sdk, place: Place::Host, workspace }
    }

    fn session(change: fn(&mut Session)) -> Session {
        let mut session =
            Session { id: Uuid::nil(), scope: here(), subject: None, last_used_at: at(0), strikes: 0 };
        change(&mut session);
        session
    }

    /// The reason, without the session's id, under a timeout of one minute.
    fn reason(session: &Session, busy: bool, second: i64) -> Option<String> {
        let why = reason_to_start_fresh(session, &here(), busy, Period(Duration::from_secs(60)), at(second))?;
        Some(why.replace(&format!("session {} ", session.id), ""))
    }

    #[test]
    fn a_session_of_another_agent_runtime_or_place_can_never_be_used() {
        let cases = [
            (session(|it| it.scope.agent = "b".into()), "belongs to the agent b"),
            (
                session(|it| it.scope.runtime = RuntimeKind::Cli),
                "ran under the cli runtime, and this job uses sdk",
            ),
            (
                session(|it| it.scope.place = Place::Docker),
                "ran in another place (docker) than this job (host)",
            ),
        ];
        for (session, why) in cases {
            assert!(mismatch(&session, &here()).unwrap().ends_with(why));
            assert_eq!(reason(&session, false, 0).unwrap(), why);
        }
    }

    #[test]
    fn a_session_of_another_folder_is_used_only_by_name() {
        let moved = session(|it| it.scope.workspace = WorkspaceId("/b".into()));
        assert_eq!(mismatch(&moved, &here()), None);
        assert_eq!(reason(&moved, false, 0).unwrap(), "had another working directory");
    }

    #[test]
    fn a_busy_session_is_not_continued() {
        assert_eq!(reason(&session(|_| {}), true, 0).unwrap(), "is busy with another job");
    }

    #[test]
    fn a_session_expires_after_its_timeout_but_not_when_the_clock_is_set_back() {
        let session = session(|_| {});
        assert_eq!([-3600, 60].map(|second| reason(&session, false, second)), [None, None]);
        assert_eq!(reason(&session, false, 61).unwrap(), "has expired (session.timeout is 1m)");
    }

    #[test]
    fn three_suspect_endings_in_a_row_or_one_rejection_retire_a_session() {
        use SessionHealth::{Healthy, Rejected, Suspect};
        let after = |endings: &[SessionHealth]| {
            let strikes = endings.iter().fold(0, |strikes, health| strikes_after(*health, strikes));
            reason(&Session { strikes, ..session(|_| {}) }, false, 0)
        };
        assert_eq!(after(&[Suspect, Suspect, Healthy, Suspect, Suspect]), None);
        assert_eq!(after(&[Suspect; 3]).unwrap(), "may be why its last job failed");
        assert_eq!(after(&[Rejected]).unwrap(), "may be why its last job failed");
    }
}
