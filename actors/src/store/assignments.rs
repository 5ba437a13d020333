//! The `assignments` table.

use rusqlite::{Params, Result, params};

use super::columns::{Json, Word, json};
use super::tables::Tables;
use crate::job::{Assignment, Phase};

impl Tables<'_> {
    /// Stores the next version of an assignment. False if that is not the next, or if another agent has its labelling.
    pub fn save_assignment(&self, assignment: &Assignment) -> Result<bool> {
        let Assignment { repo, number, agent, version, labelling, phase, subject, .. } = assignment;
        let is_open = *phase != Phase::Closed;
        let values = params![
            repo,
            number.cast_signed(),
            Word(agent),
            version,
            labelling.to_string(),
            is_open,
            Word(subject),
            Word(assignment.job()),
            Json(assignment)
        ];
        let sql = match version {
            1 => "INSERT OR IGNORE INTO assignments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            _ => {
                "UPDATE OR IGNORE assignments SET version = ?4, labelling = ?5, is_open = ?6, subject = ?7, job = ?8, record = ?9
                 WHERE repo = ?1 AND number = ?2 AND agent = ?3 AND version = ?4 - 1"
            }
        };
        let is_saved = self.sql.execute(sql, values)? > 0;
        // It may have outlasted its jobs for this assignment's sake.
        if !is_open && let Some(session) = self.latest_session(agent, Some(subject))? {
            self.forget_session(&session.id.to_string())?;
        }
        Ok(is_saved)
    }

    /// The agent's assignments in a repository that are not closed, oldest issue first.
    pub fn open_assignments(&self, agent: &str, repo: &str) -> Result<Vec<Assignment>> {
        self.assignments_where("is_open AND agent = ? AND +repo = ? ORDER BY number", [agent, repo])
    }

    /// Every agent's assignment for one issue.
    pub fn assignments_of_issue(&self, repo: &str, number: u64) -> Result<Vec<Assignment>> {
        self.assignments_where("repo = ? AND number = ?", params![repo, number.cast_signed()])
    }

    /// Whether the agent has one for an issue of this number, in any repository.
    pub fn has_assignment(&self, agent: &str, number: u64) -> Result<bool> {
        let sql = "SELECT 1 FROM assignments WHERE agent = ? AND number = ?";
        self.sql.prepare_cached(sql)?.exists(params![agent, number.cast_signed()])
    }

    /// Closes all, without a word on their issues.
    pub fn abandon_assignments(&self) -> Result<()> {
        for open in self.assignments_where("is_open", [])? {
            self.save_assignment(&Assignment { phase: Phase::Closed, version: open.version + 1, ..open })?;
        }
        Ok(())
    }

    fn assignments_where(&self, condition: &str, params: impl Params) -> Result<Vec<Assignment>> {
        let sql = format!("SELECT record FROM assignments WHERE {condition}");
        self.sql.prepare_cached(&sql)?.query_map(params, |row| json(row, "record"))?.collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::job::Assignment;
    use crate::store::Store;
    use crate::testing::TestFleet;

    #[tokio::test]
    async fn a_labelling_goes_to_one_agent_and_a_stale_write_is_refused() {
        let fleet = TestFleet::new("", &[("a", "work_source: {type: github, repo: team/app, poll: 1m}")]);
        let source = fleet.agent("a").work_source.clone().unwrap();
        let store = Store::open(&fleet.state, false).unwrap();
        for (agent, labelling, version, is_saved) in [
            ("a", 7, 1, true),
            ("a", 7, 1, false),
            ("b", 7, 1, false),
            ("a", 7, 2, true),
            ("a", 7, 2, false),
            ("b", 8, 1, true),
            ("a", 8, 3, false),
            ("a", 9, 3, true),
        ] {
            let assignment =
                Assignment { version, ..Assignment::new(&agent.into(), &source, (1, 1), labelling, None) };
            let saved = store.transact(move |tables| tables.save_assignment(&assignment)).await.unwrap();
            assert_eq!(saved, is_saved, "{agent} {labelling} {version}");
        }
    }
}
