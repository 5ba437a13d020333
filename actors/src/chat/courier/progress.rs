//! What a running job has done so far, gathered from its log.

use std::collections::VecDeque;

use drover_config::{Bot, ChatOutput};
use serde_json::Value;

use crate::chat::markup;
use crate::job::{Event, LogLine};

const CALLS_SHOWN: usize = 5;
const CALL_CHARS: usize = 100;
const NOTICE_CHARS: usize = 200;

/// The most of a job's remarks that are posted under `assistant_messages: all`.
const MAX_REMARKS: usize = 50;

#[derive(Default)]
pub(super) struct Progress {
    call_count: usize,
    /// The latest, oldest first.
    calls: VecDeque<String>,
    /// The result of the last of them.
    result: Option<String>,
    notice: Option<String>,
    /// What the model has said since its last call. It is the answer, unless another call follows.
    said: Vec<String>,
    remark_count: usize,
    /// What it has said before a call, each with its number, until that is taken.
    remarks: Vec<(usize, String)>,
}

impl Progress {
    pub fn add(&mut self, LogLine { event, parent_tool_use_id, .. }: LogLine, output: &ChatOutput) {
        match event {
            Event::Assistant { content } if parent_tool_use_id.is_none() && output.posts_every_turn() => {
                self.said.extend((self.remark_count + self.said.len() < MAX_REMARKS).then_some(content))
            }
            Event::ToolUse { tool_name, input, .. } => {
                for remark in self.said.drain(..) {
                    self.remark_count += 1;
                    self.remarks.push((self.remark_count, remark));
                }
                (self.call_count, self.result, self.notice) = (self.call_count + 1, None, None);
                self.calls.push_back(
                    excerpt(&format!("{tool_name}: {}", gist(&input)), CALL_CHARS).replace('\n', " "),
                );
                self.calls.drain(..self.calls.len().saturating_sub(CALLS_SHOWN));
            }
            Event::ToolResult { result, .. } if output.tool_results => {
                self.result = Some(excerpt(&result, output.tool_result_max_length as usize))
            }
            Event::System { subtype, content }
                if output.system_status && matches!(&*subtype, "notice" | "warning") =>
            {
                self.notice = Some(excerpt(&content, NOTICE_CHARS))
            }
            _ => {}
        }
    }

    pub fn forget_result(&mut self) {
        self.result = None;
    }

    pub fn take_remarks(&mut self) -> Vec<(usize, String)> {
        std::mem::take(&mut self.remarks)
    }

    /// The message while the job has not ended, if the config wants one.
    pub fn while_open(&self, bot: &Bot, state: &str) -> Option<String> {
        let notice = self.notice.iter().map(|notice| format!("\n{}", markup::plain(bot.service, notice)));
        let heading = format!("{state}…{}", notice.collect::<String>());
        bot.output.progress_indicator.then(|| self.under(&heading, bot)).or_else(|| self.at_end(bot))
    }

    /// What stays of the message.
    pub fn at_end(&self, bot: &Bot) -> Option<String> {
        let heading = if self.call_count == 1 {
            "One tool call".into()
        } else {
            format!("{} tool calls", self.call_count)
        };
        (bot.output.tool_results && self.call_count > 0).then(|| self.under(&heading, bot))
    }

    fn under(&self, heading: &str, bot: &Bot) -> String {
        let calls = self.calls.iter().map(|call| format!("▸ {call}"));
        let lines: Vec<_> = calls.chain(self.result.clone().filter(|result| !result.is_empty())).collect();
        let block =
            if lines.is_empty() { String::new() } else { markup::code(bot.service, &lines.join("\n")) };
        markup::first_part(&format!("{heading}\n{block}"), markup::limit(bot.service))
    }
}

/// The part of a call's input that says most.
fn gist(input: &Value) -> String {
    let telling = ["command", "file_path", "pattern", "url", "query", "description"]
        .into_iter()
        .find_map(|key| input[key].as_str());
    telling.map_or_else(|| input.to_string(), Into::into)
}

fn excerpt(text: &str, chars: usize) -> String {
    let text = text.trim();
    if text.chars().nth(chars).is_some() { format!("{text:.chars$}…") } else { text.to_owned() }
}
