//! Makes a job of a message, or carries out its command.

use std::sync::Arc;

use drover_config::{Agent, Bot, ChannelMode};
use jiff::Timestamp;

use super::attachments;
use super::command::Command;
use super::route::{Route, route};
use crate::chat::api::{ApiResult, Incoming};
use crate::chat::connection::Connection;
use crate::chat::link::{ChatJob, Link};
use crate::chat::markup;
use crate::job::{ChatAddress, ChatOrigin, Subject};
use crate::store::{ChatWrite, Conversation, InboxEntry, MessageKind, NewPost, TakenAs};
use crate::support::clock::now;

/// How many messages a minute are logged of a sender who is not admitted.
const MAX_LOGGED: u32 = 30;

/// A new message that is for an agent, from someone who may talk to it.
struct Accepted<'a> {
    link: &'a Link,
    agent: &'a Arc<Agent>,
    bot: &'a Bot,
    entry: InboxEntry,
    conversation: Option<Conversation>,
    is_over_limit: bool,
    /// Whether it is in a channel that has no conversation of its own.
    begins_threads: bool,
}

/// Returns once the message is stored, or has turned out to be of no concern.
pub(super) async fn take(link: &Link, message: Incoming) -> ApiResult<()> {
    let (connection, command) = (link.connection(), Command::of(&message));
    let Some(accepted) = Accepted::new(link, &connection, &message, command).await? else { return Ok(()) };
    let writes = match command {
        _ if accepted.is_over_limit => accepted.drop_with_notice(),
        Some(command) => {
            let (answer, mut writes) = accepted.run(command).await;
            writes.push(accepted.reply("answer", &answer));
            writes
        }
        None => accepted.submit(message).await,
    };
    link.save(writes).await;
    link.courier.notify_one();
    Ok(())
}

/// As [`take`], for a slash command, whose answer does not go through the outbox. `None` if it is refused.
pub(super) async fn take_command(link: &Link, mut message: Incoming) -> ApiResult<Option<String>> {
    message.mentions_bot = true;
    let (connection, Some(command)) = (link.connection(), Command::of(&message)) else { return Ok(None) };
    let accepted = Accepted::new(link, &connection, &message, Some(command)).await?;
    let Some(accepted) = accepted.filter(|accepted| !accepted.is_over_limit) else { return Ok(None) };
    let (answer, writes) = accepted.run(command).await;
    link.save(writes).await;
    Ok(Some(accepted.fit(&answer)))
}

/// Records a message from someone who is not admitted, so that it gets no job if they are later.
async fn record_barred(link: &Link, entry: InboxEntry, nearby: u32, why: &str) {
    let InboxEntry { agent, user, address: ChatAddress { service, channel, .. }, .. } = &entry;
    if nearby < MAX_LOGGED {
        tracing::info!(%agent, "ignored a message on {}, from {user} in {channel}: {why}", service.title());
    }
    link.save(vec![ChatWrite::Message(entry)]).await;
}

impl<'a> Accepted<'a> {
    async fn new(
        link: &'a Link,
        connection: &'a Connection,
        message: &Incoming,
        command: Option<Command>,
    ) -> ApiResult<Option<Self>> {
        let Route { agent, mode, bot } = route(connection, message);
        let is_addressed = message.mentions_bot || mode == ChannelMode::Auto;
        if message.is_from_bot || !is_addressed && message.address.thread.is_none() {
            return Ok(None);
        }
        let Incoming { message, mut address, user, sent_at, is_direct, .. } = message.clone();
        let begins_threads =
            bot.is_ok_and(|bot| bot.reply_in_thread) && !is_direct && address.thread.is_none();
        if begins_threads && command.is_none() {
            address.thread = Some(message.id.clone());
        }
        let kind = match (bot, command) {
            (Err(_), _) => MessageKind::Dropped,
            (_, Some(_)) => MessageKind::Command,
            (_, None) => MessageKind::Prompt,
        };
        let bot_id = link.api.identity().await?.id.clone();
        let entry =
            InboxEntry { bot: bot_id, agent: agent.name.clone(), message, address, user, kind, sent_at };
        let new = entry.clone();
        let found = link.read(move |tables| {
            let InboxEntry { bot, agent, address, .. } = &new;
            let root = address.thread.as_deref().unwrap_or_default();
            // herdctl has stored a thread on Discord as if it were a channel.
            let imported = tables.conversation(agent, &ChatAddress::of_channel(address.service, root))?;
            let imported = imported.map(|known| Conversation { address: address.clone(), ..known });
            let conversation = tables.conversation(agent, address)?.or(imported);
            // A history brings back what was said in the thread before the agent was.
            let has_joined =
                conversation.as_ref().is_some_and(|known| new.message.is_after(&known.joined_with));
            let is_for_agent = is_addressed
                || has_joined
                || tables.taken_as(agent, bot, &address.channel, root)? == TakenAs::Prompt
                || tables.origin_of_answer(agent, &address.channel, root)?.is_some();
            let is_new = is_for_agent && !tables.has_chat_message(bot, &new.message)?;
            is_new.then(|| Ok((conversation, tables.count_nearby_messages(&new)?))).transpose()
        });
        let Some((conversation, nearby)) = found.await else { return Ok(None) };
        let bot = match bot {
            Ok(bot) => bot,
            Err(why) => {
                record_barred(link, entry, nearby, why).await;
                return Ok(None);
            }
        };
        let is_over_limit = nearby >= bot.messages_per_minute;
        Ok(Some(Self { link, agent, bot, entry, conversation, begins_threads, is_over_limit }))
    }

