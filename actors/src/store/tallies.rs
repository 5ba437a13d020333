//! The `tallies` table.

use drover_config::AgentName;
use rusqlite::{Result, Row, params};

use super::columns::{Word, word};
use super::error::StoreError;
use super::history::History;
use super::tables::Tables;
use crate::job::{ExitReason, Job};

/// Jobs of one agent that ended alike, and took about as long.
#[derive(Debug)]
#[non_exhaustive]
pub struct Tally {
    pub agent: AgentName,
    pub exit_reason: ExitReason,
    /// The lowest of [`Self::STEPS`] that none of them took longer than.
    pub within: f64,
    pub jobs: u32,
    pub seconds: f64,
}

impl Tally {
    pub const STEPS: [f64; 10] = [1.0, 5.0, 15.0, 60.0, 180.0, 600.0, 1800.0, 3600.0, 7200.0, f64::INFINITY];
}

impl History {
    pub fn tallies(&self) -> std::result::Result<Vec<Tally>, StoreError> {
        let tally = |row: &Row| {
            let (agent, exit_reason) = (word(row, "agent")?, word(row, "exit_reason")?);
            Ok(Tally {
                agent,
                exit_reason,
                within: row.get("within")?,
                jobs: row.get("jobs")?,
                seconds: row.get("seconds")?,
            })
        };
        self.read(|tables| {
            tables.sql.prepare("SELECT * FROM tallies ORDER BY agent")?.query_map([], tally)?.collect()
        })
    }
}

impl Tables<'_> {
    pub(super) fn tally(&self, job: &Job) -> Result<()> {
        let seconds = job.duration_seconds.unwrap_or(0.0);
        let sql = "INSERT INTO tallies VALUES (?, ?, ?, 1, ?4) ON CONFLICT DO UPDATE SET jobs = jobs + 1, seconds = seconds + ?4";
        let within = Tally::STEPS.into_iter().find(|step| seconds <= *step);
        self.sql
            .prepare_cached(sql)?
            .execute(params![Word(&job.agent), Word(job.exit_reason), within, seconds])
            .map(drop)
    }
}
