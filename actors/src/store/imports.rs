//! Rows for the history that is taken over from herdctl.

use std::fs;

use drover_config::{AgentName, RuntimeKind, SealedText};
use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::{Result, params};
use uuid::Uuid;

use super::columns::{Json, Time, Word};
use super::jobs::prompt_start;
use super::tables::Tables;
use crate::job::{
    ExitReason, JobId, LaunchOptions, LogLine, Place, Session, SessionChoice, SessionScope, TriggerType,
};
use crate::usage::Usage;

/// A job that has ended, under herdctl.
pub(crate) struct ImportedJob {
    pub id: JobId,
    pub agent: AgentName,
    pub schedule: Option<String>,
    pub trigger_type: TriggerType,
    pub reason: ExitReason,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// The day that its cost is booked on.
    pub day: Date,
    pub runtime: RuntimeKind,
    pub place: Option<Place>,
    pub session_id: Option<Uuid>,
    pub forked_from: Option<Uuid>,
    pub usage: Option<Usage>,
    pub summary: Option<String>,
    pub error: Option<String>,
    pub prompt: SealedText,
    pub log: Vec<LogLine>,
}

impl Tables<'_> {
    pub fn has_import(&self) -> Result<bool> {
        self.sql.prepare("SELECT 1 FROM imports WHERE source = 'herdctl'")?.exists([])
    }

    /// Records an import from `source`. False if there has been one.
    pub fn begin_import(&self, source: &str) -> Result<bool> {
        Ok(self.sql.execute("INSERT OR IGNORE INTO imports VALUES (?)", [source])? > 0)
    }

    /// Stores the job with its log and its cost. False if its id is taken.
    pub fn import_job(&self, job: &ImportedJob) -> Result<bool> {
        let mut insert = self.sql.prepare_cached(
            "INSERT OR IGNORE INTO jobs (id, agent, schedule, due_at, trigger_type, imported, status, exit_reason,
                 created_at, started_at, finished_at, runtime, sandbox, session_id, forked_from, usage, options,
                 summary, error, prompt_start)
             VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?8, ?8, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        )?;
        let inserted = insert.execute(params![
            Word(&job.id),
            Word(&job.agent),
            job.schedule,
            (job.trigger_type == TriggerType::Schedule).then_some(Time(job.started_at)),
            Word(job.trigger_type),
            Word(job.reason.status()),
            Word(job.reason),
            Time(job.started_at),
            Time(job.finished_at),
            Word(job.runtime),
            Word(job.place),
            Word(job.session_id),
            Word(job.forked_from),
            Json(&job.usage),
            Json(LaunchOptions::new(SessionChoice::Fresh)),
            job.summary,
            job.error,
            prompt_start(&job.prompt),
        ])?;
        if inserted == 0 {
            return Ok(false);
        }
        self.insert_prompt(&job.id, &job.prompt)?;
        let log: String =
            job.log.iter().filter_map(|line| Some(serde_json::to_string(line).ok()? + "\n")).collect();
        fs::write(self.state.log_of(&job.id, true), log)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        if let Some(usage) = &job.usage {
            self.add_spending(job.day, &job.agent, None, usage)?;
        }
        Ok(true)
    }

    /// Gives a session to a conversation. False if another has it, or if one of drover's own jobs has run in it.
    pub fn import_chat_session(&self, session: &Session) -> Result<bool> {
        self.import_session(session, session.last_used_at, 0)?;
        let sql = "UPDATE sessions SET subject = ?1 WHERE id = ?2 AND agent = ?3 AND subject IS NULL
                   AND NOT EXISTS (SELECT 1 FROM jobs WHERE session_id = ?2 AND NOT imported)";
        Ok(self
            .sql
            .execute(sql, params![Word(&session.subject), Word(session.id), Word(&session.scope.agent)])?
            > 0)
    }

    /// Stores the session. False if its id is taken.
    pub fn import_session(&self, session: &Session, created_at: Timestamp, job_count: u32) -> Result<bool> {
        let SessionScope { agent, runtime, place, workspace } = &session.scope;
        let inserted = self.sql.execute(
            "INSERT OR IGNORE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, NULL)",
            params![
                Word(session.id),
                Word(agent),
                Word(runtime),
                Word(place),
                workspace.0.to_string_lossy(),
                Time(created_at),
                Time(session.last_used_at),
                job_count
            ],
        )?;
        Ok(inserted > 0)
    }
}
