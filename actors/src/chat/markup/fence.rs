//! Code blocks, which both services write between three backticks.

pub(super) fn block(language: &str, code: &str) -> String {
    format!("```{language}\n{}\n```", part_backticks(code))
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
