//! Code blocks, which both services write between three backticks.

pub(super) fn block(language: &str, code: &str) -> String {
    format!("```{language}\n{}\n```", part_backticks(code))
}

/// A table's source, without the marks of the quotes and lists that it is in.
pub(super) fn table(source: &str) -> String {
    block("", &source.lines().map(|row| row.trim_start_matches([' ', '>'])).collect::<Vec<_>>().join("\n"))
}

/// Keeps three backticks from standing together.
pub(super) fn part_backticks(text: &str) -> String {
    let mut parted = String::new();
    for c in text.chars() {
        parted.extend((c == '`' && parted.ends_with("``")).then_some('\u{200b}'));
        parted.push(c);
    }
    parted
}
