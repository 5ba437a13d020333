//! Reading a channel or a thread, page by page.

use serde_json::{Value, json};

use super::super::ledger::{Stored, string};
use super::super::service::Service;
use super::Workspace;
use super::api::{Outcome, error};

/// A `ts` as seconds and microseconds.
fn time(ts: &str) -> Option<(u64, u64)> {
    let (seconds, fraction) = ts.split_once('.').unwrap_or((ts, ""));
    Some((seconds.parse().ok()?, format!("{fraction:0<6}").parse().ok()?))
}

/// One page of the messages between `oldest` and `latest`, in the order given, and the next page's cursor.
fn page<'a>(mut all: Vec<&'a Stored>, arguments: &Value) -> Result<(Vec<&'a Stored>, Option<String>), Value> {
    let bound = |key| match string(&arguments[key]) {
        "" => Ok(None),
        ts => time(ts).map(Some).ok_or_else(|| error(&format!("invalid_ts_{key}"))),
    };
    let (oldest, latest) = (bound("oldest")?, bound("latest")?);
    let inclusive = matches!(string(&arguments["inclusive"]), "1" | "true");
    all.retain(|message| {
        let at = time(&message.posted.id);
        (at > oldest && (latest.is_none() || at < latest)) || (inclusive && (at == oldest || at == latest))
    });
    let cursor_of = |message: &&Stored| format!("next_ts:{}=", message.posted.id);
    let start = match string(&arguments["cursor"]) {
        "" => 0,
        cursor => {
            all.iter().position(|one| cursor_of(one) == cursor).ok_or_else(|| error("invalid_cursor"))?
        }
    };
    let limit = string(&arguments["limit"]).parse().unwrap_or(100).clamp(1, 1000);
    let next = all.get(start + limit).map(cursor_of);
    Ok((all.into_iter().skip(start).take(limit).collect(), next))
}

impl Workspace {
    pub(super) fn history(&mut self, arguments: &Value) -> Outcome {
        let channel = self.known_channel(&arguments["channel"])?;
        let mut all: Vec<_> = self.ledger.visible().collect();
        all.retain(|message| {
            message.posted.place.channel == channel && message.posted.place.thread.is_none()
        });
        // With `oldest` alone, the pages begin there. Each is still newest first.
        if time(string(&arguments["oldest"])) <= Some((0, 0)) || arguments.get("latest").is_some() {
            all.reverse();
        }
        let (mut messages, next) = page(all, arguments)?;
        messages.sort_by(|one, other| other.posted.id.cmp(&one.posted.id));
        Ok(self.listing(&messages, next))
    }

    pub(super) fn replies(&mut self, arguments: &Value) -> Outcome {
        let channel = self.known_channel(&arguments["channel"])?;
        let ts = string(&arguments["ts"]);
        let parent =
            self.ledger.visible().find(|one| one.posted.id == ts && one.posted.place.channel == channel);
        let parent = parent.ok_or_else(|| error("thread_not_found"))?;
        let (mut messages, next) = page(self.replies_to(ts), arguments)?;
        messages.insert(0, parent);
        Ok(self.listing(&messages, next))
    }

    fn replies_to(&self, ts: &str) -> Vec<&Stored> {
        self.ledger.visible().filter(|message| message.posted.place.thread.as_deref() == Some(ts)).collect()
    }

    fn listing(&self, messages: &[&Stored], next: Option<String>) -> Value {
        let messages: Vec<_> = messages.iter().map(|message| self.listed(message)).collect();
        let mut answer = json!({"messages": messages, "has_more": next.is_some()});
        if let Some(cursor) = next {
            answer["response_metadata"] = json!({"next_cursor": cursor});
        }
        answer
    }

    fn listed(&self, message: &Stored) -> Value {
        let (mut object, replies) = (message.object.clone(), self.replies_to(&message.posted.id));
        if let Some(last) = replies.last() {
            object["thread_ts"] = object["ts"].clone();
            object["reply_count"] = replies.len().into();
            object["latest_reply"] = last.object["ts"].clone();
        }
        if !message.reactions.is_empty() {
            let reaction = |name| json!({"name": name, "users": [Self::BOT], "count": 1});
            object["reactions"] = message.reactions.iter().map(reaction).collect();
        }
        object
    }
}
