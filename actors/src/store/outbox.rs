//! The `hooks` table.

use std::path::PathBuf;
use std::sync::Arc;

use drover_config::{AgentName, HookEvent, SealedText};
use rusqlite::{Result, Row, params};

use super::columns::{Json, Word, json, word};
use super::tables::Tables;
use crate::job::{HookStatus, JobId};

/// A job's hooks as JSON, for a query on `jobs`.
pub(super) const HOOK_RESULTS: &str = "(
    SELECT json_group_array(json_object(
        'name', name, 'type', type, 'event', event, 'status', hooks.status, 'attempts', attempts, 'detail', detail
    ) ORDER BY hooks.id) FROM hooks WHERE job = jobs.id
)";

/// A hook on its way into the outbox.
pub(crate) struct NewHook {
    pub name: String,
    pub kind: &'static str,
    pub event: HookEvent,
    pub required: bool,
    /// Its target and payload, or else why it is skipped.
    pub target: std::result::Result<(HookTarget, Arc<str>), String>,
}

#[derive(Clone)]
pub(crate) struct HookTarget {
    pub directory: PathBuf,
    /// A `HookAction` as JSON.
    pub action: SealedText,
}

/// A hook in the outbox. Its payload stays on disk until it is sent.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub id: i64,
    pub job: JobId,
    pub agent: AgentName,
    pub name: String,
    pub required: bool,
    pub target: HookTarget,
}

impl Tables<'_> {
    /// Stores a job's hooks, and returns those that are to be delivered.
    pub fn add_hooks(&self, job: &JobId, hooks: Vec<NewHook>) -> Result<Vec<Delivery>> {
        let mut first = None;
        for NewHook { name, kind, event, required, target } in hooks {
            let status = if target.is_ok() { HookStatus::Pending } else { HookStatus::Skipped };
            let (why, target) = (target.as_ref().err(), target.as_ref().ok());
            self.sql.execute(
                "INSERT INTO hooks (job, name, type, event, required, status, detail, directory, action, payload)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    Word(job),
                    name,
                    kind,
                    Word(event),
                    required,
                    Word(status),
                    why,
                    target.map(|(target, _)| target.directory.to_string_lossy()),
                    target.map(|(target, _)| Json(&target.action)),
                    target.map(|(_, payload)| &**payload)
                ],
            )?;
            first.get_or_insert(self.sql.last_insert_rowid());
        }
        first.map_or(Ok(Vec::new()), |first| self.outbox(first))
    }

    /// The pending hooks, from the id `first` on.
    pub fn outbox(&self, first: i64) -> Result<Vec<Delivery>> {
        let sql = "SELECT hooks.id, job, name, required, directory, action, agent
                   FROM hooks JOIN jobs ON jobs.id = job
                   WHERE hooks.status = 'pending' AND hooks.id >= ? ORDER BY hooks.id";
        let delivery = |row: &Row| {
            let target = HookTarget { directory: word(row, "directory")?, action: json(row, "action")? };
            let (job, agent) = (word(row, "job")?, word(row, "agent")?);
            Ok(Delivery {
                id: row.get("id")?,
                job,
                agent,
                name: row.get("name")?,
                required: row.get("required")?,
                target,
            })
        };
        self.sql.prepare_cached(sql)?.query_map([first], delivery)?.collect()
    }

    pub fn hook_payload(&self, id: i64) -> Result<String> {
        self.sql.query_row("SELECT payload FROM hooks WHERE id = ?", [id], |row| row.get(0))
    }

    pub fn record_attempt(&self, id: i64, status: HookStatus, detail: &str) -> Result<()> {
        let sql = "UPDATE hooks SET status = ?, detail = ?, attempts = attempts + 1 WHERE id = ?";
        self.sql.execute(sql, params![Word(status), detail, id])?;
        let sql = "UPDATE hooks SET directory = NULL, action = NULL, payload = NULL WHERE id = ? AND status != 'pending'";
        self.sql.execute(sql, [id]).map(drop)
    }
}
