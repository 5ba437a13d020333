//! Finds jobs by their words and their facts, a page at a time.

use jiff::Timestamp;
use rusqlite::{Result, ToSql, params_from_iter};

use super::columns::{Time, Word, word};
use super::error::StoreError;
use super::failures::{CAUSE, UNRESOLVED};
use super::history::History;
use super::tables::Tables;
use crate::job::{Job, JobId, JobStatus, gist};
use crate::support::text::shorten;

/// Whether a row of `jobs` has completed with something amiss. `?` is a time, and only saves work.
const WARNED: &str = "seq IN (
    SELECT seq FROM jobs INDEXED BY jobs_warned WHERE finished_at >= ? AND status = 'completed'
    AND (warnings != '[]' OR permission_denials != '[]' OR blocked_hosts != '[]')
    UNION ALL
    SELECT seq FROM hooks CROSS JOIN jobs ON jobs.id = job WHERE hooks.status = 'failed' AND jobs.status = 'completed')";

/// How much of its answer a brief job has.
const BRIEF_BYTES: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    pub agent: Option<String>,
    pub status: Option<JobStatus>,
    /// Only jobs that were accepted after this one.
    pub after: Option<JobId>,
}

/// What a job must meet to be listed. The default lets all pass.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobQuery {
    /// Words that its prompt, answer and error must hold between them. `"two words"` is a phrase, and `word*` the
    /// start of a word.
    pub search: Option<String>,
    pub agent: Option<String>,
    pub status: Option<JobStatus>,
    pub subject: Option<String>,
    pub run: Option<JobId>,
    /// It had not ended before this time.
    pub since: Option<Timestamp>,
    /// It was accepted before this time.
    pub until: Option<Timestamp>,
    /// It has failed, and no later attempt has taken its place.
    pub unresolved: bool,
    /// It has failed for the same cause as this job.
    pub cause: Option<JobId>,
    /// It has completed, but with a warning, a denied tool call, a blocked host or a failed hook.
    pub warned: bool,
    /// It has changed files in its clone.
    pub changed: bool,
    /// It was accepted after this job.
    pub after: Option<JobId>,
    /// The page starts below this job. The total is not affected.
    pub before: Option<JobId>,
}

/// A page of the jobs that meet a query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobList {
    /// Newest first.
    pub ids: Vec<JobId>,
    pub total: u32,
    /// The `before` of the next page, if there is one.
    pub next: Option<JobId>,
}

/// Conditions in SQL, with one value for each `?`. An absent one is left out, and not made always true, so that the
/// indexes are used.
#[derive(Default)]
struct Conditions<'a> {
    sql: Vec<String>,
    values: Vec<Box<dyn ToSql + 'a>>,
}

impl History {
    /// The newest `limit` jobs that pass the filter, whole and newest first, and how many pass it.
    pub fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<(Vec<Job>, u32), StoreError> {
        let JobFilter { agent, status, after } = filter.clone();
        self.read(|tables| {
            let list = tables.find(&JobQuery { agent, status, after, ..JobQuery::default() }, limit)?;
            Ok((list.ids.iter().map(|id| tables.existing_job(id)).collect::<Result<_>>()?, list.total))
        })
    }

    pub fn find(&self, query: &JobQuery, limit: u32) -> Result<JobList, StoreError> {
        self.read(|tables| tables.find(query, limit))
    }

    /// The jobs for a table. Each has only the start of its texts, and no output, so that its size is bounded.
    pub fn brief_jobs(&self, ids: &[JobId]) -> Result<Vec<Job>, StoreError> {
        self.read(|tables| {
            let brief = |id| Ok(tables.job_without_prompt("id = ?", [Word(id)])?.map(brief));
            ids.iter().filter_map(|id| brief(id).transpose()).collect()
        })
    }
}

