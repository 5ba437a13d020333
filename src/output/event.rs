//! A job's events, for people.

use anstyle::Style;
use drover_actors::Event;

use super::{ACTIVE, BOLD, DIM, ERROR, WARNING, count, excerpt, styled};

const RESULT_LINES: usize = 6;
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

/// The event as styled lines.
pub fn lines(event: &Event, detail: Detail) -> Vec<String> {
    let (style, first, rest, shortened) = match event {
        Event::Assistant { .. } => (Style::new(), "", "", false),
        Event::ToolUse { .. } => (ACTIVE, "▸ ", "  ", true),
        Event::ToolResult { success, .. } => (if *success { DIM } else { WARNING }, "  │ ", "  │ ", true),
        Event::Error { .. } => (ERROR, "✗ ", "  ", false),
        Event::System { subtype, .. } if subtype == "message" => (BOLD, "> ", "> ", false),
        _ if is_warning(event) => (WARNING, "! ", "  ", false),
        _ => (DIM, "· ", "  ", false),
    };
    let message = message(event);
    let mut lines: Vec<_> = message.lines().map(str::to_owned).collect();
    if shortened && detail == Detail::Brief {
        let hidden = lines.drain(RESULT_LINES.min(lines.len())..).count();
        lines
            .iter_mut()
            .filter(|line| line.len() > LINE_CHARS)
            .for_each(|line| *line = excerpt(line, LINE_CHARS));
        if hidden > 0 {
            lines.push(format!("… {}", count(hidden, "more line")));
        }
    }
    let marks = std::iter::once(first).chain(std::iter::repeat(rest));
    marks.zip(lines).map(|(mark, line)| styled(style, format_args!("{mark}{line}"))).collect()
}
