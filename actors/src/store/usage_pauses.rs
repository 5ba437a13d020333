//! The `holds` table: the accounts that have met a usage limit.

use jiff::Timestamp;
use rusqlite::{Result, params};

use super::columns::Time;
use super::tables::Tables;
use crate::policy::usage_limit::UsagePause;
use crate::usage::Account;

impl Tables<'_> {
    pub fn add_usage_pause(&self, pause: &UsagePause) -> Result<()> {
        let UsagePause { account, model, until, probe_at } = pause;
        let sql = "INSERT OR REPLACE INTO holds VALUES (?, coalesce(?, ''), ?, ?)";
        self.sql.execute(sql, params![account.0, model, Time(*until), Time(*probe_at)]).map(drop)
    }

    pub fn usage_pauses(&self, now: Timestamp) -> Result<Vec<UsagePause>> {
        let pause = |row: &rusqlite::Row| {
            let (until, probe_at) = (row.get::<_, Time>(2)?.0, row.get::<_, Time>(3)?.0);
            Ok(UsagePause { account: Account(row.get(0)?), model: row.get(1)?, until, probe_at })
        };
        let sql = "SELECT account, nullif(model, ''), until, probe_at FROM holds";
        let all: Vec<_> = self.sql.prepare(sql)?.query_map([], pause)?.collect::<Result<_>>()?;
        Ok(all.into_iter().filter(|pause| !pause.is_over(now)).collect())
    }

    pub fn clear_usage_pauses(&self) -> Result<()> {
        self.sql.execute("DELETE FROM holds", []).map(drop)
    }
}
