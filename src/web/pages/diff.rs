//! The lines of a diff, in colour.

use askama::Template;

use crate::output::edit::LineKind;

#[derive(Default, Template)]
#[template(path = "diff.html")]
pub(super) struct Diff {
    pub lines: Vec<(LineKind, String)>,
}

impl Diff {
    /// Adds a line that begins with its sign.
    pub fn push(&mut self, line: String) {
        self.lines.push((LineKind::of(&line), line));
    }

    pub fn push_note(&mut self, note: String) {
        self.lines.push((LineKind::Note, note));
    }

    pub fn count(&self, wanted: LineKind) -> usize {
        self.lines.iter().filter(|(kind, _)| *kind == wanted).count()
    }
}
