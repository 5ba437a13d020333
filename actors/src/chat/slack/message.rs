//! Slack's messages, read and written.

use drover_config::ChatService;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::chat::api::{Incoming, items, text};
use crate::job::{Attachment, ChatAddress, ChatText, MessageId};

/// Reads a `message` or an `app_mention`. `bot` is the bot's user id.
pub(super) fn read(event: &Value, bot: &str) -> Option<Incoming> {
    let is_said = matches!(text(&event["subtype"]), "" | "file_share" | "thread_broadcast" | "me_message");
    let (channel, id) = (event["channel"].as_str().filter(|_| is_said)?, event["ts"].as_str()?);
    let user = event["user"].as_str()?;
    let thread = event["thread_ts"].as_str().filter(|root| *root != id).map(Into::into);
    let (said, mentions_bot) = plain_text(text(&event["text"]), bot);
    let attachment = |file: &Value| Attachment {
        name: text(&file["name"]).into(),
        media_type: text(&file["mimetype"]).into(),
        bytes: file["size"].as_u64().unwrap_or(0),
        url: text(&file["url_private_download"]).into(),
    };
    Some(Incoming {
        address: ChatAddress { service: ChatService::Slack, channel: channel.into(), thread },
        message: MessageId { channel: channel.into(), id: id.into() },
        guild: None,
        // A history does not give the type.
        is_direct: event["channel_type"].as_str().map_or(channel.starts_with('D'), |kind| kind == "im"),
        user: user.into(),
        is_from_bot: user == bot || event["bot_id"].is_string(),
        text: said,
        mentions_bot,
        sent_at: Timestamp::from_second(id.split('.').next()?.parse::<u32>().ok()?.into()).ok()?,
        attachments: items(&event["files"]).iter().map(attachment).collect(),
        has_thread: event["reply_count"].as_u64() > Some(0),
    })
}

/// The body of a post or of an edit. The marker comes back in the history, as the id of a block.
pub(super) fn write(channel: &str, marker: &str, ChatText { text, buttons }: &ChatText) -> Value {
    // Unless it is verbatim, Slack looks for mentions in it.
    let content = json!({"type": "mrkdwn", "text": text, "verbatim": true});
    let mut blocks = vec![json!({"type": "section", "block_id": marker, "expand": true, "text": content})];
    if let Some(buttons) = buttons {
        let button = |action: &str, label: &str, style: &str| {
            let label = json!({"type": "plain_text", "text": label});
            json!({"type": "button", "action_id": action, "value": buttons.approval, "style": style, "text": label})
        };
        let approve = buttons.may_approve.then(|| button("approve", "Approve", "primary"));
        let elements: Vec<_> = approve.into_iter().chain([button("deny", "Deny", "danger")]).collect();
        blocks.push(json!({"type": "actions", "elements": elements}));
    }
    json!({"channel": channel, "text": text, "blocks": blocks, "parse": "none"})
}

/// The text as its writer typed it, less the mentions of the bot, and whether it had any.
fn plain_text(text: &str, bot: &str) -> (String, bool) {
    let (mut pieces, mut mentions_bot) = (text.split('<'), false);
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some((inside, after)) = piece.split_once('>') else {
            plain += &format!("<{piece}");
            continue;
        };
        let (target, label) = inside.split_once('|').unwrap_or((inside, ""));
        plain += &match target.split_at_checked(1) {
            Some(("@", user)) if user == bot => {
                mentions_bot = true;
                String::new()
            }
            Some(("@" | "#", _)) if label.is_empty() => target.to_owned(),
            Some((sign @ ("@" | "#"), _)) => format!("{sign}{label}"),
            Some(("!", name)) if label.is_empty() => format!("@{name}"),
            // Slack has made a link of a name that was typed, such as `main.rs`.
            _ if !label.is_empty() && (target.ends_with(label) || target.starts_with('!')) => {
                label.to_owned()
            }
            _ if label.is_empty() => target.to_owned(),
            _ => format!("{label} ({target})"),
        };
        plain += after;
    }
    (plain.trim().replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"), mentions_bot)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_what_was_typed() {
        for (sent, typed, mentions) in [
            ("<@UBOT> a &lt;b&gt; &amp;lt;", "a <b> &lt;", true),
            ("<@UBOT|drover> ask <@U2> in <#C1|ops>, <!here>", "ask @U2 in #ops, @here", true),
            ("&lt;@UBOT&gt; <@UBOT2>", "<@UBOT> @UBOT2", false),
            (
                "<http://main.rs|main.rs> <https://a.example> <https://b.example|this>",
                "main.rs https://a.example this (https://b.example)",
                false,
            ),
        ] {
            assert_eq!(plain_text(sent, "UBOT"), (typed.to_owned(), mentions));
        }
    }

    #[test]
    fn an_edit_or_a_join_is_no_message_and_a_threads_root_is_in_its_channel() {
        let event = |more: Value| {
            let mut event = json!({"channel": "C1", "user": "U1", "ts": "17.5", "text": "a"});
            more.as_object().unwrap().iter().for_each(|(key, value)| event[key] = value.clone());
            read(&event, "UBOT")
        };
        assert!(
            ["message_changed", "channel_join", "bot_message"]
                .iter()
                .all(|kind| event(json!({"subtype": kind})).is_none())
        );
        assert_eq!(event(json!({"thread_ts": "17.5"})).unwrap().address.thread, None);
        assert_eq!(event(json!({"thread_ts": "16.1"})).unwrap().address.thread.unwrap(), "16.1");
        assert!(event(json!({"bot_id": "B1"})).unwrap().is_from_bot);
    }
}
