//! What was said, and what the bot did wrong.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use serde_json::Value;

use super::{Place, PostFault, Posted};

#[derive(Default)]
pub struct Ledger {
    /// Oldest first.
    pub messages: Vec<Stored>,
    pub private_replies: Vec<(String, String)>,
    pub violations: Vec<String>,
    pub faults: VecDeque<PostFault>,
    /// When each channel's latest 429 runs out.
    waits: HashMap<String, Instant>,
}

pub struct Stored {
    pub posted: Posted,
    /// Whether the bot posted it.
    pub ours: bool,
    /// The message as the service shows it.
    pub object: Value,
    pub reactions: Vec<String>,
    /// Every button that it has had, by its label.
    pub buttons: HashMap<String, Value>,
}

#[derive(Clone)]
pub struct File {
    pub name: String,
    pub media_type: String,
    pub content: Vec<u8>,
}

impl Ledger {
    pub fn add(&mut self, id: &str, place: &Place, ours: bool, files: &[File], object: Value) -> &mut Stored {
        let posted = Posted {
            id: id.into(),
            place: place.clone(),
            text: String::new(),
            body: Value::Null,
            buttons: Vec::new(),
            edits: 0,
            deleted: false,
            files: files.iter().map(|file| (file.name.clone(), file.content.clone())).collect(),
        };
        self.messages.push_mut(Stored {
            posted,
            ours,
            object,
            reactions: Vec::new(),
            buttons: HashMap::new(),
        })
    }

    /// A message that a test names, even a deleted one.
    pub fn message(&self, id: &str) -> &Stored {
        let found = self.messages.iter().find(|message| message.posted.id == id);
        found.unwrap_or_else(|| panic!("there is no message {id}"))
    }

    /// The messages that are not deleted.
    pub fn visible(&self) -> impl DoubleEndedIterator<Item = &Stored> {
        self.messages.iter().filter(|message| !message.posted.deleted)
    }

    pub fn find(&mut self, id: &str) -> Option<&mut Stored> {
        self.messages.iter_mut().find(|message| message.posted.id == id && !message.posted.deleted)
    }

    pub fn next_fault(&mut self, channel: &str) -> Option<PostFault> {
        if let Some(left) = self.waits.get(channel).and_then(|end| end.checked_duration_since(Instant::now()))
        {
            self.violations.push(format!("a post in {channel}, {left:?} before its 429 ran out"));
            return Some(PostFault::RateLimited(left));
        }
        let fault = self.faults.pop_front()?;
        if let PostFault::RateLimited(wait) = fault {
            self.waits.insert(channel.into(), Instant::now() + wait);
        }
        Some(fault)
    }
}

impl Stored {
    /// Takes in the arguments of a post or an edit, and the text and buttons that result.
    pub fn revise(&mut self, arguments: &Value, text: String, buttons: Vec<(String, Value)>) {
        for (name, value) in arguments.as_object().into_iter().flatten() {
            self.posted.body[name] = value.clone();
        }
        self.posted.text = text;
        self.posted.buttons = buttons.iter().map(|(label, _)| label.clone()).collect();
        self.buttons.extend(buttons);
    }
}

/// The string, or an empty one.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The array's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Checks that a value is a string of 1 to `most` characters.
pub fn check_length(what: &str, value: &Value, most: usize) -> Result<(), String> {
    check_count(&format!("characters in {what}"), string(value).chars().count(), most)
}

pub fn check_count(what: &str, count: usize, most: usize) -> Result<(), String> {
    (1..=most).contains(&count).then_some(()).ok_or_else(|| format!("{count} {what}, and not 1 to {most}"))
}

pub fn check_unique<'a>(what: &str, values: impl Iterator<Item = &'a Value>) -> Result<(), String> {
    let mut seen = std::collections::HashSet::new();
    let repeated = values.filter_map(Value::as_str).find(|value| !seen.insert(*value));
    repeated.map_or(Ok(()), |value| Err(format!("the {what} {value} twice")))
}
