//! Follows the jobs of open messages, from the sign that one is taken to its answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use drover_config::{Bot, Fleet};
use jiff::SignedDuration;
use tokio::time::Instant;

use super::answer;
use super::progress::Progress;
use crate::actor::Task;
use crate::chat::connection::Connection;
use crate::chat::link::Link;
use crate::chat::markup;
use crate::job::{JobId, JobStatus, POST_PATIENCE, PostContent};
use crate::store::{ChatWrite, LogReader, NewPost, OpenMessage};
use crate::support::clock::now;

/// The time between two edits, for each job that is running. Slack allows about 50 a minute in all.
const EDIT_INTERVAL: Duration = Duration::from_secs(2);

/// Discord shows it for ten seconds.
const TYPING_INTERVAL: Duration = Duration::from_secs(8);

/// How long a job is queued before that is said.
const LONG_WAIT: SignedDuration = SignedDuration::from_secs(10);

const MAX_REMARK_PARTS: usize = 3;

/// By the `seq` of their messages.
#[derive(Default)]
pub(super) struct Followers(HashMap<i64, Follower>);

struct Follower {
    job: JobId,
    /// `None` while a thread reads the log.
    log: Option<(LogReader, Progress)>,
    /// The progress message as it was last stored, and when.
    shown: Option<(String, Instant)>,
    typing: Option<Task>,
}

impl Followers {
    /// Stores what has changed. False if no message is open.
    pub async fn review(&mut self, link: &Link, connection: &Arc<Connection>) -> bool {
        let scope = connection.scope();
        let all = link.read(move |tables| tables.open_chat_messages(&scope)).await;
        let running = all.iter().filter(|open| open.status == JobStatus::Running).count();
        let (mut known, mut writes, mut addresses) =
            (std::mem::take(&mut self.0), Vec::new(), HashSet::new());
        for open in &all {
            let Some(bot) = connection.bot_of(&open.agent) else { continue };
            let mut follower =
                known.remove(&open.seq).filter(|known| known.job == open.job).unwrap_or_else(|| {
                    writes.extend(reaction(open, bot, true));
                    let log = Some((LogReader::new(link.store.state(), &open.job), Progress::default()));
                    Follower { job: open.job.clone(), log, shown: None, typing: None }
                });
            let is_next = addresses.insert(&open.address);
            if is_next || open.status != JobStatus::Pending {
                follower.read_log(bot).await;
            }
            writes.extend(follower.remarks(open, bot, &connection.fleet));
            if open.status.is_final() {
                writes.extend(follower.finish(link, open, bot, &connection.fleet).await);
                continue;
            }
            follower.show_typing(link, open, bot);
            if open.status == JobStatus::Running || is_next && now() > open.received_at + LONG_WAIT {
                writes.extend(follower.show_progress(open, bot, EDIT_INTERVAL * running.max(1) as u32));
            }
            self.0.insert(open.seq, follower);
        }
        link.save(writes).await;
        !all.is_empty()
    }
}

impl Follower {
    async fn read_log(&mut self, bot: &Bot) {
        let (Some((mut reader, mut progress)), output) = (self.log.take(), bot.output.clone()) else {
            return;
        };
        let read = move || {
            while let Some(lines) = reader.read().ok().filter(|lines| !lines.is_empty()) {
                lines.into_iter().for_each(|line| progress.add(line, &output));
            }
            (reader, progress)
        };
        self.log = tokio::task::spawn_blocking(read).await.ok();
    }

    fn remarks(&mut self, open: &OpenMessage, bot: &Bot, fleet: &Fleet) -> Vec<ChatWrite> {
        let mut writes = Vec::new();
        for (number, remark) in self.log.iter_mut().flat_map(|(_, progress)| progress.take_remarks()) {
            let text = markup::markdown(bot.service, &remark, &fleet.secrets);
            let mut parts = markup::split(&text, markup::limit(bot.service), MAX_REMARK_PARTS);
            parts.messages.extend(parts.is_cut.then(|| "…".into()));
            writes.extend(posts(open, &format!("remark {} {number}", open.job), parts.messages));
        }
        writes
    }

    fn show_typing(&mut self, link: &Link, open: &OpenMessage, bot: &Bot) {
        if open.status != JobStatus::Running || !bot.output.typing_indicator {
            self.typing = None;
        } else if self.typing.is_none() {
            let (api, address) = (link.api.clone(), open.address.clone());
            self.typing = Some(Task::spawn(async move {
                loop {
                    api.show_typing(&address).await;
                    tokio::time::sleep(TYPING_INTERVAL).await;
                }
            }));
        }
    }

    fn show_progress(&mut self, open: &OpenMessage, bot: &Bot, interval: Duration) -> Option<ChatWrite> {
        let state = match open.status {
            JobStatus::Running => "Working",
            _ if open.job != open.run => "Waiting for another attempt",
            _ => "Waiting in the queue",
        };
        let text = self.log.as_ref()?.1.while_open(bot, state)?;
        self.shown.as_ref().is_none_or(|(shown, since)| *shown != text && since.elapsed() >= interval).then(
            || {
                self.shown = Some((text.clone(), Instant::now()));
                progress_post(open, text.into())
            },
        )
    }

    async fn finish(self, link: &Link, open: &OpenMessage, bot: &Bot, fleet: &Fleet) -> Vec<ChatWrite> {
        let id = open.job.clone();
        let job = link.read(move |tables| tables.job(&id)).await;
        let steps = self.log.and_then(|(_, mut progress)| {
            // What `claude` tells the model of an interruption is of no use to a person.
            if open.status != JobStatus::Completed {
                progress.forget_result();
            }
            progress.at_end(bot)
        });
        let mut writes = vec![progress_post(open, steps.map_or(PostContent::Deleted, Into::into))];
        match job.filter(|job| job.finished_at > Some(now() - POST_PATIENCE)) {
            Some(job) => {
                writes.extend(posts(open, &format!("answer {}", job.id), answer::of(&job, bot, fleet)))
            }
            None => {
                let why = format!(
                    "its answer was not posted, as the agent was off {} for a day",
                    bot.service.title()
                );
                writes.push(ChatWrite::Warning(open.job.clone(), why));
            }
        }
        writes.extend(reaction(open, bot, false));
        writes.push(ChatWrite::Answered(open.seq, open.job.clone()));
        writes
    }
}

fn reaction(open: &OpenMessage, bot: &Bot, is_on: bool) -> Option<ChatWrite> {
    let (message, emoji) = (open.message.clone(), bot.output.acknowledge_emoji.clone());
    (!emoji.is_empty()).then(|| {
        post(open, format!("reaction {}", open.run), PostContent::Reaction { message, emoji, is_on })
    })
}

/// A run's attempts share one.
fn progress_post(open: &OpenMessage, content: PostContent) -> ChatWrite {
    post(open, format!("progress {}", open.run), content)
}

fn posts(open: &OpenMessage, key: &str, parts: Vec<String>) -> Vec<ChatWrite> {
    parts
        .into_iter()
        .enumerate()
        .map(|(index, part)| post(open, format!("{key} {index}"), part.into()))
        .collect()
}

fn post(open: &OpenMessage, key: String, content: PostContent) -> ChatWrite {
    let (agent, address) = (open.agent.clone(), open.address.clone());
    ChatWrite::Post(NewPost { key, agent, address, job: Some(open.job.clone()), content })
}
