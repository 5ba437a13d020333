//! Everything that is printed. Colour is for terminals only, and text from agents is made plain first.

pub mod edit;
pub mod event;
mod format;
pub mod payloads;
mod plain;
mod run;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use drover_actors::{JobStatus, Refusal, RefusalCode, is_invisible};
use drover_config::{Problems, Severity};
use serde::Serialize;
use serde_json::json;

use edit::LineKind;
pub use format::*;
pub use plain::{literal, plain};
pub use run::{RunNode, print_run, run_nodes, step};
pub use table::{Cell, Table};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const SUCCESS: Style = AnsiColor::Green.on_default();
pub const ERROR: Style = AnsiColor::Red.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const ACTIVE: Style = AnsiColor::Cyan.on_default();

/// The reader of stdout has gone away, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("stdout was closed")]
struct StdoutClosed;

pub fn is_all_visible(text: &str) -> bool {
    plain(text) == text && !text.contains(is_invisible)
}

pub fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", plain(&text.to_string()))
}

/// Prints a line that is already safe: literal, [`plain`] or [`styled`].
pub fn line(text: impl Display) -> anyhow::Result<()> {
    writeln!(anstream::stdout(), "{text}").map_err(unwritable)
}

/// Copies bytes as they are. It is only for a stdout that is no terminal.
pub fn bytes(mut source: impl io::Read) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    io::copy(&mut source, &mut stdout).and_then(|_| stdout.flush()).map_err(unwritable)
}

fn unwritable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write to stdout"),
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    line(escaped(&serde_json::to_string(value)?))
}

/// Prints JSON that comes in pieces, so that the whole is never held.
pub fn json_pieces(pieces: impl Iterator<Item = anyhow::Result<String>>) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    for piece in pieces {
        stdout.write_all(escaped(&piece?).as_bytes()).map_err(unwritable)?;
    }
    writeln!(stdout).and_then(|()| stdout.flush()).map_err(unwritable)
}

pub fn json_text(value: &serde_json::Value) -> String {
    escaped(&value.to_string())
}

/// Escapes the terminal controls and invisible characters that JSON lets through.
fn escaped(json: &str) -> String {
    let mut text = String::new();
    for c in json.chars() {
        if c.is_control() || is_invisible(c) {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(c)
        }
    }
    text
}

/// Says something on stderr.
pub fn note(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{}", plain(&text.to_string()));
}

pub fn problems(problems: &Problems) {
    let mut stderr = anstream::stderr();
    for problem in &problems.listed {
        let text = problem.to_string();
        let (head, rest) = text.split_once('\n').unwrap_or((&text, ""));
        let style = if problem.severity == Severity::Error { ERROR } else { WARNING };
        let _ = writeln!(stderr, "{}\n{}\n", styled(style.bold(), head), plain(rest));
    }
    if problems.unlisted > 0 {
        note(format_args!("… and {} more\n", problems.unlisted));
    }
}

/// Prints the error that a command ended with.
pub fn report(error: &anyhow::Error, as_json: bool) -> ExitCode {
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }
    let refusal = error.downcast_ref::<Refusal>();
    let found = refusal.and_then(|refusal| refusal.problems.as_ref());
    if as_json {
        let fallback = if error.is::<drover_actors::StoreError>() {
            RefusalCode::StoreError
        } else {
            RefusalCode::Error
        };
        let mut body = json!({"code": refusal.map_or(fallback, |refusal| refusal.code), "message": format!("{error:#}")});
        if let Some(found) = found {
            body["problems"] = json!(found.listed);
        }
        let _ = json(&json!({"error": body}));
    } else {
        if let Some(found) = found {
            problems(found);
        }
        let _ = writeln!(
            anstream::stderr(),
            "{} {}",
            styled(ERROR.bold(), "error:"),
            plain(&format!("{error:#}"))
        );
    }
    ExitCode::FAILURE
}

pub fn diff_style(line: &str) -> Style {
    match LineKind::of(line) {
        LineKind::Added => SUCCESS,
        LineKind::Removed => ERROR,
        LineKind::Note => ACTIVE,
        LineKind::Same => Style::new(),
    }
}

pub fn status_style(status: JobStatus) -> Style {
    match status {
        JobStatus::Completed => SUCCESS,
        JobStatus::Failed => ERROR,
        JobStatus::Running => ACTIVE,
        JobStatus::Pending | JobStatus::Cancelled => WARNING,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_hides_no_character() {
        let sly = "a\u{202e}\u{200b}\u{e0041}é";
        assert_eq!(super::json_text(&sly.into()), r#""a\u202e\u200b\udb40\udc41é""#);
    }
}
