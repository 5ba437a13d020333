//! The writes that a connector asks for, and the removal of old rows.

use jiff::{SignedDuration, Timestamp};
use rusqlite::Result;

use super::connections::GatewaySession;
use super::inbox::{Conversation, InboxEntry};
use super::posts::{NewPost, Tried};
use crate::job::{JobId, Progress};
use crate::store::columns::{Time, Word};
use crate::store::tables::Tables;
use crate::support::clock::now;

/// How long posts and messages without a job are remembered. No service delivers a message again after that.
const MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone)]
pub(crate) enum ChatWrite {
    /// A message that has no job.
    Message(InboxEntry),
    /// The answer of this job to the message with this `seq` is in the outbox.
    Answered(i64, JobId),
    Conversation(Conversation),
    Post(NewPost),
    Tried(i64, Tried),
    /// This version of a post is delivered, or is given up on.
    Settled {
        seq: i64,
        version: u32,
        remote_id: Option<String>,
    },
    /// The end of the approval with this `seq` is in the outbox.
    Decided(i64),
    Warning(JobId, String),
    Checkpoint {
        bot: String,
        heard_until: Timestamp,
        session: Option<GatewaySession>,
    },
    Identifies {
        bot: String,
        times: Vec<Timestamp>,
    },
}

impl Tables<'_> {
    pub fn write_chat(&self, writes: &[ChatWrite]) -> Result<()> {
        writes.iter().try_for_each(|write| match write {
            ChatWrite::Message(entry) => self.add_chat_message(entry, None).map(drop),
            ChatWrite::Answered(seq, job) => self.close_chat_message(*seq, job),
            ChatWrite::Conversation(conversation) => self.save_conversation(conversation),
            ChatWrite::Post(post) => self.put_post(post),
            ChatWrite::Tried(seq, tried) => self.note_try(*seq, tried),
            ChatWrite::Settled { seq, version, remote_id } => {
                self.settle_post(*seq, *version, remote_id.as_deref())
            }
            ChatWrite::Decided(seq) => self.close_approval(*seq),
            ChatWrite::Warning(job, text) => self.warn_once(job, text),
            ChatWrite::Checkpoint { bot, heard_until, session } => {
                self.save_checkpoint(bot, *heard_until, session.as_ref())?;
                self.forget_old_chat()
            }
            ChatWrite::Identifies { bot, times } => self.save_identifies(bot, times),
        })
    }

    /// Gives up all that is still to be shown.
    pub fn abandon_chat(&self) -> Result<()> {
        self.sql.execute_batch(
            "UPDATE chat_messages SET is_open = 0 WHERE is_open; UPDATE chat_posts SET is_pending = 0 WHERE is_pending;
             DELETE FROM chat_approvals; UPDATE chat_connections SET heard_until = NULL, session = NULL",
        )
    }

    /// Removes what the job has left. Its message stays, so that it is not taken again.
    pub(in crate::store) fn forget_chat_of(&self, job: &JobId) -> Result<()> {
        let sql = "UPDATE chat_messages SET job = NULL, is_open = 0 WHERE job = ?";
        self.sql.prepare_cached(sql)?.execute([Word(job)])?;
        let sql = "DELETE FROM chat_posts WHERE job = ? AND NOT is_pending";
        self.sql.prepare_cached(sql)?.execute([Word(job)])?;
        let sql = "UPDATE chat_posts SET job = NULL WHERE job = ?";
        self.sql.prepare_cached(sql)?.execute([Word(job)]).map(drop)
    }

    fn warn_once(&self, job: &JobId, text: &String) -> Result<()> {
        match self.job_without_prompt("id = ?", [Word(job)])? {
            Some(known) if !known.warnings.contains(text) => {
                self.record_progress(job, &Progress::Warning(text.clone()))
            }
            _ => Ok(()),
        }
    }

    fn forget_old_chat(&self) -> Result<()> {
        let before = Time(now() - MEMORY);
        self.sql.execute("DELETE FROM chat_messages WHERE received_at < ? AND job IS NULL", [&before])?;
        let sql = "DELETE FROM chat_posts WHERE changed_at < ? AND job IS NULL AND NOT is_pending";
        self.sql.execute(sql, [before]).map(drop)
    }
}
