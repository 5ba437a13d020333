//! The cli runtime: `claude -p`, with the conversation read from its session file. The file holds no
//! result, so the verdict and the cost come from stdout.

use std::collections::HashSet;

use async_trait::async_trait;
use uuid::Uuid;

use super::follower::Follower;
use super::input::Input;
use super::invocation;
use super::message::Message;
use super::pump::Pump;
use super::run::{Run, Runtime};
use super::stdout::Output;
use crate::job::{Entry, Event, ExitReason, Failure, SessionPlan};
use crate::launcher::Transcripts;
use crate::process::{Exit, Process, Signal};
use crate::runtime::chat::FileSender;
use crate::support::json;
use crate::support::lines::Line;
use crate::support::text::fingerprint;

/// The most memory for buffered turns. Beyond it a subagent's turns are logged at once, and so may stand before the
/// call that started it.
const MAX_BUFFERED_WEIGHT: usize = 4 << 20;

/// The most ids in each set.
const MAX_IDS: usize = 200_000;

pub(crate) struct Cli;

#[async_trait]
impl Runtime for Cli {
    async fn run(&self, run: &mut Run<'_>) -> Result<Exit, Failure> {
        let (transcripts, conversation) = (run.launcher.transcripts(), run.pump.conversation);
        let mut turns = Turns::default();
        if let SessionPlan::Fork(parent) = conversation.plan {
            turns.history = turn_ids(transcripts.clone(), parent).await;
        }
        let mut follower = Follower::from_end(transcripts, conversation.id);

        let Some(prompt) = &run.pump.prompt else {
            return Err(ExitReason::Error.because("the cli runtime cannot stand by"));
        };
        let prompt = invocation::prompt_line(prompt);
        let Process { stdin, stdout, exit } = run.spawn(&["-p"], Vec::new()).await?;
        let (mut input, context) = (Input::new(stdin), run.pump.context.clone());
        let mut files = FileSender::new(&context, run.launcher);
        input.send(prompt);

        let (mut output, mut interrupted) = (Output::new(stdout), false);
        loop {
            // Only a chat's tool for files needs stdin beyond the prompt.
            if context.chat.is_none() || run.pump.has_result() {
                input.close();
            }
            tokio::select! {
                // stdout is ahead of the file, and must stay so: the session is announced there.
                biased;
                () = run.interrupt.cancelled(), if !interrupted => {
                    interrupted = true;
                    run.launcher.signal(Signal::Interrupt).await;
                }
                lines = output.next() => match lines {
                    Some(lines) => run.pump.take(lines, |message| match message {
                        Message::ControlRequest { request_id, request } => {
                            input.answer(&mut files, request_id, &request);
                            Vec::new()
                        }
                        other => turns.on_stdout(other),
                    })?,
                    None => break,
                },
                Some(response) = files.next() => input.respond(response),
                () = follower.due() => turns.on_file_lines(follower.read().unwrap_or_default(), &run.pump)?,
            }
        }
        // The last lines reach the file after the result.
        let exit = exit.await;
        while let Some(lines) = follower.read() {
            turns.on_file_lines(lines, &run.pump)?;
            tokio::task::yield_now().await;
        }
        turns.on_file_lines(follower.finish().into_iter().collect(), &run.pump)?;
        run.pump.record(turns.take_buffered())?;
        // What a slash command prints is in no turn of the file.
        if let Some(content) = run.pump.answer().filter(|_| !turns.any_logged) {
            run.pump.record(vec![Event::Assistant { content }])?;
        }
        Ok(exit)
    }
}

/// Puts the conversation together. A subagent's turns are not in the session file, so they are taken
/// from stdout, and held until the file has caught up with the call that started the subagent.
#[derive(Default)]
struct Turns {
    /// The fingerprints of the turns that a fork's file begins with copies of.
    history: HashSet<u64>,
    open_calls: HashSet<u64>,
    buffered: Vec<Buffered>,
    buffered_weight: usize,
    any_logged: bool,
}

struct Buffered {
    call: u64,
    weight: usize,
    entry: Entry,
}

impl Turns {
    fn on_stdout(&mut self, message: Message) -> Vec<Entry> {
        let (Message::Assistant(turn) | Message::User(turn)) = &message else { return Vec::new() };
        let Some(call) = turn.parent_tool_use_id.as_deref().map(fingerprint) else { return Vec::new() };
        let mut ready = Vec::new();
        for entry in message.into_entries() {
            if self.open_calls.contains(&call) {
                self.release(entry, &mut ready);
            } else {
                let weight = json::weight(&entry);
                self.buffered_weight += weight;
                self.buffered.push(Buffered { call, weight, entry });
            }
        }
        if self.buffered_weight > MAX_BUFFERED_WEIGHT {
            ready.extend(self.take_buffered());
        }
        ready
    }

    fn on_file_lines(&mut self, lines: Vec<Line>, pump: &Pump) -> Result<(), Failure> {
        let mut ready = Vec::new();
        for line in lines {
            let Some(message) = pump.parse(&line, &mut ready) else { continue };
            if turn_id(&message).is_none_or(|id| !self.history.contains(&id)) {
                message.into_entries().into_iter().for_each(|entry| self.release(entry, &mut ready));
            }
        }
        pump.record(ready)
    }

    /// Makes the entry ready, and after it those that were held for it.
    fn release(&mut self, entry: Entry, ready: &mut Vec<Entry>) {
        self.any_logged = true;
        let mut stack = vec![entry];
        while let Some(entry) = stack.pop() {
            match &ready.push_mut(entry).event {
                Event::ToolUse { tool_use_id, .. } if self.open_calls.len() < MAX_IDS => {
                    let call = fingerprint(tool_use_id);
                    self.open_calls.insert(call);
                    let waiting: Vec<_> =
                        self.buffered.extract_if(.., |buffered| buffered.call == call).collect();
                    self.buffered_weight -= waiting.iter().map(|buffered| buffered.weight).sum::<usize>();
                    stack.extend(waiting.into_iter().rev().map(|buffered| buffered.entry));
                }
                Event::ToolResult { tool_use_id, .. } => {
                    _ = self.open_calls.remove(&fingerprint(tool_use_id))
                }
                _ => {}
            }
        }
    }

    fn take_buffered(&mut self) -> Vec<Entry> {
        self.buffered_weight = 0;
        self.buffered.drain(..).map(|buffered| buffered.entry).collect()
    }
}

fn turn_id(message: &Message) -> Option<u64> {
    match message {
        Message::Assistant(turn) | Message::User(turn) => turn.uuid.as_deref().map(fingerprint),
        _ => None,
    }
}

async fn turn_ids(transcripts: Transcripts, session: Uuid) -> HashSet<u64> {
    let (mut follower, mut ids) = (Follower::from_start(transcripts, session), HashSet::new());
    while let Some(lines) = follower.read().filter(|_| ids.len() < MAX_IDS) {
        let id = |(Line::Whole(bytes) | Line::Cut(bytes)): Line| turn_id(&Message::parse(&bytes).ok()?);
        ids.extend(lines.into_iter().filter_map(id));
        tokio::task::yield_now().await;
    }
    ids
}
