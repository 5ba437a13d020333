//! Turns what an agent wrote into a service's markup, in which it can mention nobody, and splits it into messages.

mod fence;
mod mrkdwn;
mod split;

use drover_config::{ChatService, Secrets};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TextMergeWithOffset};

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

/// Markdown can spell a secret in ways that only show once it is rendered, so it is redacted again.
pub(crate) fn markdown(service: ChatService, source: &str, secrets: &Secrets) -> String {
    let (source, unescaped) = (secrets.redact(source), secrets.redact(source).replace('\\', ""));
    let source = if secrets.found_in(&unescaped).is_empty() { source } else { secrets.redact(&unescaped) };
    let source = &source[..source.floor_char_boundary(MAX_SOURCE_BYTES)];
    match service {
        ChatService::Slack => mrkdwn::render(source, OPTIONS, |text| escape(service, &secrets.redact(text))),
        _ => refence(&escape(service, source)),
    }
}

/// Text that is not Markdown, but for its spans of code.
pub(crate) fn plain(service: ChatService, text: &str) -> String {
    let (mut escaped, mut is_in_code) = (String::new(), false);
    for (place, c) in text.char_indices() {
        is_in_code = if c == '`' { !is_in_code && text[place + 1..].contains('`') } else { is_in_code };
        let is_markup = service == ChatService::Discord && !is_in_code && "\\*_~|[".contains(c);
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(c);
    }
    escape(service, &escaped)
}

/// A code block that `text` cannot end.
pub(crate) fn code(service: ChatService, text: &str) -> String {
    fence::block("", &escape(service, text))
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

/// Each message also tells its service to notify nobody. This keeps a mention from looking like one.
fn escape(service: ChatService, text: &str) -> String {
    let (text, mut escaped) = (mark_invisible(text), String::new());
    for (place, c) in text.char_indices() {
        match (c, service) {
            ('&', ChatService::Slack) => escaped += "&amp;",
            ('<', ChatService::Slack) => escaped += "&lt;",
            ('>', ChatService::Slack) => escaped += "&gt;",
            ('@', _) if is_mention(service, &text[..place], &text[place + 1..]) => escaped += "@\u{200b}",
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Whether an `@` between these two is a mention, and not a part of an address or of a package's name.
fn is_mention(service: ChatService, before: &str, after: &str) -> bool {
    let ends_word = |rest: &str| !rest.trim_start_matches(['.', '/', '-']).starts_with(char::is_alphanumeric);
    let names_all =
        ["everyone", "channel", "here"].iter().any(|word| after.strip_prefix(word).is_some_and(ends_word));
    let names_id = after.trim_start_matches(['!', '&']).starts_with(|c: char| c.is_ascii_digit());
    names_all || service == ChatService::Discord && before.ends_with('<') && names_id
}

/// Discord shows Markdown, but no table, and only a code block between three backticks.
fn refence(source: &str) -> String {
    let (mut fenced, mut done) = (String::new(), 0);
    let mut events = TextMergeWithOffset::new(Parser::new_ext(source, OPTIONS).into_offset_iter());
    while let Some((event, range)) = events.next() {
        let before = &source[done.min(range.start)..range.start];
        let block = match event {
            // Within a quote or a list, it stays as it is.
            _ if !source[..range.start].ends_with('\n') && range.start > 0 => continue,
            Event::Start(Tag::Table(_)) => fence::block("", source[range.clone()].trim_end()),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => match events.next() {
                Some((Event::Text(code), _)) => fence::block(&language, code.trim_end_matches('\n')),
                _ => continue,
            },
            _ => continue,
        };
        fenced += &format!("{before}{block}");
        done = range.start + source[range].trim_end().len();
    }
    fenced + &source[done..]
}

#[cfg(test)]
mod tests {
    use ChatService::{Discord, Slack};

    use super::*;

    fn markdown(service: ChatService, source: &str) -> String {
        let secrets = Secrets::default().with([("KEY".into(), "hunter_2&2-secret".into())]).unwrap();
        super::markdown(service, source, &secrets)
    }

    #[test]
    fn no_spelling_shows_a_secret() {
        for (service, source) in [
            (Slack, "&#104;unter_2&amp;2-secret"),
            (Slack, r"hunter\_2\&2-secret"),
            (Discord, r"hunter\_2&2-secret"),
        ] {
            assert!(!markdown(service, source).contains("2-secret"), "{source}");
        }
    }

    #[test]
    fn what_people_copy_stays_as_it_is() {
        let text = "ops@here.com @channel.io/sdk u@heredoc `a` `b`";
        assert_eq!([markdown(Slack, text), markdown(Discord, text)], [text; 2]);
        assert_eq!(code(Discord, "`a` <@ ```"), "```\n`a` <@ ``\u{200b}`\n```");
        assert_eq!(plain(Discord, "a_b `c_d` e_f ` g_h"), r"a\_b `c_d` e\_f ` g\_h");
    }

    #[test]
    fn markdown_becomes_slacks_own() {
        for (source, shown) in [
            ("# Title\n\n**bold**, *it*, ~~gone~~ and `a<b`", "*Title*\n\n*bold*, _it_, ~gone~ and `a&lt;b`"),
            ("## A **b**", "*A b*"),
            ("2*3*4 https://a.example/__init__.py `` ` ``", "2*3*4 <https://a.example/__init__.py> `"),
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
        assert_eq!(
            markdown(Slack, "[a.example](https://a.example.evil/)"),
            "a.example (<https://a.example.evil/>)"
        );
        assert_eq!(markdown(Slack, "[a.example](https://a.example/b)"), "<https://a.example/b|a.example>");
        assert_eq!(
            markdown(Slack, "[bank.example/a](https://evil.example)"),
            "bank.example/a (<https://evil.example>)"
        );
    }

    #[test]
    fn no_spelling_mentions_anyone() {
        let source = "<!channel> <@U1> &lt;!here&gt; &#64;everyone [a](!channel) [b](@U1) <a href=x>\n\n\
                      [c](https://a.example/>x<!channel>) ![d](<@U1>)\n\n```\n<!subteam^S1>\n```";
        for shown in [markdown(Slack, source), plain(Slack, source), code(Slack, source)] {
            assert!(["<!", "<@", "@everyone", "@here"].iter().all(|form| !shown.contains(form)), "{shown}");
        }
        assert_eq!(markdown(Discord, "@everyone <@&1> **b**"), "@\u{200b}everyone <@\u{200b}&1> **b**");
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
    fn discord_gets_tables_and_code_between_three_backticks() {
        assert_eq!(
            markdown(Discord, "~~~sh\na\n~~~\n````\n```\n````\nb"),
            "```sh\na\n```\n```\n``\u{200b}`\n```\nb"
        );
        assert_eq!(markdown(Discord, "> |a|\n> |-|"), "> |a|\n> |-|");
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
