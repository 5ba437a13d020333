//! The ways in which tools write a secret out.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

const MIN_LINE_LENGTH: usize = 16;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Other spellings of `value`, each with a suffix for the secret's name. Format 1 stored the first two kinds of suffix.
pub(super) fn variants(value: &str) -> Vec<(String, String)> {
    let json = Value::from(value).to_string();
    let json = &json[1..json.len() - 1];
    let mut variants = vec![(" (as JSON)".to_owned(), json.to_owned())];

    // Tools number or indent the lines of a secret that has several, such as a private key.
    let long_lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_LENGTH);
    variants
        .extend(long_lines.enumerate().map(|(index, line)| (format!(" (line {index})"), line.to_owned())));

    let ascii = escape(json, |c| !c.is_ascii(), |unit| format!("\\u{unit:04x}"));
    let encodings = [
        // The JSON of PHP, Python, Java and Go.
        ascii.replace('/', "\\/"),
        ascii,
        escape(json, |c| !c.is_ascii(), |unit| format!("\\u{unit:04X}")),
        escape(json, |c| "<>&".contains(c), |unit| format!("\\u{unit:04x}")),
        utf8_percent_encode(value, RESERVED_IN_URLS).to_string(),
        percent_decode_str(value).decode_utf8_lossy().into_owned(),
    ];
    variants.extend(encodings.map(|encoded| (" (encoded)".to_owned(), encoded)));
    variants
}

fn escape(text: &str, is_escaped: fn(char) -> bool, write: fn(u16) -> String) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match is_escaped(c) {
            true => escaped.extend(c.encode_utf16(&mut [0; 2]).iter().copied().map(write)),
            false => escaped.push(c),
        }
    }
    escaped
}

/// A quick check for whether `text` could hold an escape sequence or an invisible character.
pub(super) fn may_have_invisible(text: &str) -> bool {
    let is_control = |byte: u8| byte.is_ascii_control() && !matches!(byte, b'\n' | b'\t');
    // In UTF-8, every other invisible character starts with one of these bytes.
    let may_start_invisible = |byte: u8| matches!(byte, 0xc2 | 0xe2 | 0xef);
    let may_have_json_escape = text.contains(r"\u001");
    // Unlike `any`, `fold` lets the compiler check many bytes at once.
    text.bytes()
        .fold(may_have_json_escape, |found, byte| found | is_control(byte) | may_start_invisible(byte))
}

/// The runs of `text` that a reader sees: all but colour codes, and characters that take no room.
pub(super) fn visible_runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = text.get(at..).filter(|rest| !rest.is_empty())?;
        let mut candidates = rest.match_indices(|c| c == '\\' || is_invisible(c));
        let hidden = candidates.find_map(|(start, _)| Some((start, hidden_length(&rest[start..])?)));
        let (length, skipped) = hidden.unwrap_or((rest.len(), 0));
        let run = at..at + length;
        at = run.end + skipped;
        Some(run)
    })
}

/// The length of the escape sequence or invisible character that `text` starts with. JSON's spelling of an escape counts.
fn hidden_length(text: &str) -> Option<usize> {
    let after_escape =
        ["\x1b", r"\u001b", r"\u001B"].into_iter().find_map(|escape| text.strip_prefix(escape));
    let sequence = after_escape.and_then(after_sequence).map(|rest| text.len() - rest.len());
    sequence.or(text.chars().next().filter(|c| is_invisible(*c)).map(char::len_utf8))
}

/// The whole escape sequence that `text` starts with. A secret is found even if these break it up.
pub fn escape_sequence(text: &str) -> Option<&str> {
    let rest = after_sequence(text.strip_prefix('\x1b')?)?;
    Some(&text[..text.len() - rest.len()])
}

/// What follows an escape sequence, given the `text` after its escape character.
fn after_sequence(text: &str) -> Option<&str> {
    if let Some(parameters) = text.strip_prefix('[') {
        let rest = parameters.trim_start_matches(|c| matches!(c, '0'..='?'));
        rest.strip_prefix(|last: char| last.is_ascii_alphabetic())
    } else if let Some(command) = text.strip_prefix(']') {
        let rest = command.trim_start_matches(|c: char| !c.is_control() && c != '\\');
        rest.strip_prefix('\x07').or(rest.strip_prefix("\x1b\\"))
    } else {
        text.strip_prefix("(B")
    }
}

fn is_invisible(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
        || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_check_passes_over_nothing_that_is_hidden() {
        let invisible = ('\0'..=char::MAX).filter(|c| is_invisible(*c)).map(String::from);
        for hidden in invisible.chain([r"\u001b[0m", r"\u001B[0m"].map(String::from)) {
            assert!(may_have_invisible(&format!("a{hidden}b")), "{hidden:?}");
        }
        assert!(!may_have_invisible("plain,\tand\ncafé"));
    }
}
