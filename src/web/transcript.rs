//! A job's log on its page, a piece at a time, so that no length of log makes the page slow.

use std::ops::Range;
use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use drover_actors::{Event, FleetHandle, Job, LogLine, LogPage};
use futures_util::stream;
use jiff::Timestamp;
use serde::Deserialize;

use super::error::HttpError;
use super::history::find_job;
use super::html::render;
use crate::output::{self, event};

const ENTRIES_AT_ONCE: usize = 200;
const LONGEST_TEXT: usize = 20_000;
const POLL: Duration = Duration::from_millis(150);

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
    /// What shows of an entry that is folded.
    heading: Option<String>,
    text: String,
}

#[derive(Deserialize)]
struct Position {
    at: u64,
}

pub(super) fn routes() -> Router<FleetHandle> {
    Router::new().route("/jobs/{id}/earlier", get(earlier)).route("/jobs/{id}/later", get(later))
}

async fn earlier(
    State(fleet): State<FleetHandle>,
    Path(id): Path<String>,
    Query(Position { at }): Query<Position>,
) -> Result<Html<String>, HttpError> {
    render(Entries::last(find_job(&fleet, id).await?, 0..at).await?)
}

/// Streams a job's new entries. A reader that falls behind is sent only the latest, and sees the gap from
/// their `start`.
async fn later(
    State(fleet): State<FleetHandle>,
    Path(id): Path<String>,
    Query(Position { at }): Query<Position>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    let resumed_at = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let next = async |(job, position): (Job, Option<u64>)| loop {
        let at = position?;
        tokio::time::sleep(POLL).await;
        let entries = Entries::last(job.clone(), at..u64::MAX).await.ok()?;
        if entries.end > at {
            let event =
                entries.render().map(|html| sse::Event::default().id(entries.end.to_string()).data(html));
            return Some((event, (job, (!entries.is_closed).then_some(entries.end))));
        }
    };
    Ok(Sse::new(stream::unfold((find_job(&fleet, id).await?, resumed_at.or(Some(at))), next))
        .keep_alive(KeepAlive::default()))
}

impl Entries {
    pub async fn last(job: Job, within: Range<u64>) -> Result<Self, HttpError> {
        let page = tokio::task::spawn_blocking(move || LogPage::last(&job, within, ENTRIES_AT_ONCE)).await;
        let LogPage { start, end, lines, .. } =
            page.map_err(HttpError::internal)?.map_err(HttpError::internal)?;
        Ok(Self {
            start,
            end,
            is_closed: lines.iter().any(|line| line.event.is_last()),
            entries: lines.iter().map(Entry::of).collect(),
        })
    }
}

impl Entry {
    fn of(LogLine { event, timestamp, .. }: &LogLine) -> Self {
        let message = output::plain(&event::message(event));
        let (kind, unfolded) = match event {
            Event::Assistant { .. } => ("said", None),
            Event::System { subtype, .. } if subtype == "message" => ("prompt", None),
            Event::ToolUse { input, .. } => (
                "call",
                Some(output::plain(
                    &input["command"].as_str().map_or_else(|| format!("{input:#}"), Into::into),
                )),
            ),
            Event::ToolResult { success, .. } => {
                (if *success { "result" } else { "result failed" }, Some(message.clone()))
            }
            _ => (event::level(event), None),
        };
        let heading = unfolded.is_some().then(|| output::excerpt(&message, 160));
        let mut text = unfolded.unwrap_or(message);
        if text.len() > LONGEST_TEXT {
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
            text += "\n… `drover logs --job` prints the rest";
        }
        Self { kind, time: *timestamp, heading, text }
    }
}
