//! Reads a job's record from its row.

use drover_config::{Billing, SealedText};
use rusqlite::{OptionalExtension, Params, Result, Row};

use super::columns::{Time, json, time, word};
use super::outbox::HOOK_RESULTS;
use super::tables::Tables;
use crate::job::{Job, LaunchOptions};
use crate::usage::Usage;

/// The prompt of a row of `jobs`.
pub(super) const PROMPT: &str = "(SELECT text FROM prompts WHERE job = seq) AS prompt";

impl Tables<'_> {
    pub(super) fn job_where(&self, condition: &str, params: impl Params) -> Result<Option<Job>> {
        self.first_job(PROMPT, condition, params)
    }

    /// As [`Self::job_where`], with only the start of its prompt. The whole can be 4 MiB.
    pub(super) fn job_without_prompt(&self, condition: &str, params: impl Params) -> Result<Option<Job>> {
        self.first_job("NULL AS prompt", condition, params)
    }

    pub(super) fn jobs_where(&self, condition: &str, params: impl Params) -> Result<Vec<Job>> {
        let sql = format!("SELECT *, {PROMPT}, {HOOK_RESULTS} AS hooks FROM jobs WHERE {condition}");
        self.sql.prepare_cached(&sql)?.query_map(params, |row| self.read_job(row))?.collect()
    }

    fn first_job(&self, prompt: &str, condition: &str, params: impl Params) -> Result<Option<Job>> {
        let sql = format!("SELECT *, {prompt}, {HOOK_RESULTS} AS hooks FROM jobs WHERE {condition} LIMIT 1");
        self.sql.prepare_cached(&sql)?.query_row(params, |row| self.read_job(row)).optional()
    }

    fn read_job(&self, row: &Row) -> Result<Job> {
        let id = word(row, "id")?;
        let (started_at, finished_at) = (time(row, "started_at")?, time(row, "finished_at")?);
        let milliseconds =
            started_at.zip(finished_at).map(|(start, end)| end.duration_since(start).as_millis().max(0));
        let (usage, billing): (_, Option<Billing>) = (read_usage(row)?, word(row, "billing")?);
        Ok(Job {
            output_file: self.state.log_of(&id, row.get("imported")?),
            id,
            agent: word(row, "agent")?,
            schedule: row.get("schedule")?,
            subject: row.get("subject")?,
            run_id: word(row, "run_id")?,
            parent_id: word(row, "parent_id")?,
            stage: row.get("stage")?,
            item: row.get("item")?,
            attempt: row.get("attempt")?,
            retry_at: json::<LaunchOptions>(row, "options")?.retry.map(|retry| retry.backoff.end),
            status: word(row, "status")?,
            trigger_type: word(row, "trigger_type")?,
            created_at: row.get::<_, Time>("created_at")?.0,
            due_at: time(row, "due_at")?,
            started_at,
            finished_at,
            duration_seconds: milliseconds.map(|milliseconds| milliseconds as f64 / 1000.0),
            exit_reason: word(row, "exit_reason")?,
            summary: row.get("summary")?,
            output: json(row, "output")?,
            error: row.get("error")?,
            transient: row.get("transient")?,
            session_id: word(row, "session_id")?,
            forked_from: word(row, "forked_from")?,
            prompt: match json::<Option<SealedText>>(row, "prompt")? {
                Some(whole) => whole.to_string(),
                None => row.get("prompt_start")?,
            },
            cost_usd: usage.as_ref().map(|usage| usage.total.cost_usd),
            cost_estimated: usage.as_ref().is_some_and(|usage| usage.estimated),
            usage,
            runtime: word(row, "runtime")?,
            billing,
            credential: row.get("credential")?,
            billing_note: billing.map(|billing| billing.note().to_owned()),
            sandbox: word(row, "sandbox")?,
            node: row.get("node")?,
            container_id: row.get("container_id")?,
            permission_denials: json(row, "permission_denials")?,
            blocked_hosts: json(row, "blocked_hosts")?,
            peak_memory_bytes: row.get::<_, Option<i64>>("peak_memory")?.map(i64::cast_unsigned),
            warnings: json(row, "warnings")?,
            approvals: json(row, "approvals")?,
            hooks: json(row, "hooks")?,
            changes: json(row, "changes")?,
            verification: json(row, "verification")?,
            pull_request_url: row.get("pull_request_url")?,
        })
    }
}

/// What has been booked for a job, and what it has used since.
pub(super) fn read_usage(row: &Row) -> Result<Option<Usage>> {
    let mut usage: Option<Usage> = json(row, "usage")?;
    if let Some(metered) = json(row, "metered")? {
        usage.get_or_insert_default().add(&metered);
    }
    Ok(usage)
}
