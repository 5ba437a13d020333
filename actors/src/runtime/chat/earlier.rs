//! The messages before the first of a new session.

use drover_config::{Agent, Bot, ChannelMode, ChatService};

use crate::chat::{Api, ApiError, Incoming, Span, is_command};
use crate::job::ChatOrigin;
use crate::launcher::LaunchContext;
use crate::store::{History, QueryResult, Tables, TakenAs};

const MAX_CHARS: usize = 4000;

/// The agent's own answers, and what people who may talk to it have written. Each begins a line.
pub(super) async fn messages(
    context: &LaunchContext,
    api: &dyn Api,
    origin: &ChatOrigin,
    bot: &Bot,
) -> Result<String, String> {
    let ChatOrigin { address, message, reset_at, .. } = origin;
    let count = bot.access.context_messages(&address.channel, address.thread.as_deref()) as usize;
    // As in herdctl, a Slack channel's own messages are not read. A thread that begins here has none.
    let has_history =
        address.thread.as_ref().map_or(address.service != ChatService::Slack, |root| *root != message.id);
    if count == 0 || !has_history {
        return Ok(String::new());
    }
    let read = async {
        let (own, mut found) = (api.identity().await?.id.clone(), Vec::new());
        for raw in api.history(address, Span::Before(&message.id, count)).await? {
            found.extend(api.read(&raw).await?);
        }
        Ok((own, found))
    };
    let (own, mut found) = read.await.map_err(|error: ApiError| error.to_string())?;
    let is_admitted = |one: &Incoming| {
        !one.is_from_bot && !is_command(one) && (one.is_direct || bot.access.admits_in_channels(&one.user))
    };
    found.retain(|one| Some(one.sent_at) > *reset_at && (one.user == own || is_admitted(one)));
    let (state, agent, origin) = (context.state.clone(), context.agent.clone(), origin.clone());
    let describe = move || {
        History::open(&state)?.read(|tables| {
            let mut lines = Vec::new();
            for one in &found {
                lines.extend(author(tables, &agent, &own, &origin, one)?.map(|author| line(author, one)));
            }
            Ok(lines.join("\n"))
        })
    };
    let lines = tokio::task::spawn_blocking(describe).await.map_err(|error| error.to_string())?;
    lines.map_err(|error| error.to_string())
}

/// Who is named as its author. `None` if it may be another conversation's, as agents share a bot and its channels.
fn author<'a>(
    tables: &Tables,
    agent: &Agent,
    bot: &str,
    origin: &ChatOrigin,
    Incoming { message, user, .. }: &'a Incoming,
) -> QueryResult<Option<&'a str>> {
    // A thread is about the message that it is under, whatever that is.
    let is_root = origin.address.thread.as_ref() == Some(&message.id);
    if user == bot {
        return Ok(match tables.origin_of_answer(&agent.name, &origin.address.channel, &message.id)? {
            Some(answered) if is_root || answered.reset_at == origin.reset_at => Some("you"),
            _ => is_root.then_some("the bot"),
        });
    }
    let belongs = match tables.taken_as(&agent.name, bot, &message.channel, &message.id)? {
        TakenAs::Prompt => true,
        TakenAs::Other => false,
        // A direct message that needed no mention was for some agent, and is only forgotten.
        TakenAs::Unknown if origin.is_direct => {
            let mode = agent.bot(origin.address.service).and_then(|bot| bot.access.mode_for_direct(user));
            mode == Some(ChannelMode::Mention)
        }
        TakenAs::Unknown => true,
    };
    Ok((belongs || is_root).then_some(user))
}

fn line(author: &str, Incoming { sent_at, text, attachments, .. }: &Incoming) -> String {
    let files = attachments
        .iter()
        .map(|file| format!(" (with the file {}, which you have only if it is sent again)", file.name));
    let said = format!("{text:.MAX_CHARS$}{}", files.collect::<String>());
    format!("[{author} at {sent_at:.0}]: {}", said.replace('\n', "\n  "))
}
