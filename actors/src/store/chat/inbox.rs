//! The `chat_messages` and `chat_conversations` tables.

use drover_config::AgentName;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Result, Row, params};
use serde::Serialize;

use super::scope::{ChatScope, IN_SCOPE};
use crate::job::{ChatAddress, ChatOrigin, JobId, JobStatus, MessageId, Subject};
use crate::store::columns::{Json, Time, Word, json, time, word};
use crate::store::tables::Tables;
use crate::support::clock::now;

/// A message that a bot has dealt with.
#[derive(Clone)]
pub(crate) struct InboxEntry {
    /// The bot's own user id.
    pub bot: String,
    pub message: MessageId,
    pub agent: AgentName,
    pub address: ChatAddress,
    pub user: String,
    pub kind: MessageKind,
    pub sent_at: Timestamp,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MessageKind {
    Prompt,
    Command,
    /// Its sender was not admitted, or was over the limit.
    Dropped,
}

/// What an agent has made of a person's message.
#[derive(PartialEq)]
pub(crate) enum TakenAs {
    /// It was one of its prompts.
    Prompt,
    /// It was a command, was dropped, or was for another agent.
    Other,
    /// It was not for the bot, or is forgotten.
    Unknown,
}

/// A message whose answer is not in the outbox yet.
pub(crate) struct OpenMessage {
    pub seq: i64,
    pub message: MessageId,
    pub agent: AgentName,
    pub address: ChatAddress,
    pub received_at: Timestamp,
    pub run: JobId,
    /// The latest attempt.
    pub job: JobId,
    pub status: JobStatus,
}

#[derive(Clone)]
pub(crate) struct Conversation {
    pub agent: AgentName,
    pub address: ChatAddress,
    pub subject: Subject,
    pub last_used_at: Timestamp,
    pub reset_at: Option<Timestamp>,
    /// The id of the first message that the agent has taken at the address. Empty if that is not known.
    pub joined_with: String,
}

impl Tables<'_> {
    pub fn has_chat_message(&self, bot: &str, message: &MessageId) -> Result<bool> {
        let sql = "SELECT 1 FROM chat_messages WHERE bot = ? AND channel = ? AND id = ?";
        self.sql.prepare_cached(sql)?.exists([bot, &message.channel, &message.id])
    }

