//! Collects what is wrong with a config, and says where.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::secrets::{Secrets, SecretsInLine};
use crate::tree::{self, Origin};

/// The most problems that are listed; the rest are only counted.
const MAX_LISTED: usize = 100;

/// The most text that is parsed again to find problems' lines. Each problem costs a parse of its file, so in
/// huge files only the first few are listed.
const MAX_REPARSED_BYTES: usize = 8 << 20;

/// The limit on the whole config, since variables, aliases and defaults can each multiply a small file.
const MAX_CONFIG_BYTES: usize = 256 << 20;

const MAX_EXCERPT_CHARS: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    /// What to write instead.
    pub help: String,
    pub file: PathBuf,
    pub line: Option<usize>,
    /// Such as `schedules.daily.cron`.
    pub key: Option<String>,
    /// The line as written, without what looks like a secret.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problems {
    /// Errors first, each kind in the order of the files.
    pub listed: Vec<Problem>,
    pub unlisted: usize,
}

/// A mistake and its remedy, before it has a position.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}; {help}")]
pub(crate) struct Diagnostic {
    message: String,
    help: String,
}

pub(crate) fn diagnostic(message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
    Diagnostic { message: message.into(), help: help.into() }
}

/// The items with commas between them, unless there are none.
pub(crate) fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|all, more| format!("{all}, {more}"))
}

/// Where a problem is: at a node of the tree, or in a file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Position {
    Node(Origin),
    File { file: PathBuf, line: Option<usize>, text: Option<String> },
}

impl Position {
    pub fn file(file: &Path, line: Option<usize>) -> Self {
        Self::File { file: file.to_owned(), line, text: None }
    }
}

impl From<&Origin> for Position {
    fn from(origin: &Origin) -> Self {
        Self::Node(origin.clone())
    }
}

/// Collects the problems of one load. Each is kept once, though a mistake in `defaults` is met for every
/// agent.
#[derive(Default)]
pub(crate) struct Report {
    found: RefCell<IndexSet<(Severity, Position, Diagnostic)>>,
    reading_layer: Cell<bool>,
    /// While mistakes are only warnings: what follows from one, and whether there has been one.
    forgiven: Cell<Option<(&'static str, bool)>>,
    /// About how much memory the values that have been read take.
    bytes_read: Cell<usize>,
    /// The schema of the section that was read last. `None` unless a schema is being recorded.
    schema: Option<RefCell<Value>>,
}

impl Report {
    pub fn recording_schema() -> Self {
        Self { schema: Some(RefCell::default()), ..Self::default() }
    }

    pub fn schema(&self) -> Option<&RefCell<Value>> {
        self.schema.as_ref()
    }

    pub fn into_schema(self) -> Value {
        self.schema.unwrap_or_default().into_inner()
    }

    /// Reports a mistake in a value, whatever other layers say.
    pub fn error(&self, position: impl Into<Position>, diagnostic: Diagnostic) {
        if let Some((consequence, _)) = self.forgiven.get() {
            self.forgiven.set(Some((consequence, true)));
            let message = format!("{}, so {consequence}", diagnostic.message);
            return self.warn(position, Diagnostic { message, ..diagnostic });
        }
        self.found.borrow_mut().insert((Severity::Error, position.into(), diagnostic));
    }

    /// Runs `read`, with each mistake as a warning that ends in `consequence`. Also returns whether there was one.
    pub fn forgiving<T>(&self, consequence: &'static str, read: impl FnOnce() -> T) -> (T, bool) {
        let outer = self.forgiven.replace(Some((consequence, false)));
        let result = read();
        (result, matches!(self.forgiven.replace(outer), Some((_, true))))
    }

    /// Reports a mistake that another layer could correct, such as a missing key, once the layers are merged.
    pub fn error_if_final(&self, position: impl Into<Position>, diagnostic: Diagnostic) {
        if !self.reading_layer.get() {
            self.error(position, diagnostic);
        }
    }

