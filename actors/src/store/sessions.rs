//! The `sessions` table.

use std::collections::HashSet;
use std::path::PathBuf;

use drover_config::{AgentName, RuntimeKind};
use jiff::{SignedDuration, Timestamp};
use rusqlite::{OptionalExtension, Params, Result, Row, params};
use serde::Serialize;
use uuid::Uuid;

use super::columns::{Time, Word, word};
use super::error::StoreError;
use super::history::History;
use super::tables::Tables;
use crate::job::{Place, Session, SessionHealth, SessionScope, Subject, WorkspaceId};
use crate::policy::session::strikes_after;
use crate::support::clock::now;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SessionSummary {
    pub agent_name: AgentName,
    pub session_id: Uuid,
    pub subject: Option<String>,
    pub created_at: Timestamp,
    pub last_used_at: Timestamp,
    pub job_count: u32,
    pub workspace: PathBuf,
    pub runtime: RuntimeKind,
    pub sandbox: Place,
    /// A job is running in it.
    pub busy: bool,
}

impl History {
    /// The most recently used first: `all` of them, or each agent's latest.
    pub fn sessions(
        &self,
        agent: Option<&str>,
        all: bool,
    ) -> std::result::Result<Vec<SessionSummary>, StoreError> {
        let sql = "SELECT *, id IN (SELECT session_id FROM jobs WHERE status = 'running' AND session_id IS NOT NULL) AS busy
                   FROM sessions WHERE ?1 IS NULL OR agent = ?1 ORDER BY last_used_at DESC, rowid DESC";
        let summary = |row: &Row| {
            let Session { id, scope, last_used_at, .. } = read_session(row)?;
            Ok(SessionSummary {
                agent_name: scope.agent,
                session_id: id,
                subject: row.get("subject")?,
                created_at: row.get::<_, Time>("created_at")?.0,
                last_used_at,
                job_count: row.get("job_count")?,
                workspace: scope.workspace.0,
                runtime: scope.runtime,
                sandbox: scope.place,
                busy: row.get("busy")?,
            })
        };
        let mut found: Vec<_> =
            self.read(|tables| tables.sql.prepare(sql)?.query_map([agent], summary)?.collect())?;
        let mut agents = HashSet::new();
        found.retain(|session| agents.insert(session.agent_name.clone()) || all);
        Ok(found)
    }
}

impl Tables<'_> {
    pub(super) fn use_session(&self, session: &Session) -> Result<()> {
        let SessionScope { agent, runtime, place, workspace } = &session.scope;
        self.sql.execute(
            "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, 1, 0, ?7)
             ON CONFLICT DO UPDATE SET working_directory = ?5, last_used_at = ?6, job_count = job_count + 1,
                                       subject = coalesce(subject, ?7)
             WHERE agent = ?2",
            params![
                Word(session.id),
                Word(agent),
                Word(runtime),
                Word(place),
                workspace.0.to_string_lossy(),
                Time(session.last_used_at),
                Word(&session.subject)
            ],
        )?;
        Ok(())
    }

    pub(super) fn note_health(&self, id: Uuid, health: SessionHealth) -> Result<()> {
        let Some(session) = self.session(&id.to_string())? else { return Ok(()) };
        let sql = "UPDATE sessions SET strikes = ? WHERE id = ?";
        self.sql.execute(sql, params![strikes_after(health, session.strikes), Word(id)]).map(drop)
    }

    /// The latest session of this subject, or else of those that have none.
    pub fn latest_session(&self, agent: &str, subject: Option<&Subject>) -> Result<Option<Session>> {
        // One that was used in the future was used under a clock that was wrong.
        let soon = Time(now() + SignedDuration::from_mins(10));
        self.session_where(
            "agent = ? AND subject IS ? ORDER BY last_used_at > ?, last_used_at DESC, rowid DESC",
            params![agent, Word(subject), soon],
        )
    }

    pub fn session(&self, id: &str) -> Result<Option<Session>> {
        self.session_where("id = lower(?)", [id])
    }

    fn session_where(&self, condition: &str, params: impl Params) -> Result<Option<Session>> {
        let sql = format!("SELECT * FROM sessions WHERE {condition} LIMIT 1");
        self.sql.prepare_cached(&sql)?.query_row(params, read_session).optional()
    }
}

fn read_session(row: &Row) -> Result<Session> {
    let scope = SessionScope {
        agent: word(row, "agent")?,
        runtime: word(row, "runtime")?,
        place: word(row, "place")?,
        workspace: WorkspaceId(word(row, "working_directory")?),
    };
    Ok(Session {
        id: word(row, "id")?,
        scope,
        subject: word(row, "subject")?,
        last_used_at: row.get::<_, Time>("last_used_at")?.0,
        strikes: row.get("strikes")?,
    })
}
