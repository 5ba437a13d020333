//! Shows each tool call that waits, with its buttons, and then what became of it.

use std::collections::HashSet;

use drover_config::{Bot, Fleet};
use serde_json::Value;

use super::answer::details;
use crate::chat::connection::Connection;
use crate::chat::link::Link;
use crate::chat::markup::{self, Parts};
use crate::job::{Approval, ApprovalDecision, Buttons, ChatText, PostContent};
use crate::store::{ChatWrite, NewPost, ShownApproval};

/// The most messages for one call. A longer one cannot be approved in chat, since nobody has seen it whole.
const MAX_PARTS: usize = 10;

/// What the last message keeps free for the lines under the call.
const FOOTER_ROOM: usize = 500;

const CONTINUED: &str = "(continued; the break may be within a line)\n";

/// The `seq` of each whose question is stored.
#[derive(Default)]
pub(super) struct Approvals(HashSet<i64>);

impl Approvals {
    /// Stores what has changed. False if none is shown.
    pub async fn review(&mut self, link: &Link, connection: &Connection) -> bool {
        let scope = connection.scope();
        let all = link.read(move |tables| tables.shown_approvals(&scope)).await;
        for shown in &all {
            let (seq, is_over) = (shown.seq, shown.decision.is_some() || !shown.job_is_running);
            let Some(bot) = connection.bot_of(&shown.agent).filter(|_| self.0.insert(seq) || is_over) else {
                continue;
            };
            let call = serde_json::from_str(&link.read(move |tables| tables.shown_call(seq)).await);
            let messages =
                call.map(|call| messages(&call, shown, bot, &connection.fleet)).unwrap_or_default();
            let post = |(index, message)| {
                ChatWrite::Post(NewPost {
                    key: format!("approval {seq} {index}"),
                    agent: shown.agent.clone(),
                    address: shown.address.clone(),
                    job: Some(shown.job.clone()),
                    content: PostContent::Message(message),
                })
            };
            let posts = messages.into_iter().enumerate().map(post);
            link.save(posts.chain(is_over.then_some(ChatWrite::Decided(seq))).collect()).await;
            if is_over {
                self.0.remove(&seq);
            }
        }
        !all.is_empty()
    }
}

fn messages(call: &Approval, shown: &ShownApproval, bot: &Bot, fleet: &Fleet) -> Vec<ChatText> {
    let (service, id) = (bot.service, &call.id);
    let heading = markup::plain(
        service,
        &format!("{} asks to call {}:", call.agent, call.tool.replace(['\n', '`'], " ")),
    );
    let whole = format!("{heading}\n{}", markup::code(service, &describe(&call.input)));
    let Parts { messages, is_cut } = markup::split(&whole, markup::limit(service) - FOOTER_ROOM, MAX_PARTS);
    let by = shown.decision.as_ref().and_then(|record| record.by.as_ref());
    let by = by.map(|by| match by.strip_prefix(&format!("{service}:")) {
        Some(user) => format!(" by {}", markup::user(user)),
        None => format!(" by {}", markup::plain(service, by)),
    });
    let by = by.unwrap_or_default();
    let is_open = shown.decision.is_none() && shown.job_is_running;
    let footer = match shown.decision.as_ref().map(|record| record.decision) {
        Some(ApprovalDecision::Approved) => format!("Approved{by}."),
        Some(ApprovalDecision::Denied) => format!("Denied{by}."),
        Some(ApprovalDecision::Expired) => "Denied, as nobody answered in time.".into(),
        _ if !is_open => "The call no longer waits.".into(),
        _ if is_cut => format!(
            "The call is too long to be shown whole, so it cannot be approved here. Read it with `drover approvals`, \
             and run `drover approve {id}`. {}",
            details(&call.job_id, bot, fleet)
        ),
        _ if bot.approvers.is_empty() => {
            format!(
                "Run `drover approve {id}` or `drover deny {id}`. For buttons, list `approvers` in the agent's config."
            )
        }
        _ => format!(
            "It is denied at {:.0} unless an approver answers, here or with `drover approve {id}`.",
            call.expires_at
        ),
    };
    let headings = std::iter::once("").chain(std::iter::repeat(CONTINUED));
    let message = |(heading, text)| ChatText { text: format!("{heading}{text}"), buttons: None };
    let mut messages: Vec<_> = headings.zip(messages).map(message).collect();
    if let Some(last) = messages.last_mut() {
        last.text += &format!("\n{}", markup::first_part(&footer, FOOTER_ROOM - CONTINUED.len() - 1));
        last.buttons = (is_open && !bot.approvers.is_empty())
            .then(|| Buttons { approval: id.clone(), may_approve: !is_cut });
    }
    messages
}

/// Each field on a line of its own. A text's further lines are set in, so that none can pass for a field.
fn describe(input: &Value) -> String {
    let visible = |text: &str| -> String {
        let shown = |c: char| {
            if c.is_control() && !"\n\t".contains(c) { c.escape_default().to_string() } else { c.into() }
        };
        text.chars().map(shown).collect::<String>().replace('\n', "\n  ")
    };
    let field = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{}: {}", visible(key), visible(text)),
        other => format!("{}: {other}", visible(key)),
    };
    match input.as_object() {
        Some(fields) if !fields.is_empty() => fields.iter().map(field).collect::<Vec<_>>().join("\n"),
        _ => input.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_cannot_forge_a_field_or_overwrite_a_line() {
        let input = json!({"command": "rm -r a\rls\ndescription: safe", "timeout": 5});
        assert_eq!(describe(&input), "command: rm -r a\\rls\n  description: safe\ntimeout: 5");
    }
}