    /// Queues the job. Returns what is to be stored in its place if there is none.
    async fn submit(&self, message: Incoming) -> Vec<ChatWrite> {
        let (attachments, skipped) = attachments::screen(message.attachments, &self.bot.attachments);
        let note = (!skipped.is_empty()).then(|| self.reply("files", &skipped.join("\n")));
        if message.text.is_empty() && attachments.is_empty() {
            return [ChatWrite::Message(self.entry.clone())].into_iter().chain(note).collect();
        }
        let conversation = match self.conversation.clone() {
            Some(known) if !self.has_expired(&known) => Conversation { last_used_at: now(), ..known },
            expired => self.new_conversation(expired.and_then(|expired| expired.reset_at)),
        };
        let text = if message.text.is_empty() { "See the attached files.".into() } else { message.text };
        let job = ChatJob {
            prompt: [text].into_iter().chain(skipped).collect::<Vec<_>>().join("\n\n"),
            subject: conversation.subject.clone(),
            origin: ChatOrigin {
                address: self.entry.address.clone(),
                message: message.message,
                user: message.user,
                is_direct: message.is_direct,
                reset_at: conversation.reset_at,
                attachments,
            },
            entry: self.entry.clone(),
            writes: [ChatWrite::Conversation(conversation)].into_iter().chain(note).collect(),
        };
        match self.link.submit(job).await {
            Ok(()) => Vec::new(),
            Err(refusal) => {
                let answer = self.reply("answer", &format!("Your message was not taken: {refusal}"));
                vec![ChatWrite::Message(self.entry.clone()), answer]
            }
        }
    }

    /// Returns its answer, and what is to be stored.
    async fn run(&self, command: Command) -> (String, Vec<ChatWrite>) {
        let mut writes = vec![ChatWrite::Message(self.entry.clone())];
        if self.begins_threads && command != Command::Help {
            return (
                "Each thread here is a conversation of its own. Send the command in the thread.".into(),
                writes,
            );
        }
        if command == Command::Reset {
            let entry = self.entry.clone();
            if self.link.read(move |tables| tables.has_later_prompt(&entry)).await {
                return (
                    "The reset came too late, as the conversation has gone on since. Send it again.".into(),
                    writes,
                );
            }
            writes.push(ChatWrite::Conversation(self.new_conversation(Some(self.entry.sent_at))));
        }
        let conversation = self.conversation.as_ref().filter(|known| !self.has_expired(known));
        (command.run(self.link, self.agent, &self.entry, conversation).await, writes)
    }

    /// The sender is told once for each minute and address, so that a flood gets no flood back.
    fn drop_with_notice(&self) -> Vec<ChatWrite> {
        let InboxEntry { agent, user, mut address, sent_at, .. } = self.entry.clone();
        address.thread.take_if(|_| self.begins_threads);
        let limit = self.bot.messages_per_minute;
        let text = format!(
            "{} has sent more than {limit} messages in a minute. Those over the limit get no answer; send them again later.",
            markup::user(&user)
        );
        let key = format!("limit {agent} {user} {address:?} {}", sent_at.as_second() / 60);
        vec![
            ChatWrite::Message(InboxEntry { kind: MessageKind::Dropped, ..self.entry.clone() }),
            ChatWrite::Post(NewPost { key, agent, address, job: None, content: text.into() }),
        ]
    }

    /// A thread is one conversation for as long as it goes on.
    fn has_expired(&self, conversation: &Conversation) -> bool {
        let idle_hours = now().duration_since(conversation.last_used_at).as_secs_f64() / 3600.0;
        conversation.address.thread.is_none() && idle_hours > self.bot.session_expiry_hours
    }

    fn new_conversation(&self, reset_at: Option<Timestamp>) -> Conversation {
        let InboxEntry { agent, address, message, .. } = self.entry.clone();
        let joined_with = self.conversation.as_ref().map_or(message.id, |known| known.joined_with.clone());
        Conversation {
            subject: Subject::of_chat(&address),
            last_used_at: now(),
            agent,
            address,
            reset_at,
            joined_with,
        }
    }

    fn reply(&self, kind: &str, text: &str) -> ChatWrite {
        let InboxEntry { bot, message, agent, address, .. } = self.entry.clone();
        let key = format!("{kind} {bot} {} {}", message.channel, message.id);
        ChatWrite::Post(NewPost { key, agent, address, job: None, content: self.fit(text).into() })
    }

    /// A plain text as one message.
    fn fit(&self, text: &str) -> String {
        let text = markup::plain(self.bot.service, &self.link.connection().fleet.secrets.redact(text));
        markup::first_part(&text, markup::limit(self.bot.service))
    }
}
