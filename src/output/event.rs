//! A job's events, for people.

use anstyle::Style;
use drover_actors::{Event, LogLine};

use super::edit::Edit;
use super::{ACTIVE, BOLD, DIM, ERROR, WARNING, count, diff_style, literal, styled};

const RESULT_LINES: usize = 6;
const DIFF_LINES: usize = 12;
const LINE_CHARS: usize = 160;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Long tool calls and results are shortened.
    Brief,
    Full,
}

/// The event's text, without styles.
pub fn message(event: &Event) -> String {
    match event {
        Event::System { content, .. } | Event::Assistant { content } => content.clone(),
        Event::ToolUse { tool_name, input, .. } => match input["command"].as_str() {
            Some(command) => format!("{tool_name}: {command}"),
            None => format!("{tool_name}: {input}"),
        },
        Event::ToolResult { result, .. } => result.clone(),
        Event::Error { code, message } => format!("{code}: {message}"),
        _ => String::new(),
    }
}

pub fn level(event: &Event) -> &'static str {
    match event {
        Event::Error { .. } => "error",
        _ if is_warning(event) => "warn",
        _ => "info",
    }
}

fn is_warning(event: &Event) -> bool {
    matches!(event, Event::System { subtype, .. } if subtype == "warning")
}

/// The entry as styled lines. A subagent's are set in.
pub fn lines(line: &LogLine, detail: Detail) -> Vec<String> {
    let lines = lines_of(&line.event, detail);
    match line.parent_tool_use_id {
        Some(_) => lines.iter().map(|line| format!("{}{line}", styled(DIM, "  ┆ "))).collect(),
        None => lines,
    }
}

fn lines_of(event: &Event, detail: Detail) -> Vec<String> {
    if let Event::ToolUse { tool_name, input, .. } = event
        && let Some(edit) = Edit::of(tool_name, input)
    {
        let heading = format!("▸ {}", edit.heading(tool_name));
        let lines = fit(edit.lines(), (detail == Detail::Brief).then_some(DIFF_LINES));
        let lines = lines.iter().map(|line| styled(diff_style(line), format_args!("  {line}")));
        return std::iter::once(styled(ACTIVE, heading)).chain(lines).collect();
    }
    let (style, first, rest, shortened) = match event {
        Event::Assistant { .. } => (Style::new(), "", "", false),
        Event::ToolUse { .. } => (ACTIVE, "▸ ", "  ", true),
        Event::ToolResult { success, .. } => (if *success { DIM } else { WARNING }, "  │ ", "  │ ", true),
        Event::Error { .. } => (ERROR, "✗ ", "  ", false),
        Event::System { subtype, .. } if subtype == "message" => (BOLD, "> ", "> ", false),
        _ if is_warning(event) => (WARNING, "! ", "  ", false),
        _ => (DIM, "· ", "  ", false),
    };
    let limit = (shortened && detail == Detail::Brief).then_some(RESULT_LINES);
    let lines = match event {
        Event::ToolUse { .. } => fit(message(event).split_terminator('\n').map(literal), limit),
        _ => fit(message(event).lines().map(str::to_owned), limit),
    };
    let marks = std::iter::once(first).chain(std::iter::repeat(rest));
    marks.zip(lines).map(|(mark, line)| styled(style, format_args!("{mark}{line}"))).collect()
}

/// The first `limit` lines, each cut to a screen's width, and a count of the rest.
fn fit(mut lines: impl Iterator<Item = String>, limit: Option<usize>) -> Vec<String> {
    let Some(limit) = limit else { return lines.collect() };
    let cut = |line: String| match line.chars().nth(LINE_CHARS) {
        Some(_) => format!("{line:.0$}…", LINE_CHARS - 1),
        None => line,
    };
    let mut shown: Vec<_> = lines.by_ref().take(limit).map(cut).collect();
    if let hidden @ 1.. = lines.count() {
        shown.push(format!("… {}", count(hidden, "more line")));
    }
    shown
}
