//! The `jobs` table.

use drover_config::{RuntimeKind, SealedText};
use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::{OptionalExtension, Result, Row, params};
use uuid::Uuid;

use super::columns::{Json, Time, Word, json, word};
use super::records::PROMPT;
use super::tables::Tables;
use crate::job::{
    CredentialProblem, Denial, ExitReason, Job, JobId, LaunchOptions, Lineage, Outcome, PlannedStage,
    Progress, QueuedJob, SessionChoice, TriggerType,
};
use crate::usage::Usage;

/// The most decisions that a job's record holds. Its log has them all.
const MAX_APPROVALS: u32 = 1000;

pub(crate) struct NewJob {
    pub queued: QueuedJob,
    pub trigger_type: TriggerType,
    pub created_at: Timestamp,
    pub due_at: Option<Timestamp>,
    pub delivery: Option<String>,
    pub runtime: RuntimeKind,
    pub prompt: SealedText,
    /// The digest of the key that its request came with.
    pub idempotency_key: Option<String>,
    /// `None` if it begins a run.
    pub lineage: Option<Lineage>,
    /// The stages that its run is to have from now on. `None` leaves them as they are.
    pub stages: Option<Vec<PlannedStage>>,
}

impl Tables<'_> {
    /// Stores a pending job. False if its id, or its scheduled run, is already taken.
    pub fn insert_job(&self, job: &NewJob) -> Result<bool> {
        let QueuedJob { id, agent, schedule, subject, options, run } = &job.queued;
        let lineage = job.lineage.as_ref();
        let mut insert = self.sql.prepare_cached(
            "INSERT INTO jobs (id, agent, schedule, due_at, trigger_type, status, created_at, runtime, options, prompt_start, delivery,
                               subject, idempotency_key, parent_id, first_job, stage, item, attempt)
             VALUES (?, ?, ?, ?, ?, 'pending', ?, ?, ?, ?, ?, ?, ?, ?, ?14, ?15, ?16,
                     (SELECT count(*) + 1 FROM jobs WHERE run_id = ?14 AND stage = ?15 AND item IS ?16))
             ON CONFLICT DO NOTHING",
        )?;
        let inserted = insert.execute(params![
            Word(id),
            Word(agent),
            schedule,
            job.due_at.map(Time),
            Word(job.trigger_type),
            Time(job.created_at),
            Word(job.runtime),
            Json(options),
            prompt_start(&job.prompt),
            job.delivery,
            Word(subject),
            job.idempotency_key,
            Word(lineage.map(|lineage| &lineage.parent)),
            Word(lineage.map(|_| run)),
            lineage.map_or(0, |lineage| lineage.stage),
            lineage.and_then(|lineage| lineage.item),
        ])?;
        if inserted == 0 {
            return Ok(false);
        }
        self.insert_prompt(id, &job.prompt)?;
        if let Some(stages) = &job.stages {
            let sql = "INSERT OR REPLACE INTO runs (id, stages) VALUES (?, ?)";
            self.sql.execute(sql, params![Word(run), Json(stages)])?;
        }
        Ok(true)
    }

    pub(super) fn insert_prompt(&self, job: &JobId, prompt: &SealedText) -> Result<()> {
        let sql = "INSERT INTO prompts VALUES ((SELECT seq FROM jobs WHERE id = ?), ?)";
        self.sql.prepare_cached(sql)?.execute(params![Word(job), Json(prompt)]).map(drop)
    }

    /// The queue in the order of acceptance, or only the jobs of one `run` in it.
    pub fn queue(&self, run: Option<&JobId>) -> Result<Vec<QueuedJob>> {
        let sql = "SELECT id, run_id, agent, schedule, subject, options FROM jobs
                   WHERE status = 'pending' AND (?1 IS NULL OR run_id = ?1) ORDER BY seq";
        let queued = |row: &Row| {
            let (id, agent, options) = (word(row, "id")?, word(row, "agent")?, json(row, "options")?);
            Ok(QueuedJob {
                id,
                run: word(row, "run_id")?,
                agent,
                schedule: row.get("schedule")?,
                subject: word(row, "subject")?,
                options,
            })
        };
        self.sql.prepare(sql)?.query_map([Word(run)], queued)?.collect()
    }

    /// Marks a job as running, so that it is never run again. Returns its prompt, and when it first began.
    pub fn launch_job(
        &self,
        id: &JobId,
        runtime: RuntimeKind,
        fork_of: Option<Uuid>,
        (now, day): (Timestamp, Date),
    ) -> Result<(SealedText, Timestamp)> {
        self.sql.query_row(
            &format!(
                "UPDATE jobs SET status = 'running', started_at = coalesce(started_at, ?), day = ?, runtime = ?,
                                 forked_from = coalesce(forked_from, ?)
                 WHERE id = ? AND status = 'pending' RETURNING {PROMPT}, started_at"
            ),
            params![Time(now), Word(day), Word(runtime), Word(fork_of), Word(id)],
            |row| Ok((json(row, "prompt")?, row.get::<_, Time>("started_at")?.0)),
        )
    }

    pub fn record_progress(&self, id: &JobId, progress: &Progress) -> Result<()> {
        let id = Word(id);
        match progress {
            Progress::Container(container) => {
                self.sql.execute("UPDATE jobs SET container_id = ? WHERE id = ?", params![container, id])?
            }
            Progress::Node(node) => {
                self.sql.execute("UPDATE jobs SET node = ? WHERE id = ?", params![node, id])?
            }
            Progress::Launching { place, billing, credential } => self.sql.execute(
                "UPDATE jobs SET sandbox = ?, billing = ?, credential = ? WHERE id = ?",
                params![Word(place), Word(billing), credential, id],
            )?,
            Progress::CredentialProblem(problem) => self
                .sql
                .execute("UPDATE jobs SET credential_problem = ? WHERE id = ?", params![Json(problem), id])?,
            Progress::Metered(usage) => {
                self.sql.execute("UPDATE jobs SET metered = ? WHERE id = ?", params![Json(usage), id])?
            }
            Progress::Blocked(host) => self.sql.execute(
                "UPDATE jobs SET blocked_hosts = json_insert(blocked_hosts, '$[#]', ?1)
                 WHERE id = ?2 AND ?1 NOT IN (SELECT value FROM json_each(blocked_hosts))",
                params![host, id],
            )?,
            Progress::PeakMemory(bytes) => self
                .sql
                .execute("UPDATE jobs SET peak_memory = ? WHERE id = ?", params![bytes.cast_signed(), id])?,
            Progress::Warning(text) => self.sql.execute(
                "UPDATE jobs SET warnings = json_insert(warnings, '$[#]', ?) WHERE id = ?",
                params![text, id],
            )?,
            Progress::Session(session) => {
                // A job that starts `claude` several times counts once.
                let sql = "UPDATE jobs SET session_id = ?1 WHERE id = ?2 AND session_id IS NOT ?1";
                let is_new = self.sql.execute(sql, params![Word(session.id), id])? > 0;
                return if is_new { self.use_session(session) } else { Ok(()) };
            }
            Progress::Changes(changes) => {
                self.sql.execute("UPDATE jobs SET changes = ? WHERE id = ?", params![Json(changes), id])?
            }
            Progress::Verification(result) => self
                .sql
                .execute("UPDATE jobs SET verification = ? WHERE id = ?", params![Json(result), id])?,
            Progress::PullRequest(pull) => self.add_pull_request(pull)?,
            Progress::Approval(record) => self.sql.execute(
                "UPDATE jobs SET approvals = json_insert(approvals, '$[#]', json(?))
                 WHERE id = ? AND json_array_length(approvals) < ?",
                params![Json(record), id, MAX_APPROVALS],
            )?,
            Progress::Message(text) => {
                self.sql.execute("INSERT INTO messages VALUES (?, ?)", params![id, Json(text)])?
            }
        };
        Ok(())
    }

    /// Stores the outcome, and returns the job. The first outcome stands, and a later one gets `None`.
    pub fn finish_job(&self, id: &JobId, outcome: &Outcome, now: Timestamp) -> Result<Option<Job>> {
        self.book_usage(id, outcome, now)?;
        let changed = self.sql.execute(
            "UPDATE jobs SET status = ?, exit_reason = ?, finished_at = ?, error = ?, summary = ?,
                             output = ?, transient = ?
             WHERE id = ? AND status IN ('pending', 'running')",
            params![
                Word(outcome.reason().status()),
                Word(outcome.reason()),
                Time(now),
                outcome.failure.as_ref().map(|failure| &failure.message),
                outcome.summary,
                outcome.output.as_ref().map(Json),
                outcome.failure.as_ref().is_some_and(|failure| failure.is_transient),
                Word(id)
            ],
        )?;
        let job = self.job(id)?.filter(|_| changed > 0);
        job.iter().try_for_each(|job| self.tally(job))?;
        Ok(job)
    }

    /// Puts a job that has met a usage limit back into the queue.
    pub fn requeue_job(&self, job: &QueuedJob, outcome: &Outcome, now: Timestamp) -> Result<()> {
        self.book_usage(&job.id, outcome, now)?;
        let sql = "UPDATE jobs SET status = 'pending', options = ? WHERE id = ?";
        self.sql.execute(sql, params![Json(&job.options), Word(&job.id)]).map(drop)
    }

    /// Puts a job that a crash cut off back into the queue, to publish its change. `spending` is booked only the
    /// first time.
    pub fn requeue_to_publish(&self, id: &JobId, spending: &Outcome, now: Timestamp) -> Result<()> {
        let sql = "SELECT options FROM jobs WHERE id = ?";
        let mut options: LaunchOptions = self.sql.query_row(sql, [Word(id)], |row| json(row, "options"))?;
        if !options.only_publishes {
            self.book_usage(id, spending, now)?;
        }
        options.switch_session(SessionChoice::Fresh);
        (options.only_publishes, options.waited) = (true, None);
        let sql = "UPDATE jobs SET status = 'pending', options = ? WHERE id = ?";
        self.sql.execute(sql, params![Json(options), Word(id)]).map(drop)
    }

    /// Books what a running job has used since its launch.
    fn book_usage(&self, id: &JobId, outcome: &Outcome, now: Timestamp) -> Result<()> {
        let read = |row: &Row| {
            let (mut usage, mut denials): (Option<Usage>, Vec<Denial>) =
                (json(row, "usage")?, json(row, "permission_denials")?);
            if let Some(more) = Usage::settle(outcome.usage.clone(), json(row, "metered")?) {
                self.add_spending(
                    word(row, "day")?,
                    &row.get::<_, String>("agent")?,
                    word(row, "billing")?,
                    &more,
                )?;
                usage.get_or_insert_default().add(&more);
            }
            denials.extend_from_slice(&outcome.denials);
            Ok((usage, denials))
        };
        let sql = "SELECT agent, day, billing, usage, metered, permission_denials FROM jobs
                   WHERE id = ? AND status = 'running'";
        let Some((usage, denials)) = self.sql.query_row(sql, [Word(id)], read).optional()? else {
            return Ok(());
        };
        self.sql.execute(
            "UPDATE jobs SET usage = ?, metered = NULL, permission_denials = ? WHERE id = ?",
            params![Json(usage), Json(denials), Word(id)],
        )?;
        outcome.session.into_iter().try_for_each(|(session, health)| self.note_health(session, health))?;
        let sql =
            "UPDATE sessions SET last_used_at = ? WHERE id = (SELECT session_id FROM jobs WHERE id = ?)";
        self.sql.execute(sql, params![Time(now), Word(id)]).map(drop)
    }

    pub fn job(&self, id: &JobId) -> Result<Option<Job>> {
        self.job_where("id = ?", [Word(id)])
    }

    /// As [`Self::job`], for one that must be there.
    pub fn existing_job(&self, id: &JobId) -> Result<Job> {
        self.job(id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    pub fn job_for_key(&self, agent: &str, idempotency_key: &str) -> Result<Option<Job>> {
        self.job_where("agent = ? AND idempotency_key = ?", [agent, idempotency_key])
    }

    /// The latest job of a webhook's delivery.
    pub fn job_for_delivery(&self, agent: &str, schedule: &str, delivery: &str) -> Result<Option<Job>> {
        self.job_where(
            "delivery = ? AND +agent = ? AND +schedule = ? ORDER BY seq DESC",
            [delivery, agent, schedule],
        )
    }

    /// What people have sent to the job, oldest first.
    pub fn messages(&self, id: &JobId) -> Result<Vec<SealedText>> {
        let mut query = self.sql.prepare_cached("SELECT text FROM messages WHERE job = ? ORDER BY rowid")?;
        query.query_map([Word(id)], |row| json(row, "text"))?.collect()
    }

    pub fn running_jobs(&self) -> Result<Vec<Job>> {
        self.jobs_where("status = 'running' ORDER BY seq", [])
    }

    /// It has only the start of its prompt.
    pub fn last_finished_job(&self, agent: &str) -> Result<Option<Job>> {
        self.job_without_prompt("agent = ? AND finished_at + 0 IS NOT NULL ORDER BY seq DESC", [agent])
    }

    /// The problem with its credential that the agent's last job failed for, if it did.
    pub fn last_credential_problem(&self, agent: &str) -> Result<Option<CredentialProblem>> {
        let last = self.last_finished_job(agent)?;
        let Some(job) = last.filter(|job| job.exit_reason == Some(ExitReason::Auth)) else { return Ok(None) };
        let sql = "SELECT credential_problem FROM jobs WHERE id = ?";
        self.sql.query_row(sql, [Word(job.id)], |row| json(row, "credential_problem"))
    }

    pub fn last_job_in_session(&self, session: Uuid) -> Result<Option<Job>> {
        self.job_where("session_id = ? ORDER BY started_at DESC, seq DESC", [Word(session)])
    }

    pub fn last_job_in(&self, container: &str) -> Result<Option<Job>> {
        self.job_where("container_id = ? ORDER BY started_at DESC", [container])
    }

    /// The highest peak among an agent's last 50 jobs, and whether that job ran out of memory.
    pub fn peak_memory(&self, agent: &str) -> Result<Option<(u64, bool)>> {
        let sql = "SELECT peak_memory, exit_reason IS 'out_of_memory'
                   FROM (SELECT peak_memory, exit_reason FROM jobs WHERE agent = ? ORDER BY seq DESC LIMIT 50)
                   WHERE peak_memory IS NOT NULL ORDER BY peak_memory DESC LIMIT 1";
        self.sql
            .prepare_cached(sql)?
            .query_row([agent], |row| Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?)))
            .optional()
    }
}

/// What a list shows of a prompt.
pub(super) fn prompt_start(prompt: &SealedText) -> String {
    prompt.to_string().chars().take(300).collect()
}