impl Tables<'_> {
    pub fn find(&self, query: &JobQuery, limit: u32) -> Result<JobList> {
        let mut conditions = Conditions::of(query);
        let has_facts = !conditions.sql.is_empty();
        let words = query.search.as_deref().and_then(match_expression);
        // The index of words gives its rows in the order of `seq`, so a page needs only its own.
        let (tables, order) = match words {
            Some(_) => ("words CROSS JOIN jobs ON seq = words.rowid", "words.rowid"),
            None => ("jobs", "seq"),
        };
        let counted = if words.is_some() && !has_facts { "words" } else { tables };
        conditions.add("words MATCH ?", words);
        let count = conditions.select(&format!("count(*) FROM {counted}"));
        let total = self.sql.query_row(&count, params_from_iter(&conditions.values), |row| row.get(0))?;

        conditions
            .add(&format!("{order} < (SELECT seq FROM jobs WHERE id = ?)"), query.before.as_ref().map(Word));
        let select = conditions.select(&format!("id FROM {tables}"));
        let mut page =
            self.sql.prepare(&format!("{select} ORDER BY {order} DESC LIMIT {}", u64::from(limit) + 1))?;
        let ids = page.query_map(params_from_iter(&conditions.values), |row| word(row, "id"))?;
        let mut ids: Vec<_> = ids.collect::<Result<_>>()?;
        let has_more = ids.len() > limit as usize;
        ids.truncate(limit as usize);
        Ok(JobList { next: ids.last().filter(|_| has_more).cloned(), total, ids })
    }
}

impl<'a> Conditions<'a> {
    fn of(query: &'a JobQuery) -> Self {
        let mut all = Self::default();
        all.add("agent = ?", query.agent.as_ref());
        all.add("status = ?", query.status.map(Word));
        all.add("subject = ?", query.subject.as_ref());
        all.add("run_id = ?", query.run.as_ref().map(Word));
        all.add("(finished_at >= ? OR finished_at IS NULL)", query.since.map(Time));
        all.add("created_at < ?", query.until.map(Time));
        let same_cause = format!("status = 'failed' AND {CAUSE} = (SELECT {CAUSE} FROM jobs WHERE id = ?)");
        all.add(&same_cause, query.cause.as_ref().map(Word));
        all.add("seq > coalesce((SELECT seq FROM jobs WHERE id = ?), 0)", query.after.as_ref().map(Word));
        all.sql.extend(query.unresolved.then(|| UNRESOLVED.into()));
        all.add(WARNED, query.warned.then(|| query.since.map_or(i64::MIN, |time| time.as_millisecond())));
        all.sql.extend(query.changed.then(|| "changes ->> 'fileCount' > 0".into()));
        all
    }

    fn add(&mut self, sql: &str, value: Option<impl ToSql + 'a>) {
        if let Some(value) = value {
            self.sql.push(sql.into());
            self.values.push(Box::new(value));
        }
    }

    fn select(&self, what: &str) -> String {
        match self.sql.is_empty() {
            true => format!("SELECT {what}"),
            false => format!("SELECT {what} WHERE {}", self.sql.join(" AND ")),
        }
    }
}

/// A search in the syntax of FTS5. Every term is quoted, so nothing that a person types is an operator or an error.
/// `None` if there are no terms.
fn match_expression(search: &str) -> Option<String> {
    // Phones type curly quotes, and FTS5 stops at a NUL.
    let search = search.replace(['“', '”', '„'], "\"").replace("\"*", "*\"").replace('\0', " ");
    let mut terms = Vec::new();
    for (index, part) in search.split('"').enumerate() {
        match index % 2 {
            0 => terms.extend(part.split_whitespace()),
            _ => terms.extend(Some(part.trim()).filter(|phrase| !phrase.is_empty())),
        }
    }
    let quote = |term: &str| format!("\"{term}\"{}", if term.ends_with('*') { "*" } else { "" });
    (!terms.is_empty()).then(|| terms.into_iter().map(quote).collect::<Vec<_>>().join(" "))
}

fn brief(mut job: Job) -> Job {
    job.summary.iter_mut().for_each(|text| _ = shorten(text, BRIEF_BYTES));
    job.error = job.error.as_deref().map(gist);
    job.output = None;
    job.verification.iter_mut().for_each(|result| result.output = String::new());
    job.permission_denials.truncate(1);
    job.permission_denials.iter_mut().for_each(|denial| denial.input = Default::default());
    job
}