    /// False if the message is known.
    pub fn add_chat_message(&self, entry: &InboxEntry, job: Option<&JobId>) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO chat_messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?10, ?10 IS NOT NULL)";
        let inserted = self.sql.prepare_cached(sql)?.execute(params![
            entry.bot,
            entry.message.channel,
            entry.message.id,
            Word(&entry.agent),
            Json(&entry.address),
            entry.user,
            Word(entry.kind),
            Time(entry.sent_at),
            Time(now()),
            Word(job)
        ])?;
        Ok(inserted > 0)
    }

    pub fn taken_as(&self, agent: &AgentName, bot: &str, channel: &str, id: &str) -> Result<TakenAs> {
        let sql = "SELECT agent = ? AND kind = 'prompt' FROM chat_messages WHERE bot = ? AND channel = ? AND id = ?";
        let is_prompt = self.sql.prepare_cached(sql)?.query_row([agent, bot, channel, id], |row| row.get(0));
        Ok(match is_prompt.optional()? {
            Some(true) => TakenAs::Prompt,
            Some(false) => TakenAs::Other,
            None => TakenAs::Unknown,
        })
    }

    /// The most messages of its kind that its sender has sent the agent in any minute that holds `entry`. Later ones
    /// count too, since histories are read in no order.
    pub fn count_nearby_messages(&self, entry: &InboxEntry) -> Result<u32> {
        let sql = "SELECT coalesce(max(count), 0) FROM (
                       SELECT count(*) OVER (ORDER BY sent_at RANGE BETWEEN CURRENT ROW AND 59999 FOLLOWING) AS count
                       FROM chat_messages WHERE bot = ? AND user = ? AND agent = ? AND kind = ?
                       AND sent_at BETWEEN ?5 - 59999 AND ?5 + 59999)";
        let InboxEntry { bot, user, agent, kind, sent_at, .. } = entry;
        let params = params![bot, user, Word(agent), Word(kind), Time(*sent_at)];
        self.sql.prepare_cached(sql)?.query_row(params, |row| row.get(0))
    }

    /// Whether a message that was sent to its address after `entry` has been taken before it.
    pub fn has_later_prompt(&self, entry: &InboxEntry) -> Result<bool> {
        let sql = "SELECT 1 FROM chat_messages
                   WHERE bot = ? AND channel = ? AND id > ? AND sent_at > ? AND address = ? AND kind = 'prompt'";
        let InboxEntry { bot, message, sent_at, address, .. } = entry;
        self.sql.prepare(sql)?.exists(params![
            bot,
            message.channel,
            message.id,
            Time(*sent_at),
            Json(address)
        ])
    }

    /// Oldest first.
    pub fn open_chat_messages(&self, scope: &ChatScope) -> Result<Vec<OpenMessage>> {
        let sql = format!(
            "SELECT own.*, jobs.id AS latest, jobs.status FROM chat_messages AS own INDEXED BY chat_messages_open
             JOIN jobs ON jobs.seq = (SELECT max(seq) FROM jobs WHERE run_id = own.job)
             WHERE is_open AND {IN_SCOPE} ORDER BY own.seq"
        );
        let read = |row: &Row| {
            Ok(OpenMessage {
                seq: row.get("seq")?,
                message: MessageId { channel: row.get("channel")?, id: row.get("id")? },
                agent: word(row, "agent")?,
                address: json(row, "address")?,
                received_at: row.get::<_, Time>("received_at")?.0,
                run: word(row, "job")?,
                job: word(row, "latest")?,
                status: word(row, "status")?,
            })
        };
        self.sql.prepare_cached(&sql)?.query_map([Json(scope)], read)?.collect()
    }

    /// Does nothing if a rerun has meanwhile followed `job`.
    pub(super) fn close_chat_message(&self, seq: i64, job: &JobId) -> Result<()> {
        let sql = "UPDATE chat_messages SET is_open = 0
                   WHERE seq = ? AND ? = (SELECT id FROM jobs WHERE run_id = job ORDER BY jobs.seq DESC LIMIT 1)";
        self.sql.execute(sql, params![seq, Word(job)])?;
        let sql = "UPDATE chat_conversations SET last_used_at = ?
                   WHERE (agent, address) = (SELECT agent, address FROM chat_messages WHERE seq = ?)";
        self.sql.execute(sql, params![Time(now()), seq]).map(drop)
    }

    /// Has the message that began this run, if one did, answered again.
    pub fn reopen_chat_message(&self, run: &JobId) -> Result<()> {
        self.sql.execute("UPDATE chat_messages SET is_open = 1 WHERE job = ?", [Word(run)]).map(drop)
    }

    /// The message that a job answers.
    pub fn chat_origin(&self, job: &JobId) -> Result<Option<Box<ChatOrigin>>> {
        let mut query = self.sql.prepare_cached("SELECT options -> 'chat' AS chat FROM jobs WHERE id = ?")?;
        query.query_row([Word(job)], |row| json(row, "chat"))
    }

    pub fn conversation(&self, agent: &AgentName, address: &ChatAddress) -> Result<Option<Conversation>> {
        let read = |row: &Row| {
            Ok(Conversation {
                agent: agent.clone(),
                address: address.clone(),
                subject: word(row, "subject")?,
                last_used_at: row.get::<_, Time>("last_used_at")?.0,
                reset_at: time(row, "reset_at")?,
                joined_with: row.get("joined_with")?,
            })
        };
        let mut query =
            self.sql.prepare_cached("SELECT * FROM chat_conversations WHERE agent = ? AND address = ?")?;
        query.query_row(params![Word(agent), Json(address)], read).optional()
    }

    pub fn save_conversation(&self, conversation: &Conversation) -> Result<()> {
        let Conversation { agent, address, subject, last_used_at, reset_at, joined_with } = conversation;
        let params = params![
            Word(agent),
            Json(address),
            Word(subject),
            Time(*last_used_at),
            reset_at.map(Time),
            joined_with
        ];
        self.sql
            .execute("INSERT OR REPLACE INTO chat_conversations VALUES (?, ?, ?, ?, ?, ?)", params)
            .map(drop)
    }

    /// The addresses of the conversations that were used last, back to `since`.
    pub fn recent_conversations(
        &self,
        scope: &ChatScope,
        since: Timestamp,
        limit: u32,
    ) -> Result<Vec<ChatAddress>> {
        let sql = format!(
            "SELECT address FROM chat_conversations AS own WHERE {IN_SCOPE} AND last_used_at > ?2
             ORDER BY last_used_at DESC LIMIT ?3"
        );
        let params = params![Json(scope), Time(since), limit];
        self.sql.prepare(&sql)?.query_map(params, |row| json(row, "address"))?.collect()
    }
}

#[cfg(test)]
mod tests {
    use drover_config::ChatService;

    use super::*;
    use crate::store::Store;
    use crate::testing::{TestFleet, at};

    #[tokio::test]
    async fn only_messages_within_one_minute_count_together() {
        let fleet = TestFleet::new("", &[("a", "")]);
        let agent = fleet.agent("a").name.clone();
        let entry = move |second: i64| InboxEntry {
            bot: "B1".into(),
            message: MessageId { channel: "C1".into(), id: second.to_string() },
            agent: agent.clone(),
            address: ChatAddress::of_channel(ChatService::Slack, "C1"),
            user: "U1".into(),
            kind: MessageKind::Prompt,
            sent_at: at(second),
        };
        let store = Store::open(&fleet.state, false).unwrap();
        let counts = store.transact(move |tables| {
            for second in [100, 110, 200] {
                tables.add_chat_message(&entry(second), None)?;
            }
            [40, 45, 55, 105, 150, 165, 260]
                .map(|second| tables.count_nearby_messages(&entry(second)))
                .into_iter()
                .collect::<Result<Vec<_>>>()
        });
        assert_eq!(counts.await.unwrap(), [0, 1, 2, 2, 2, 1, 0]);
    }
}
