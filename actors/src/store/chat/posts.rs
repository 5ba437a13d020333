//! The `chat_posts` table.

use drover_config::AgentName;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, Row, params};
use serde::{Deserialize, Serialize};

use super::scope::{ChatScope, IN_SCOPE};
use crate::job::{ChatAddress, ChatOrigin, JobId, PostContent};
use crate::store::columns::{Json, Time, Word, json, word};
use crate::store::tables::Tables;
use crate::support::clock::now;

/// A post, or a new version of the one with the same `key`.
#[derive(Clone)]
pub(crate) struct NewPost {
    pub key: String,
    pub agent: AgentName,
    pub address: ChatAddress,
    pub job: Option<JobId>,
    pub content: PostContent,
}

pub(crate) struct PendingPost {
    pub seq: i64,
    pub version: u32,
    pub changed_at: Timestamp,
    pub remote_id: Option<String>,
    pub tried: Option<Tried>,
    pub post: NewPost,
}

/// A try at posting a message. Until its result is stored, the message may or may not be there.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tried {
    pub at: Timestamp,
    pub text: String,
}

impl Tables<'_> {
    pub(super) fn put_post(&self, NewPost { key, agent, address, job, content }: &NewPost) -> Result<()> {
        let sql = "INSERT INTO chat_posts VALUES (NULL, ?1, ?2, ?3, ?4, 1, ?5, 1, NULL, NULL, ?6)
                   ON CONFLICT DO UPDATE SET content = ?6, version = version + 1, changed_at = ?5, is_pending = 1
                   WHERE content != ?6";
        let params = params![key, Word(agent), Json(address), Word(job), Time(now()), Json(content)];
        self.sql.prepare_cached(sql)?.execute(params).map(drop)
    }

    /// For each address, the oldest new message and the oldest other change. Neither kind waits for the other.
    pub fn next_posts(&self, scope: &ChatScope) -> Result<Vec<PendingPost>> {
        let sql = format!(
            "SELECT *, min(seq) FROM chat_posts AS own INDEXED BY chat_posts_pending WHERE is_pending AND {IN_SCOPE}
             GROUP BY address, remote_id IS NULL AND content -> 'reaction' IS NULL ORDER BY seq"
        );
        let read = |row: &Row| {
            Ok(PendingPost {
                seq: row.get("seq")?,
                version: row.get("version")?,
                changed_at: row.get::<_, Time>("changed_at")?.0,
                remote_id: row.get("remote_id")?,
                tried: json(row, "tried")?,
                post: NewPost {
                    key: row.get("key")?,
                    agent: word(row, "agent")?,
                    address: json(row, "address")?,
                    job: word(row, "job")?,
                    content: json(row, "content")?,
                },
            })
        };
        self.sql.prepare_cached(&sql)?.query_map([Json(scope)], read)?.collect()
    }

    pub(super) fn note_try(&self, seq: i64, tried: &Tried) -> Result<()> {
        self.sql.execute("UPDATE chat_posts SET tried = ? WHERE seq = ?", params![Json(tried), seq]).map(drop)
    }

    /// Takes the post out of the outbox, unless it has a later version by now.
    pub(super) fn settle_post(&self, seq: i64, version: u32, remote_id: Option<&str>) -> Result<()> {
        let sql =
            "UPDATE chat_posts SET is_pending = version != ?, remote_id = ?, tried = NULL WHERE seq = ?";
        self.sql.execute(sql, params![version, remote_id, seq]).map(drop)
    }

    /// Whether the message with this id, in a channel or in one of its threads, is a post that is stored.
    pub fn has_post(&self, channel: &str, remote_id: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM chat_posts WHERE remote_id = ? AND address ->> 'channel' = ?";
        self.sql.prepare_cached(sql)?.exists([remote_id, channel])
    }

    /// The message that the agent has answered with the one with this id. `None` for any other of the bot's, and once
    /// its job is pruned.
    pub fn origin_of_answer(
        &self,
        agent: &AgentName,
        channel: &str,
        id: &str,
    ) -> Result<Option<Box<ChatOrigin>>> {
        let sql = "SELECT options -> 'chat' AS chat FROM chat_posts AS own JOIN jobs ON jobs.id = job
                   WHERE own.agent = ? AND address ->> 'channel' = ? AND remote_id = ? AND key LIKE 'answer %'";
        self.sql.prepare_cached(sql)?.query_row([agent, channel, id], |row| json(row, "chat")).optional()
    }
}
