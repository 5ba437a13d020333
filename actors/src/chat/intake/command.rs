//! The commands that drover answers itself.

use drover_config::Agent;

use crate::chat::api::Incoming;
use crate::chat::link::{ChatEvent, Link};
use crate::job::JobStatus;
use crate::store::{Conversation, InboxEntry, OpenMessage};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::chat) enum Command {
    Help,
    Status,
    Reset,
    Stop,
}

impl Command {
    /// herdctl has two names for each of the last two.
    pub const ALL: [(&str, Self); 6] = [
        ("help", Self::Help),
        ("status", Self::Status),
        ("reset", Self::Reset),
        ("stop", Self::Stop),
        ("new", Self::Reset),
        ("cancel", Self::Stop),
    ];

    /// Any other `!word` is a prompt. A message with nothing in it but the mention asks for help.
    pub(super) fn of(message: &Incoming) -> Option<Self> {
        if message.text.is_empty() && message.attachments.is_empty() && message.mentions_bot {
            return Some(Self::Help);
        }
        let words = message.text.trim_start_matches([':', ',', ' ', '`']).strip_prefix('!')?;
        let words = words.trim_end_matches(['`', '.', '!']);
        // `!new idea` is a prompt, but whoever writes `!stop now` must not get another job for it.
        let word =
            words.split(' ').next().filter(|first| first.eq_ignore_ascii_case("stop")).unwrap_or(words);
        Self::ALL.into_iter().find_map(|(name, command)| name.eq_ignore_ascii_case(word).then_some(command))
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Help => "Show what this bot does",
            Self::Status => "Show this conversation's session and jobs",
            Self::Reset => "Begin this conversation anew",
            Self::Stop => "Cancel this conversation's jobs",
        }
    }

    /// Returns its answer, as plain text.
    pub(super) async fn run(
        self,
        link: &Link,
        agent: &Agent,
        entry: &InboxEntry,
        conversation: Option<&Conversation>,
    ) -> String {
        match self {
            Self::Help => help(agent),
            Self::Status => status(link, entry, conversation).await,
            Self::Reset => "The conversation is reset. The next message begins a new session.".into(),
            Self::Stop => stop(link, entry).await,
        }
    }
}

pub(crate) fn is_command(message: &Incoming) -> bool {
    Command::of(message).is_some()
}

fn help(agent: &Agent) -> String {
    let about = agent.description.as_ref().map(|about| format!(": {}", about.trim())).unwrap_or_default();
    let commands =
        Command::ALL[..4].iter().map(|(name, command)| format!("\n`!{name}`  {}", command.description()));
    format!(
        "This is the agent {}{about}\nEach channel and each thread is a conversation of its own. \
         Once the agent is in a thread, a reply there needs no mention.{}",
        agent.name,
        commands.collect::<String>()
    )
}

async fn status(link: &Link, entry: &InboxEntry, conversation: Option<&Conversation>) -> String {
    let (agent, subject) = (entry.agent.clone(), conversation.map(|known| known.subject.clone()));
    let session = link
        .read(move |tables| subject.map(|subject| tables.latest_session(&agent, Some(&subject))).transpose());
    let session = match session.await.flatten() {
        Some(session) => format!("Session {}, last used at {:.0}.", session.id, session.last_used_at),
        None => "This conversation has no session yet.".into(),
    };
    let jobs = unfinished(link, entry).await;
    let work = match jobs.iter().find(|open| open.status == JobStatus::Running) {
        Some(open) => format!("Running: {}. Queued: {}.", open.job, jobs.len() - 1),
        None => format!("Running: none. Queued: {}.", jobs.len()),
    };
    format!("The agent {} is connected.\n{session}\n{work}", entry.agent)
}

async fn stop(link: &Link, entry: &InboxEntry) -> String {
    let why = format!("stopped by {}:{}", entry.address.service, entry.user);
    let mut stopped = 0;
    // The last goes first, so that none starts in the place of the one before it.
    for open in unfinished(link, entry).await.into_iter().rev() {
        stopped +=
            usize::from(link.ask(|answer| ChatEvent::Cancel(open.run, why.clone(), answer)).await.is_ok());
    }
    match stopped {
        0 => "No job is running or waiting in this conversation.".into(),
        1 => "Stopping one job.".into(),
        count => format!("Stopping {count} jobs."),
    }
}

/// Those from before the command, which may have come late, out of a history.
async fn unfinished(link: &Link, entry: &InboxEntry) -> Vec<OpenMessage> {
    let scope = link.connection().scope();
    let mut open = link.read(move |tables| tables.open_chat_messages(&scope)).await;
    open.retain(|open| {
        open.address == entry.address && entry.message.is_after(&open.message.id) && !open.status.is_final()
    });
    open
}
