//! Splits a text into messages: between paragraphs if it can, and else between lines or words.

const FENCE: &str = "```";

/// The longest language that a code block keeps when it goes on in the next message.
const MAX_OPENING_BYTES: usize = 24;

pub(crate) struct Parts {
    pub messages: Vec<String>,
    /// Whether some of the text is in none of them.
    pub is_cut: bool,
}

/// At most `count` messages, each of at most `limit` UTF-16 units. A code block is closed at the end of one, and opened
/// again in the next.
pub(crate) fn split(text: &str, limit: usize, count: usize) -> Parts {
    let (mut messages, mut rest, mut open) = (Vec::new(), text.trim(), None);
    while !rest.is_empty() && messages.len() < count {
        let opening = open.map(|line| format!("{line}\n")).unwrap_or_default();
        let (head, tail) = rest.split_at(end_of_part(rest, limit - opening.len() - "\n```".len()));
        for line in head.lines().map(str::trim).filter(|line| is_fence(line)) {
            open = open.xor(Some(if line.len() <= MAX_OPENING_BYTES { line } else { FENCE }));
        }
        let closing = if open.is_some() { "\n```" } else { "" };
        messages.extend((!head.trim().is_empty()).then(|| format!("{opening}{head}{closing}")));
        rest = if open.is_some() { tail.strip_prefix('\n').unwrap_or(tail) } else { tail.trim_start() };
        if let Some(after) = rest
            .strip_prefix(FENCE)
            .filter(|after| open.is_some() && after.chars().next().is_none_or(|c| c == '\n'))
        {
            (rest, open) = (after.trim_start(), None);
        }
    }
    Parts { messages, is_cut: !rest.is_empty() }
}

/// As much of the text as one message holds, with a mark if that is not all.
pub(crate) fn first_part(text: &str, limit: usize) -> String {
    let Parts { messages, is_cut } = split(text, limit - 2, 1);
    messages.concat() + if is_cut { "\n…" } else { "" }
}

fn is_fence(line: &str) -> bool {
    line.starts_with(FENCE) && line.matches(FENCE).count() == 1
}

fn end_of_part(text: &str, room: usize) -> usize {
    let mut length = 0;
    let is_over = |c: char| {
        length += c.len_utf16();
        length > room
    };
    let Some(most) = text.find(is_over) else { return text.len() };
    let late = |place: Option<usize>| place.filter(|place| *place > most / 2);
    let end = ["\n\n", "\n", " "].into_iter().find_map(|gap| late(text[..most].rfind(gap))).unwrap_or(most);
    // Slack's links and entities must stay whole.
    [("&amp;", ';'), ("&lt;", ';'), ("&gt;", ';'), ("<http", '>')].into_iter().fold(
        end,
        |end, (opens, closes)| {
            let start = late(text[..end].rfind(&opens[..1]));
            start
                .filter(|start| text[*start..].starts_with(opens) && !text[*start..end].contains(closes))
                .unwrap_or(end)
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_paragraph_is_a_better_place_than_a_word() {
        let first = "a".repeat(60);
        let parts = split(&format!("{first}\n\n{}", "b ".repeat(40)), 100, 9);
        assert_eq!(parts.messages, [first, "b ".repeat(40).trim().into()]);
        assert!(!parts.is_cut && split(&"a ".repeat(100), 100, 1).is_cut);
    }

    #[test]
    fn a_code_block_goes_on_in_the_next_message() {
        let parts = split(&format!("```rust\n{}```\nend", "let a = 1;\n".repeat(12)), 100, 9).messages;
        assert!(parts[0].ends_with(";\n```") && parts[1].starts_with("```rust\nlet"), "{parts:?}");
        assert!(parts[1].ends_with("```\nend"));
    }

    #[test]
    fn a_link_or_an_entity_is_not_torn() {
        for piece in ["<https://a.example|b c d>", "&amp;"] {
            for part in split(&piece.repeat(50), 100, 99).messages {
                assert_eq!(part.replace(piece, ""), "");
            }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_message_fits_and_no_letter_is_lost(text in "(a|é|🐑| |\n|\n\n|\n```\n|<|&){0,400}") {
            let parts = split(&text, 60, usize::MAX).messages;
            prop_assert!(parts.iter().all(|part| part.encode_utf16().count() <= 60 && !part.trim().is_empty()));
            let letters = |text: &str| text.replace([' ', '\n', '`'], "");
            prop_assert_eq!(letters(&parts.concat()), letters(&text));
        }
    }
}
