//! Makes text from outside safe for a terminal, without hiding any of it.
//!
//! Colour is dropped. Every other character that steers a terminal is shown as a symbol, and so is each
//! invisible one. Redaction sees through the same sequences, so text that is joined here holds no secret.

use drover_actors::mark_invisible;

/// The length of the longest escape sequence that counts as a colour.
const MAX_COLOUR_BYTES: usize = 48;

/// `text` made safe for a terminal. A whole escape sequence is shown at the end of its line, where it breaks
/// up no word.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let (mut rest, end) = match line.strip_suffix('\n') {
            Some(line) => (line.strip_suffix('\r').unwrap_or(line), "\n"),
            None => (line, ""),
        };
        let mut sequences = String::new();
        while let Some((before, from)) = rest.find('\x1b').map(|at| rest.split_at(at)) {
            show(before, &mut shown);
            let sequence = drover_config::escape_sequence(from);
            match sequence {
                Some(sequence) if is_colour(sequence) => {}
                Some(sequence) => show(sequence, &mut sequences),
                None => show("\x1b", &mut shown),
            }
            rest = &from[sequence.map_or(1, str::len)..];
        }
        show(rest, &mut shown);
        shown.extend([if sequences.is_empty() { "" } else { " " }, &sequences, end]);
    }
    shown
}

/// A line of code made safe for a terminal. Nothing is dropped or moved, since that could change what it seems to do.
pub fn literal(line: &str) -> String {
    let mut shown = String::new();
    show(line, &mut shown);
    shown
}

/// Whether a sequence sets a colour, or is one of the two that `grep` and `tput` put around their colours.
fn is_colour(sequence: &str) -> bool {
    sequence.starts_with("\x1b[") && sequence.ends_with('m') && sequence.len() <= MAX_COLOUR_BYTES
        || matches!(sequence, "\x1b[K" | "\x1b(B")
}

fn show(text: &str, shown: &mut String) {
    for c in mark_invisible(text).chars() {
        match c {
            '\t' => shown.push(c),
            // Unicode's pictures of these characters.
            '\0'..='\x1f' => shown.extend(char::from_u32(0x2400 + u32::from(c))),
            _ if c.is_control() => *shown += &format!("<U+{:04X}>", u32::from(c)),
            _ => shown.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_colour_is_dropped() {
        for (text, shown) in [
            ("\x1b[01;31m\x1b[Kred\x1b(B\x1b[m\tend\r\n", "red\tend\n"),
            ("a\x1b]0;title\x07b\x1b[2Jc\nd", "abc ␛]0;title␇␛[2J\nd"),
            ("a\x1b]0;open\nb\x1b", "a␛]0;open\nb␛"),
            ("rm\x08\x08ls \u{9b}\u{202e}\u{200b}", "rm␈␈ls <U+009B><U+202E><U+200B>"),
        ] {
            assert_eq!(super::plain(text), shown);
            assert_eq!(super::plain(shown), shown);
        }
    }
}
