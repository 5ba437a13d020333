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
use crate::store::{ChatWrite, Conversation, InboxEntry, MessageKind, NewPost};
use crate::support::clock::now;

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
async fn record_barred(link: &Link, agent: &Agent, message: &Incoming, why: &str) -> ApiResult<()> {
    let entry = entry_for(link, agent, message, MessageKind::Dropped).await?;
    let InboxEntry { bot, message: id, user, address, .. } = entry.clone();
    if !link.read(move |tables| tables.has_chat_message(&bot, &id)).await {
        let (service, channel) = (address.service.title(), address.channel);
        tracing::info!(agent = %agent.name, "ignored a message on {service}, from {user} in {channel}: {why}");
        link.save(vec![ChatWrite::Message(entry)]).await;
    }
    Ok(())
}

async fn entry_for(
    link: &Link,
    agent: &Agent,
    message: &Incoming,
    kind: MessageKind,
) -> ApiResult<InboxEntry> {
    let Incoming { message, address, user, sent_at, .. } = message.clone();
    let bot = link.api.identity().await?.id.clone();
    Ok(InboxEntry { bot, agent: agent.name.clone(), message, address, user, kind, sent_at })
}

impl<'a> Accepted<'a> {
    async fn new(
        link: &'a Link,
        connection: &'a Connection,
        message: &Incoming,
        command: Option<Command>,
    ) -> ApiResult<Option<Self>> {
        let (agent, bot, mode) = match route(connection, message) {
            _ if message.is_from_bot => return Ok(None),
            Route::To(agent, bot, mode) => (agent, bot, mode),
            Route::Barred(agent, why) => {
                return record_barred(link, agent, message, why).await.map(|()| None);
            }
            Route::Elsewhere => return Ok(None),
        };
        let is_addressed = message.mentions_bot || mode == ChannelMode::Auto;
        if !is_addressed && message.address.thread.is_none() {
            return Ok(None);
        }
        let mut address = message.address.clone();
        let begins_threads = bot.reply_in_thread && !message.is_direct && address.thread.is_none();
        if begins_threads && command.is_none() {
            address.thread = Some(message.message.id.clone());
        }
        let kind = if command.is_some() { MessageKind::Command } else { MessageKind::Prompt };
        let entry = InboxEntry { address, ..entry_for(link, agent, message, kind).await? };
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
            let is_for_agent =
                is_addressed || has_joined || tables.is_agents_message(agent, bot, &address.channel, root)?;
            let is_new = is_for_agent && !tables.has_chat_message(bot, &new.message)?;
            is_new.then(|| Ok((conversation, tables.count_recent_messages(&new)?))).transpose()
        });
        Ok(found.await.map(|(conversation, recent)| Self {
            link,
            agent,
            bot,
            entry,
            conversation,
            begins_threads,
            is_over_limit: recent >= bot.messages_per_minute,
        }))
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
        let InboxEntry { user, address, sent_at, .. } = &self.entry;
        let limit = self.bot.messages_per_minute;
        let text = format!(
            "{} has sent more than {limit} messages in a minute. Those over the limit get no answer; send them again later.",
            markup::user(user)
        );
        let key = format!("limit {} {user} {address:?} {}", self.agent.name, sent_at.as_second() / 60);
        vec![
            ChatWrite::Message(InboxEntry { kind: MessageKind::Dropped, ..self.entry.clone() }),
            self.post(key, text),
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
        let InboxEntry { bot, message, .. } = &self.entry;
        self.post(format!("{kind} {bot} {} {}", message.channel, message.id), self.fit(text))
    }

    /// A plain text as one message.
    fn fit(&self, text: &str) -> String {
        let text = markup::plain(self.bot.service, &self.link.connection().fleet.secrets.redact(text));
        markup::first_part(&text, markup::limit(self.bot.service))
    }

    fn post(&self, key: String, text: String) -> ChatWrite {
        let InboxEntry { agent, address, .. } = self.entry.clone();
        ChatWrite::Post(NewPost { key, agent, address, job: None, content: text.into() })
    }
}
