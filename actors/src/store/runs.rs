//! The `runs` table, and the jobs of a run taken together.

use drover_config::SealedText;
use rusqlite::{OptionalExtension, Result, Row, params};
use serde_json::Value;

use super::columns::{Word, json, word};
use super::records::{PROMPT, read_usage};
use super::tables::Tables;
use crate::job::{Job, JobId, JobStatus, LaunchOptions, PlannedStage, Run, RunJob, RunStage};
use crate::policy::run::{self, Decision};

const LATEST_ATTEMPT: &str =
    "(run_id, stage, item) IS (SELECT run_id, stage, item FROM jobs WHERE id = ?) ORDER BY attempt DESC";

impl Tables<'_> {
    pub fn run(&self, id: &JobId) -> Result<Option<Run>> {
        let jobs = self.jobs_of_run(id)?;
        let Some(first) = jobs.first() else { return Ok(None) };
        let (is_cancelled, output) = (self.is_cancelled(id)?, self.first_output(id)?);
        let status = run::status(&jobs, is_cancelled);
        let current = || jobs.iter().filter(|job| !job.superseded);
        let mut stages = vec![RunStage { agent: first.agent.clone(), for_each: None, skipped: None }];
        for (number, stage) in (1..).zip(self.stages(id)?) {
            let has_later_job = current().any(|job| job.stage > number);
            let is_passed = status.is_final() || has_later_job;
            let has_failed = current().any(|job| job.stage < number && job.status != JobStatus::Completed);
            let skipped =
                (is_passed && current().all(|job| job.stage != number)).then(|| {
                    match run::decide(&stage, output.as_ref(), has_failed) {
                        Decision::Skip(why) if has_later_job || !is_cancelled => why,
                        _ => "the run was cancelled".into(),
                    }
                });
            stages.push(RunStage { agent: stage.agent, for_each: stage.for_each, skipped });
        }
        Ok(Some(Run {
            id: id.clone(),
            cost_usd: jobs.iter().filter_map(|job| job.cost_usd).fold(0.0, |sum, cost| sum + cost),
            cost_estimated: jobs.iter().any(|job| job.cost_estimated),
            status,
            stages,
            jobs,
        }))
    }

    /// Oldest first.
    pub fn jobs_of_run(&self, run: &JobId) -> Result<Vec<RunJob>> {
        let sql =
            "SELECT id, parent_id, agent, stage, item, attempt, status, exit_reason, usage, metered FROM jobs
                   WHERE run_id = ? ORDER BY seq";
        let mut jobs: Vec<_> =
            self.sql.prepare_cached(sql)?.query_map([Word(run)], read_run_job)?.collect::<Result<_>>()?;
        run::mark_superseded(&mut jobs);
        Ok(jobs)
    }

    pub fn has_unfinished_job(&self, run: &JobId) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs INDEXED BY jobs_unfinished WHERE run_id = ? AND status IN ('pending', 'running')";
        self.sql.prepare_cached(sql)?.exists([Word(run)])
    }

    /// The stages after the run's first job.
    pub fn stages(&self, run: &JobId) -> Result<Vec<PlannedStage>> {
        let mut query = self.sql.prepare_cached("SELECT stages FROM runs WHERE id = ?")?;
        Ok(query.query_row([Word(run)], |row| json(row, "stages")).optional()?.unwrap_or_default())
    }

    /// The output of the latest attempt at the run's first job, if that has completed.
    pub fn first_output(&self, run: &JobId) -> Result<Option<Value>> {
        Ok(self
            .job_without_prompt(LATEST_ATTEMPT, [Word(run)])?
            .filter(|job| job.status == JobStatus::Completed)
            .and_then(|job| job.output))
    }

    /// The latest job of this one's step, which may be itself.
    pub fn latest_attempt(&self, id: &JobId) -> Result<Option<Job>> {
        self.job_where(LATEST_ATTEMPT, [Word(id)])
    }

    /// The `count` jobs of this one's step that came just before it, latest first.
    pub fn attempts_before(&self, id: &JobId, count: u32) -> Result<Vec<Job>> {
        let condition = "(run_id, stage, item) IS (SELECT run_id, stage, item FROM jobs WHERE id = ?1)
                         AND attempt < (SELECT attempt FROM jobs WHERE id = ?1) ORDER BY attempt DESC LIMIT ?2";
        self.jobs_where(condition, params![Word(id), count])
    }

    /// How a job was to be launched, and its prompt.
    pub fn request_of(&self, id: &JobId) -> Result<(LaunchOptions, SealedText)> {
        let sql = format!("SELECT options, {PROMPT} FROM jobs WHERE id = ?");
        self.sql.query_row(&sql, [Word(id)], |row| Ok((json(row, "options")?, json(row, "prompt")?)))
    }

    pub fn is_cancelled(&self, run: &JobId) -> Result<bool> {
        self.sql.prepare_cached("SELECT 1 FROM runs WHERE id = ? AND cancelled")?.exists([Word(run)])
    }

    /// While a run is cancelled, no end of a job adds another to it.
    pub fn set_cancelled(&self, run: &JobId, cancelled: bool) -> Result<()> {
        let sql = "INSERT INTO runs (id, cancelled) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET cancelled = ?2";
        self.sql.execute(sql, params![Word(run), cancelled]).map(drop)
    }

    /// How many jobs are queued: the agent's, and all.
    pub fn queue_lengths(&self, agent: &str) -> Result<(u32, u32)> {
        let sql = "SELECT count(*) FILTER (WHERE agent = ?), count(*) FROM jobs WHERE status = 'pending'";
        self.sql.query_row(sql, [agent], |row| Ok((row.get(0)?, row.get(1)?)))
    }
}

fn read_run_job(row: &Row) -> Result<RunJob> {
    let usage = read_usage(row)?;
    Ok(RunJob {
        id: word(row, "id")?,
        parent_id: word(row, "parent_id")?,
        agent: word(row, "agent")?,
        stage: row.get("stage")?,
        item: row.get("item")?,
        attempt: row.get("attempt")?,
        status: word(row, "status")?,
        exit_reason: word(row, "exit_reason")?,
        cost_usd: usage.as_ref().map(|usage| usage.total.cost_usd),
        cost_estimated: usage.is_some_and(|usage| usage.estimated),
        superseded: false,
    })
}