    pub fn warn(&self, position: impl Into<Position>, diagnostic: Diagnostic) {
        if !self.reading_layer.get() {
            self.found.borrow_mut().insert((Severity::Warning, position.into(), diagnostic));
        }
    }

    /// Counts a value towards the limit on the whole config, and reports the one that passes it.
    pub fn has_room_for(&self, origin: &Origin, bytes: usize) -> bool {
        let had_room = !self.is_full();
        self.bytes_read.update(|before| before.saturating_add(bytes));
        if had_room && self.is_full() {
            let message =
                "with its variables and defaults filled in, the config is over the limit of 256 MiB";
            let entry = (Severity::Error, origin.into(), diagnostic(message, "shorten what is repeated"));
            self.found.borrow_mut().insert_before(0, entry);
        }
        !self.is_full()
    }

    pub fn is_full(&self) -> bool {
        self.bytes_read.get() > MAX_CONFIG_BYTES
    }

    /// Runs `read` over a layer that is yet to be merged.
    pub fn for_layer<T>(&self, read: impl FnOnce() -> T) -> T {
        self.reading_layer.set(true);
        let result = read();
        self.reading_layer.set(false);
        result
    }

    pub fn finish(self, secrets: &Secrets) -> Problems {
        let mut found: Vec<_> = self.found.into_inner().into_iter().collect();
        found.sort_by_key(|(severity, ..)| *severity);
        let total = found.len();
        let mut reparsed = 0;
        let affordable = found.into_iter().take(MAX_LISTED).take_while(|(_, position, _)| {
            if let Position::Node(origin) = position {
                reparsed += origin.file_bytes();
            }
            reparsed <= MAX_REPARSED_BYTES
        });
        let mut listed: Vec<_> = affordable.map(|found| locate(found, secrets)).collect();
        let unlisted = total - listed.len();
        listed.sort_by(|a, b| (a.severity, &a.file, a.line).cmp(&(b.severity, &b.file, b.line)));
        Problems { listed, unlisted }
    }
}

fn locate((severity, position, diagnostic): (Severity, Position, Diagnostic), secrets: &Secrets) -> Problem {
    let (file, line, key, text) = match position {
        Position::File { file, line, text } => (file, line, None, text),
        Position::Node(origin) => {
            let (line, key) = tree::locate(&origin).unzip();
            let text = line.and_then(|line| origin.line(line));
            (origin.file().to_owned(), line, key.filter(|key| !key.is_empty()), text)
        }
    };
    let in_line = SecretsInLine::find(text.as_deref().unwrap_or_default());
    let shown = |text: &str, limit: usize| {
        let text = in_line.redact(&secrets.redact(text.trim()));
        match text.char_indices().nth(limit) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    };
    let (message, help) = (shown(&diagnostic.message, 1000), shown(&diagnostic.help, 1000));
    Problem {
        severity,
        message,
        help,
        file,
        line,
        key,
        text: text.map(|text| shown(&text, MAX_EXCERPT_CHARS)),
    }
}

impl Problems {
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.listed.iter().filter(|problem| problem.severity == Severity::Error)
    }
}

impl Problem {
    /// `file:line`, as editors understand it.
    pub fn location(&self) -> String {
        match self.line {
            Some(line) => format!("{}:{line}", self.file.display()),
            None => self.file.display().to_string(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        write!(f, "{severity}: {}\n  at {}", self.message, self.location())?;
        if let Some(key) = &self.key {
            write!(f, " ({key})")?;
        }
        if let Some(text) = &self.text {
            write!(f, "\n   | {text}")?;
        }
        write!(f, "\n  help: {}", self.help)
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.listed.iter().map(Problem::to_string).collect();
        if self.unlisted > 0 {
            parts.push(format!("… and {} more", self.unlisted));
        }
        f.write_str(&parts.join("\n\n"))
    }
}

impl std::error::Error for Problems {}
