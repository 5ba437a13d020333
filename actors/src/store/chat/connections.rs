//! The `chat_connections` table.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, Row, params};
use serde::{Deserialize, Serialize};

use crate::store::columns::{Json, Time, json, time};
use crate::store::tables::Tables;

/// What a connection carries over to the next start.
#[derive(Default)]
pub(crate) struct ConnectionRecord {
    /// Every message up to this time has been dealt with.
    pub heard_until: Option<Timestamp>,
    pub session: Option<GatewaySession>,
    pub identifies: Vec<Timestamp>,
}

/// A session on Discord's gateway, which a new socket can resume.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GatewaySession {
    pub id: String,
    pub sequence: u64,
    pub url: String,
}

impl Tables<'_> {
    pub fn chat_connection(&self, bot: &str) -> Result<ConnectionRecord> {
        let read = |row: &Row| {
            let (session, identifies) = (json(row, "session")?, json(row, "identifies")?);
            Ok(ConnectionRecord { heard_until: time(row, "heard_until")?, session, identifies })
        };
        let found = self.sql.query_row("SELECT * FROM chat_connections WHERE bot = ?", [bot], read);
        Ok(found.optional()?.unwrap_or_default())
    }

    pub(super) fn save_checkpoint(
        &self,
        bot: &str,
        heard_until: Timestamp,
        session: Option<&GatewaySession>,
    ) -> Result<()> {
        let sql = "INSERT INTO chat_connections (bot, heard_until, session) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET heard_until = ?2, session = ?3";
        self.sql.execute(sql, params![bot, Time(heard_until), Json(session)]).map(drop)
    }

    pub(super) fn save_identifies(&self, bot: &str, times: &[Timestamp]) -> Result<()> {
        let sql = "INSERT INTO chat_connections (bot, identifies) VALUES (?1, ?2)
                   ON CONFLICT DO UPDATE SET identifies = ?2";
        self.sql.execute(sql, params![bot, Json(times)]).map(drop)
    }
}
