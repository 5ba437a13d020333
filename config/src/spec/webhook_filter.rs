//! Which calls a webhook schedule takes, and what it takes from them.

use indexmap::IndexMap;
use serde::Serialize;

use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section};
use crate::schema_parts;
use crate::tree::Value;

/// A path in it is keys with dots between them, and leads into the call's body.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WebhookFilter {
    /// Each is `EVENT` or `EVENT.ACTION`. With none, any event passes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    /// Paths, each with the values of which it must have one.
    #[serde(rename = "match", skip_serializing_if = "IndexMap::is_empty")]
    pub matches: IndexMap<String, Vec<String>>,
    /// The path of the job's subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The paths that reach the model. `None` for the whole body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include: Option<Vec<String>>,
}

/// One value, or a list of at least one.
struct Choices(Vec<String>);

struct BodyPath(String);

impl WebhookFilter {
    pub(super) const KEYS: [&str; 4] = ["events", "match", "subject", "include"];

    pub(super) fn read(schedule: &mut Section) -> Self {
        let entry = |path: &str, field: Field| field.check(body_path(path)).and(field.read());
        let matches = schedule.field_with_schema("match", || schema_parts::map(Choices::schema()));
        if let Some((field, entries)) = matches.and_then(|field| Some((field, field.node.entries()?))) {
            // Elsewhere it counts as absent, which here would let more calls through.
            for (path, entry) in entries.iter().filter(|(_, entry)| entry.node.is_null()) {
                let help =
                    "give it one, in quotes if it starts with `#`; a filter cannot ask for a missing value";
                field
                    .at(&entry.node)
                    .error_if_final(diagnostic(format!("`{path}` has no value to match"), help));
            }
        }
        let matches = matches.and_then(|field| field.named(entry)).unwrap_or_default();
        let include: Option<Vec<BodyPath>> = schedule.get("include");
        let events = schedule.get("events").map(|Choices(events)| events).unwrap_or_default();
        let is_name =
            |event: &&String| event.chars().all(|c| c.is_ascii_alphanumeric() || "_-. ".contains(c));
        if let Some(event) = events.iter().find(|event| !is_name(event)) {
            let help =
                "write a list like `[push, issues.labeled]`; an event alone stands for all its actions";
            schedule.conflict("events", diagnostic(format!("`{event}` cannot name an event"), help));
        }
        Self {
            events,
            matches: matches.into_iter().map(|(path, Choices(values))| (path, values)).collect(),
            subject: schedule.get("subject").map(|BodyPath(path)| path),
            include: include.map(|paths| paths.into_iter().map(|BodyPath(path)| path).collect()),
        }
    }
}

impl Read for Choices {
    fn schema() -> serde_json::Value {
        schema_parts::either(String::schema(), Vec::<String>::schema())
    }

    fn read(field: Field) -> Option<Self> {
        let refuse = |message, help| field.check(Err(diagnostic(message, help)));
        match &field.node.value {
            Value::List(items) if items.iter().all(|item| item.is_null()) => {
                refuse("the list is empty, so no call would pass", "add a value, or remove the key")
            }
            Value::List(_) => field.read().map(Self),
            Value::Map(_) => refuse(
                "expected a value or a list, found a map",
                "write a path with dots, such as `label.name: agent`",
            ),
            _ => field.read().map(|value| Self(vec![value])),
        }
    }
}

impl Read for BodyPath {
    fn read(field: Field) -> Option<Self> {
        field.parse(body_path)
    }
}

fn body_path(text: &str) -> Result<BodyPath, Diagnostic> {
    if text.split('.').any(str::is_empty) || text.starts_with("$.") || text.contains(['[', '*', '{']) {
        let help = "write keys with dots between them, such as `issue.number` or `commits.0.id`";
        return Err(diagnostic(format!("`{text}` is not a path into the body"), help));
    }
    Ok(BodyPath(text.to_owned()))
}
