//! A tool call that changes a file, as a diff.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::plain::literal;

/// How long the search for the shortest diff may take. After that the diff is longer, and still right.
const DIFF_TIME: Duration = Duration::from_millis(20);
const CONTEXT_LINES: usize = 3;

/// The most of a text that is compared. Beyond it, the old lines are all removed and the new ones added.
const MAX_COMPARED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind {
    Same,
    Added,
    Removed,
    /// It says something about the lines around it.
    Note,
}

pub struct Edit<'a> {
    path: &'a str,
    replaces_all: bool,
    /// Each old text, with the new one.
    parts: Vec<(&'a str, &'a str)>,
}

impl LineKind {
    /// The kind of a line within a hunk of a patch.
    pub fn of(line: &str) -> Self {
        match line.chars().next() {
            Some('+') => Self::Added,
            Some('-') => Self::Removed,
            Some('@' | '\\') => Self::Note,
            _ => Self::Same,
        }
    }
}

impl<'a> Edit<'a> {
    /// `None` for any other call.
    pub fn of(tool: &str, input: &'a Value) -> Option<Self> {
        let part = |edit: &'a Value| edit["old_string"].as_str().zip(edit["new_string"].as_str());
        let parts = match tool {
            "Write" => vec![("", input["content"].as_str()?)],
            "Edit" => vec![part(input)?],
            // Only logs from herdctl have it.
            "MultiEdit" => input["edits"].as_array()?.iter().take(100).map(part).collect::<Option<_>>()?,
            _ => return None,
        };
        Some(Self { path: input["file_path"].as_str()?, replaces_all: input["replace_all"] == true, parts })
    }

    pub fn heading(&self, tool: &str) -> String {
        format!(
            "{tool}: {}{}",
            literal(self.path),
            if self.replaces_all { " (every occurrence)" } else { "" }
        )
    }

    /// The lines as a patch has them, each after its sign. `@@` stands between two places in the file.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let lines = self.parts.iter().flat_map(|(old, new)| hunks(old, new));
        lines.skip(1).map(|(sign, text)| format!("{sign}{}", literal(text)))
    }
}

/// Each hunk begins with a line `@@`.
fn hunks<'a>(old: &'a str, new: &'a str) -> Box<dyn Iterator<Item = (&'static str, &'a str)> + 'a> {
    // A line end that only one of them has shows as an empty line.
    let both_end = [old, new].iter().all(|text| text.is_empty() || text.ends_with('\n'));
    let lines_of = |text: &'a str| {
        let last = (!both_end && text.ends_with('\n')).then_some("");
        text.split_terminator('\n').chain(last)
    };
    if old.len().max(new.len()) > MAX_COMPARED_BYTES {
        let (removed, added) = (lines_of(old).map(|line| ("-", line)), lines_of(new).map(|line| ("+", line)));
        return Box::new([("@@", "")].into_iter().chain(removed).chain(added));
    }
    let (old, new): (Vec<_>, Vec<_>) = (lines_of(old).collect(), lines_of(new).collect());
    let mut lines = Vec::new();
    for hunk in TextDiff::configure().timeout(DIFF_TIME).diff_slices(&old, &new).grouped_ops(CONTEXT_LINES) {
        lines.push(("@@", ""));
        lines.extend(hunk.iter().flat_map(|step| step.iter_changes(&old, &new)).map(|change| {
            match change.tag() {
                ChangeTag::Equal => (" ", change.value()),
                ChangeTag::Delete => ("-", change.value()),
                ChangeTag::Insert => ("+", change.value()),
            }
        }));
    }
    Box::new(lines.into_iter())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(tool: &str, input: Value) -> Option<Vec<String>> {
        Edit::of(tool, &input).map(|edit| edit.lines().collect())
    }

    #[test]
    fn an_edit_shows_what_differs_and_a_write_all_that_it_adds() {
        let edit = json!({"file_path": "a", "old_string": "one\ntwo", "new_string": "one\n2\nthree"});
        assert_eq!(lines("Edit", edit).unwrap(), [" one", "-two", "+2", "+three"]);
        assert_eq!(lines("Write", json!({"file_path": "a", "content": "x\r\n\n"})).unwrap(), ["+x␍", "+"]);
        let edits = json!([{"old_string": "a", "new_string": "b"}, {"old_string": "c", "new_string": ""}]);
        assert_eq!(
            lines("MultiEdit", json!({"file_path": "a", "edits": edits})).unwrap(),
            ["-a", "+b", "@@", "-c"]
        );
    }

    #[test]
    fn no_character_is_dropped_or_moved() {
        let edit = |old: &str, new: &str| {
            lines("Edit", json!({"file_path": "a", "old_string": old, "new_string": new}))
        };
        assert_eq!(edit("x\n", "x").unwrap(), [" x", "-"]);
        assert_eq!(edit("", "a \x1b]; b \x07 # \x1b[31m").unwrap(), ["+a ␛]; b ␇ # ␛[31m"]);
    }

    #[test]
    fn a_call_of_another_shape_is_no_edit() {
        assert_eq!(lines("Edit", json!({"file_path": "a", "old_string": 1, "new_string": "b"})), None);
        assert_eq!(lines("mcp__db__Write", json!({"file_path": "a", "content": "b"})), None);
    }
}
