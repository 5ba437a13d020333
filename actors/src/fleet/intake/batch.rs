//! The one way into the queue for a job that is asked for.

use drover_config::{Agent, AgentName};

use super::submission::{Source, Submission};
use crate::fleet::budgets;
use crate::fleet::context::Context;
use crate::fleet::jobs::JobTable;
use crate::job::{Assignment, Job, JobId, QueuedJob};
use crate::policy::queue;
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{ChatWrite, CursorMove, InboxEntry, NewJob, QueryResult, StoreError, Tables};

/// Submissions that join the queue in one transaction.
pub(super) struct Batch<'a> {
    context: &'a Context,
    jobs: &'a mut JobTable,
    entries: Vec<Entry>,
}

enum Entry {
    Requested(NewJob),
    Rerun(NewJob),
    /// A scheduled run. It has no job if it is skipped.
    Scheduled(AgentName, CursorMove, Option<NewJob>),
    Assigned(Box<Assignment>, NewJob),
    Chat(Box<InboxEntry>, Vec<ChatWrite>, NewJob),
}

impl<'a> Batch<'a> {
    pub fn new(context: &'a Context, jobs: &'a mut JobTable) -> Self {
        Self { context, jobs, entries: Vec::new() }
    }

    /// Why `agent` may not have another job, with those in the batch counted.
    pub async fn refusal(&self, agent: &Agent) -> Result<Option<Refusal>, StoreError> {
        let (queue, added) = (self.jobs.queue(), self.entries.iter().filter_map(Entry::job));
        let counts = queue::Counts {
            of_agent: queue.counts_of(&agent.name).all
                + added.clone().filter(|job| job.agent == agent.name).count(),
            total: queue.len() + added.count(),
            agents_in_fleet: self.context.config().agents.len(),
        };
        let limits = self.context.config().settings.limits;
        if let Some(why) = queue::refusal(counts, limits.queue, limits.queue_per_agent) {
            return Ok(Some(RefusalCode::QueueFull.because(why)));
        }
        Ok(match budgets::left_today(self.context, agent).await? {
            Some(left) if left.is_spent() => Some(RefusalCode::BudgetSpent.because(left.to_string())),
            _ => None,
        })
    }

    pub fn add(&mut self, submission: Submission) {
        let source = submission.source.clone();
        let job = submission.into_job(self.context.config());
        self.entries.push(match source {
            Source::Schedule(cursor) => Entry::Scheduled(job.queued.agent.clone(), cursor, Some(job)),
            Source::Issue { assignment, .. } => Entry::Assigned(assignment, job),
            Source::Chat { entry, writes, .. } => Entry::Chat(entry, writes, job),
            _ => Entry::Requested(job),
        });
    }

    pub fn add_rerun(&mut self, job: NewJob) {
        self.entries.push(Entry::Rerun(job));
    }

    /// Adds a scheduled run that has no job.
    pub fn move_cursor(&mut self, agent: AgentName, cursor: CursorMove) {
        self.entries.push(Entry::Scheduled(agent, cursor, None));
    }

    /// Stores the batch, and then queues its jobs. Returns them, without those whose key was taken.
    pub async fn commit(self) -> Result<Vec<Job>, StoreError> {
        let entries = self.entries;
        let store_all = move |tables: &Tables| {
            entries.into_iter().filter_map(|entry| entry.store(tables).transpose()).collect()
        };
        let (queued, stored): (Vec<_>, Vec<_>) = self.context.store().transact(store_all).await?;
        self.jobs.enqueue(queued);
        Ok(stored)
    }
}

impl Entry {
    fn job(&self) -> Option<&QueuedJob> {
        match self {
            Self::Requested(job)
            | Self::Rerun(job)
            | Self::Assigned(_, job)
            | Self::Chat(_, _, job)
            | Self::Scheduled(_, _, Some(job)) => Some(&job.queued),
            Self::Scheduled(_, _, None) => None,
        }
    }

    fn store(self, tables: &Tables) -> QueryResult<Option<(QueuedJob, Job)>> {
        let job = match self {
            Self::Requested(job) => job,
            Self::Rerun(job) => {
                tables.set_cancelled(&job.queued.run, false)?;
                tables.reopen_chat_message(&job.queued.run)?;
                job
            }
            Self::Assigned(assignment, job) => {
                // If the job's id is taken, the next poll comes with another.
                if tables.job(&job.queued.id)?.is_some() || !tables.save_assignment(&assignment)? {
                    return Ok(None);
                }
                job
            }
            Self::Chat(entry, writes, job) => {
                let job = with_free_id(tables, job)?;
                if !tables.add_chat_message(&entry, Some(&job.queued.id))? {
                    return Ok(None);
                }
                tables.write_chat(&writes)?;
                job
            }
            Self::Scheduled(agent, cursor, job) => {
                // Things may have moved on while a gate ran, or while the agent restarted.
                let record = tables.schedule(&agent, &cursor.schedule)?;
                if record.paused || record.busy {
                    return Ok(None);
                }
                tables.advance(&agent, &cursor)?;
                let Some(job) = job else { return Ok(None) };
                with_free_id(tables, job)?
            }
        };
        if !tables.insert_job(&job)? {
            return Ok(None);
        }
        let stored = tables.existing_job(&job.queued.id)?;
        Ok(Some((job.queued, stored)))
    }
}

fn with_free_id(tables: &Tables, mut job: NewJob) -> QueryResult<NewJob> {
    while tables.job(&job.queued.id)?.is_some() {
        job.queued.id = JobId::mint();
        job.queued.run = job.queued.id.clone();
    }
    Ok(job)
}
