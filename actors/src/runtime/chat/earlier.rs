//! The messages before the first of a new session.

use drover_config::{Bot, ChatService};

use crate::chat::{Api, ApiError, Incoming, Span, is_command};
use crate::job::ChatOrigin;
use crate::store::{History, StateDir};

const MAX_CHARS: usize = 4000;

/// The bot's own answers, and what people who may talk to it have written. Each begins a line.
pub(super) async fn messages(
    api: &dyn Api,
    origin: &ChatOrigin,
    bot: &Bot,
    state: &StateDir,
) -> Result<String, String> {
    let ChatOrigin { address, message, reset_at, .. } = origin.clone();
    let count = bot.access.context_messages(&address.channel, address.thread.as_deref()) as usize;
    // As in herdctl, a Slack channel's own messages are not read. A thread that begins here has none.
    let has_history =
        address.thread.as_ref().map_or(address.service != ChatService::Slack, |root| *root != message.id);
    if count == 0 || !has_history {
        return Ok(String::new());
    }
    let read = async {
        let (own, mut found) = (api.identity().await?.id.clone(), Vec::new());
        for raw in api.history(&address, Span::Before(&message.id, count)).await? {
            found.extend(api.read(&raw).await?);
        }
        Ok((own, found))
    };
    let (own, mut found) = read.await.map_err(|error: ApiError| error.to_string())?;
    let is_admitted = |one: &Incoming| {
        !one.is_from_bot && !is_command(one) && (one.is_direct || bot.access.admits_in_channels(&one.user))
    };
    found.retain(|one| Some(one.sent_at) > reset_at && (one.user == own || is_admitted(one)));
    let state = state.clone();
    let describe = move || {
        History::open(&state)?.read(|tables| {
            let mut lines = Vec::new();
            for one in &found {
                // Progress and approvals may be another conversation's, but a thread is about the message that it is under.
                let is_root = address.thread.as_ref() == Some(&one.message.id);
                if is_root || !tables.is_unrelated_post(&address.channel, &one.message.id, reset_at)? {
                    lines.push(line(one, &own));
                }
            }
            Ok(lines.join("\n"))
        })
    };
    let lines = tokio::task::spawn_blocking(describe).await.map_err(|error| error.to_string())?;
    lines.map_err(|error| error.to_string())
}

fn line(Incoming { user, sent_at, text, attachments, .. }: &Incoming, own: &str) -> String {
    let author = if user == own { "you" } else { user };
    let files = attachments
        .iter()
        .map(|file| format!(" (with the file {}, which you have only if it is sent again)", file.name));
    let said = format!("{text:.MAX_CHARS$}{}", files.collect::<String>());
    format!("[{author} at {sent_at:.0}]: {}", said.replace('\n', "\n  "))
}
