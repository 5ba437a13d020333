//! A job's log on its page, a piece at a time, so that no length of log makes the page slow.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{Html, IntoResponse};
use drover_actors::{Event, FleetHandle, Job, LogLine, LogPage};
use futures_util::stream;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::diff::Diff;
use super::html::render;
use super::markdown::Markdown;
use super::show::{LONGEST_TEXT, ShowText};
use crate::output::edit::{Edit, LineKind};
use crate::output::{self, event};
use crate::web::error::HttpError;
use crate::web::history::find_job;

const ENTRIES_AT_ONCE: usize = 200;
const HEADING_CHARS: usize = 160;
const POLL: Duration = Duration::from_millis(150);

/// The most lines that are shown of one edit, and of one that starts unfolded.
const DIFF_LINES: usize = 300;
const UNFOLDED_DIFF_LINES: usize = 30;

/// The arguments that say most about a call, best first.
const TELLING_ARGUMENTS: [&str; 6] = ["command", "file_path", "pattern", "url", "query", "description"];

#[derive(Template)]
#[template(path = "entries.html")]
pub(super) struct Entries {
    pub start: u64,
    end: u64,
    entries: Vec<Entry>,
    /// Whether the log's last line is among the entries.
    is_closed: bool,
}

struct Entry {
    kind: &'static str,
    time: Timestamp,
    /// Its own id, if it is a call, and that of the call whose subagent it is from.
    call: Option<String>,
    parent: Option<String>,
    body: Body,
}

enum Body {
    Text(String),
    Html(String),
    Folded { heading: String, text: String },
    Edit { heading: String, diff: Diff },
}

#[derive(Deserialize)]
pub(super) struct Position {
    at: u64,
}

pub(super) async fn earlier(
    State(fleet): State<FleetHandle>,
    Path(id): Path<String>,
    Query(Position { at }): Query<Position>,
) -> Result<Html<String>, HttpError> {
    render(read(Arc::new(find_job(&fleet, id).await?), 0..at).await?)
}

/// Streams a job's new entries. A reader that falls behind is sent only the latest, and sees the gap from
/// their `start`.
pub(super) async fn later(
    State(fleet): State<FleetHandle>,
    Path(id): Path<String>,
    Query(Position { at }): Query<Position>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    let resumed_at = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let next = async |(job, position): (Arc<Job>, Option<u64>)| loop {
        let at = position?;
        tokio::time::sleep(POLL).await;
        let entries = read(job.clone(), at..u64::MAX).await.ok()?;
        if entries.end > at {
            let event =
                entries.render().map(|html| sse::Event::default().id(entries.end.to_string()).data(html));
            return Some((event, (job, (!entries.is_closed).then_some(entries.end))));
        }
    };
    let mut job = find_job(&fleet, id).await?;
    // The stream may be open for hours.
    job.prompt = String::new();
    Ok(Sse::new(stream::unfold((Arc::new(job), resumed_at.or(Some(at))), next))
        .keep_alive(KeepAlive::default()))
}

async fn read(job: Arc<Job>, within: Range<u64>) -> Result<Entries, HttpError> {
    let entries = tokio::task::spawn_blocking(move || Entries::last(&job, within)).await;
    entries.map_err(HttpError::internal)?.map_err(HttpError::internal)
}

impl Entries {
    /// Blocks.
    pub fn last(job: &Job, within: Range<u64>) -> io::Result<Self> {
        let LogPage { start, end, lines, .. } = LogPage::last(job, within, ENTRIES_AT_ONCE)?;
        // The latest come first, as the limit on Markdown may leave the others plain.
        let mut markdown = Markdown::default();
        let mut entries: Vec<_> = lines.iter().rev().map(|line| Entry::of(line, &mut markdown)).collect();
        entries.reverse();
        Ok(Self { start, end, is_closed: lines.iter().any(|line| line.event.is_last()), entries })
    }
}

impl Entry {
    fn of(LogLine { event, timestamp, parent_tool_use_id, .. }: &LogLine, markdown: &mut Markdown) -> Self {
        let mut call = None;
        let (kind, body) = match event {
            Event::Assistant { content } => ("said", Body::Html(markdown.render(&content.clipped()))),
            Event::System { subtype, content } if subtype == "message" => {
                ("prompt", Body::Text(content.clipped()))
            }
            Event::ToolUse { tool_name, tool_use_id, input } => {
                call = Some(format!("{tool_use_id:.200}"));
                ("call", Body::of_call(tool_name, input))
            }
            Event::ToolResult { success, result, .. } => {
                let text = output::plain(&result.clipped());
                let heading = output::excerpt(&text, HEADING_CHARS);
                (if *success { "result" } else { "result failed" }, Body::Folded { heading, text })
            }
            _ => (event::level(event), Body::Text(event::message(event).clipped())),
        };
        Self { kind, time: *timestamp, call, parent: parent_tool_use_id.clone(), body }
    }
}

impl Body {
    fn of_call(tool: &str, input: &Value) -> Self {
        if let Some(edit) = Edit::of(tool, input) {
            return Self::Edit {
                heading: output::excerpt(&edit.heading(tool), HEADING_CHARS),
                diff: diff_of(&edit),
            };
        }
        let argument = |(name, value): (&String, &Value)| match value.as_str() {
            Some(text) if name == "command" => text.to_owned(),
            Some(text) => format!("{name}: {text}"),
            None => format!("{name}: {value}"),
        };
        let text = match input.as_object() {
            Some(arguments) => arguments.iter().map(argument).collect::<Vec<_>>().join("\n"),
            None => input.to_string(),
        };
        let text = text.clipped().split('\n').map(output::literal).collect::<Vec<_>>().join("\n");
        let telling = TELLING_ARGUMENTS.iter().find_map(|name| input[name].as_str()).unwrap_or(&text);
        let heading = output::excerpt(&format!("{tool}: {telling}"), HEADING_CHARS);
        Self::Folded { heading: output::literal(&heading), text }
    }
}

fn diff_of(edit: &Edit) -> Diff {
    let (mut diff, mut bytes) = (Diff::default(), 0);
    for line in edit.lines() {
        if diff.lines.len() == DIFF_LINES || bytes > LONGEST_TEXT {
            diff.push_note("… `drover logs --job` prints the rest".into());
            break;
        }
        bytes += line.len();
        diff.push(line.clipped());
    }
    diff
}
