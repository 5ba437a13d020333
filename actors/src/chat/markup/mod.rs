//! Turns what an agent wrote into a service's markup, in which it can mention nobody, and splits it into messages.

mod mrkdwn;
mod split;

use drover_config::ChatService;
use pulldown_cmark::{Event, Options, Parser, Tag};

pub(crate) use self::split::{Parts, first_part, split};
use crate::support::invisible::mark_invisible;

const OPTIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);

/// More than fits into the most messages that one text gets.
const MAX_SOURCE_BYTES: usize = 256 << 10;

/// The longest text of one message. On Slack, that is the limit of a section.
pub(crate) fn limit(service: ChatService) -> usize {
    if service == ChatService::Slack { 3000 } else { 2000 }
}

pub(crate) fn markdown(service: ChatService, source: &str) -> String {
    let source = &source[..source.floor_char_boundary(MAX_SOURCE_BYTES)];
    match service {
        ChatService::Slack => mrkdwn::render(source, OPTIONS, |text| escape(service, text)),
        _ => escape(service, &fence_tables(source)),
    }
}

/// Text that is not Markdown.
pub(crate) fn plain(service: ChatService, text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        escaped.extend((service == ChatService::Discord && "\\*_~|[".contains(c)).then_some('\\'));
        escaped.push(c);
    }
    escape(service, &escaped)
}

/// A code block that `text` cannot end.
pub(crate) fn code(service: ChatService, text: &str) -> String {
    format!("```\n{}\n```", mrkdwn::part_fences(&escape(service, text)))
}

/// Names a person. Discord's messages allow no mention, so there it notifies nobody.
pub(crate) fn user(id: &str) -> String {
    format!("<@{id}>")
}

pub(crate) fn link(service: ChatService, label: &str, url: &str) -> String {
    match service {
        ChatService::Slack => mrkdwn::link(&escape(service, url), label),
        _ => format!("[{label}](<{url}>)"),
    }
}

fn escape(service: ChatService, text: &str) -> String {
    let mut text = mark_invisible(text).into_owned();
    for word in ["everyone", "channel", "here"] {
        text = text.replace(&format!("@{word}"), &format!("@\u{200b}{word}"));
    }
    match service {
        ChatService::Slack => text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        _ => text.replace("<@", "<\u{200b}@"),
    }
}

/// Discord shows Markdown, but for its tables.
fn fence_tables(source: &str) -> String {
    let (mut fenced, mut done) = (String::new(), 0);
    for (event, range) in Parser::new_ext(source, OPTIONS).into_offset_iter() {
        if let Event::Start(Tag::Table(_)) = event {
            fenced +=
                &format!("{}```\n{}\n```\n", &source[done..range.start], source[range.clone()].trim_end());
            done = range.end;
        }
    }
    fenced + &source[done..]
}

#[cfg(test)]
mod tests {
    use ChatService::{Discord, Slack};

    use super::*;

    #[test]
    fn markdown_becomes_slacks_own() {
        for (source, shown) in [
            ("# Title\n\n**bold**, *it*, ~~gone~~ and `a<b`", "*Title*\n\n*bold*, _it_, ~gone~ and `a&lt;b`"),
            ("## A **b**", "*A b*"),
            ("- a\n  - b\n- [x] c\n\n3. d\n4. e", "• a\n    • b\n• ☑ c\n\n3. d\n4. e"),
            ("> a\n> b\n\nc", "> a\n> b\n\nc"),
            ("```rust\nlet **a** = 1;\n```\nb", "```\nlet **a** = 1;\n```\n\nb"),
            ("| a | b |\n|---|---|\n| 1 | 2 |", "```\n| a | b |\n|---|---|\n| 1 | 2 |\n```"),
            ("[docs](https://a.example/?b&c)", "<https://a.example/?b&amp;c|docs>"),
            ("See https://a.example/x_y_z.", "See <https://a.example/x_y_z>."),
            ("[main.rs](src/main.rs)", "main.rs (src/main.rs)"),
        ] {
            assert_eq!(markdown(Slack, source), shown);
        }
    }

    #[test]
    fn a_link_cannot_pass_for_another_address() {
        let shown = markdown(Slack, "[https://bank.example](https://evil.example)");
        assert_eq!(shown, "<https://evil.example>");
    }

    #[test]
    fn no_spelling_mentions_anyone() {
        let source = "<!channel> <@U1> &lt;!here&gt; &#64;everyone [a](!channel) [b](@U1) <a href=x>\n\n\
                      [c](https://a.example/>x<!channel>) ![d](<@U1>)\n\n```\n<!subteam^S1>\n```";
        for shown in [markdown(Slack, source), plain(Slack, source), code(Slack, source)] {
            assert!(["<!", "<@", "@everyone", "@here"].iter().all(|form| !shown.contains(form)), "{shown}");
        }
        assert_eq!(markdown(Discord, "@everyone <@&1> **b**"), "@\u{200b}everyone <\u{200b}@&1> **b**");
    }

    #[test]
    fn code_cannot_end_its_block_or_hide_a_character() {
        for service in [Slack, Discord] {
            let shown = code(service, "a ``````` \u{202e}b`");
            assert_eq!(shown.matches("```").count(), 2, "{shown}");
            assert!(shown.contains("U+202E"));
        }
    }

    #[test]
    fn a_table_is_fenced_for_discord() {
        assert_eq!(markdown(Discord, "a\n\n|b|\n|-|\n\nc"), "a\n\n```\n|b|\n|-|\n```\n\nc");
    }

    #[test]
    fn deep_nesting_takes_no_more_room_than_it_came_in() {
        for unit in ["> ", "- ", "[", "!["] {
            let source = unit.repeat(20_000) + "a\nb";
            assert!(markdown(Slack, &source).len() < 20 * source.len());
        }
    }
}
