//! The `chat_approvals` table.

use drover_config::AgentName;
use rusqlite::{Result, Row, params};

use super::scope::{ChatScope, IN_SCOPE};
use crate::job::{Approval, ApprovalRecord, ChatAddress, JobId};
use crate::store::columns::{Json, Word, json, word};
use crate::store::tables::Tables;

/// A tool call that is shown at an address, or is to be.
pub(crate) struct ShownApproval {
    pub seq: i64,
    pub id: String,
    pub job: JobId,
    pub agent: AgentName,
    pub address: ChatAddress,
    pub decision: Option<ApprovalRecord>,
    pub job_is_running: bool,
}

impl Tables<'_> {
    pub fn show_approval(&self, approval: &Approval, address: &ChatAddress) -> Result<()> {
        let params = params![
            approval.id,
            Word(&approval.job_id),
            Word(&approval.agent),
            Json(address),
            Json(approval)
        ];
        self.sql
            .execute("INSERT OR IGNORE INTO chat_approvals VALUES (NULL, ?, ?, ?, ?, ?)", params)
            .map(drop)
    }

    pub fn shown_approvals(&self, scope: &ChatScope) -> Result<Vec<ShownApproval>> {
        let sql = format!(
            "SELECT own.seq, own.id, job, own.agent, address, jobs.status IS 'running' AS is_running,
                    (SELECT value FROM json_each(jobs.approvals) WHERE value ->> 'id' = own.id) AS decision
             FROM chat_approvals AS own LEFT JOIN jobs ON jobs.id = job WHERE {IN_SCOPE} ORDER BY own.seq"
        );
        let read = |row: &Row| {
            Ok(ShownApproval {
                seq: row.get("seq")?,
                id: row.get("id")?,
                job: word(row, "job")?,
                agent: word(row, "agent")?,
                address: json(row, "address")?,
                decision: json(row, "decision")?,
                job_is_running: row.get("is_running")?,
            })
        };
        self.sql.prepare_cached(&sql)?.query_map([Json(scope)], read)?.collect()
    }

    /// The call as JSON, which can take 4 MiB.
    pub fn shown_call(&self, seq: i64) -> Result<String> {
        self.sql.query_row("SELECT call FROM chat_approvals WHERE seq = ?", [seq], |row| row.get(0))
    }

    pub(super) fn close_approval(&self, seq: i64) -> Result<()> {
        self.sql.execute("DELETE FROM chat_approvals WHERE seq = ?", [seq]).map(drop)
    }
}
