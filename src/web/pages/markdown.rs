//! An agent's Markdown as HTML that runs nothing, loads nothing and hides nothing.

use askama::filters::escape;
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::html::Escaper;
use crate::output::plain;

const OPTIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);
const SAFE_LINKS: [&str; 3] = ["https://", "http://", "mailto:"];

/// How many times its size a text may take as HTML. A table with many short rows, or a long address that is referred
/// to again and again, would take thousands.
const MAX_GROWTH: usize = 20;

pub(super) fn to_html(markdown: &str) -> String {
    let (text, mut html) = (plain(markdown), String::new());
    let mut ends = Vec::new();
    let events = Parser::new_ext(&text, OPTIONS).map(|event| harmless(event, &mut ends));
    pulldown_cmark::html::push_html(&mut html, events);
    if html.len() > text.len().max(100) * MAX_GROWTH {
        format!("<pre>{}</pre>", escaped(&text))
    } else {
        html
    }
}

/// Its words alone, for a line in a list.
pub(super) fn to_text(markdown: &str) -> String {
    let words = Parser::new_ext(markdown, OPTIONS).map(|event| match event {
        Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => text,
        Event::Start(_) | Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link) => "".into(),
        _ => " ".into(),
    });
    words.fold(String::new(), |all, text| all + &text)
}

/// `ends` holds what is to close each link and image that is open.
fn harmless<'a>(event: Event<'a>, ends: &mut Vec<Event<'a>>) -> Event<'a> {
    match event {
        // An entity can spell an invisible character.
        Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => Event::Text(plain(&text).into()),
        Event::SoftBreak => Event::HardBreak,
        Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
        }
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        // Alignment would need an inline style.
        Event::Start(Tag::Table(_)) => Event::Start(Tag::Table(Vec::new())),
        Event::Start(Tag::Heading { level, .. }) => {
            Event::Html(format!("<{}>", below_the_pages(level)).into())
        }
        Event::End(TagEnd::Heading(level)) => Event::Html(format!("</{}>", below_the_pages(level)).into()),
        Event::Start(Tag::Link { link_type, dest_url, .. }) => {
            let url = if link_type == LinkType::Email {
                format!("mailto:{dest_url}")
            } else {
                dest_url.to_string()
            };
            if SAFE_LINKS.iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme)) {
                ends.push(Event::InlineHtml("</a>".into()));
                let url = escaped(&url);
                Event::InlineHtml(
                    format!(r#"<a href="{url}" title="{url}" rel="noreferrer nofollow">"#).into(),
                )
            } else {
                ends.push(Event::Text(format!(" ({})", plain(&url)).into()));
                Event::Text("".into())
            }
        }
        Event::Start(Tag::Image { dest_url, .. }) => {
            ends.push(Event::Text(format!(" ({})]", plain(&dest_url)).into()));
            Event::Text("[image: ".into())
        }
        Event::End(TagEnd::Link | TagEnd::Image) => ends.pop().unwrap_or(Event::Text("".into())),
        event => event,
    }
}

fn below_the_pages(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

fn escaped(text: &str) -> String {
    let Ok(escaped) = escape(text, Escaper);
    escaped.to_string()
}

#[cfg(test)]
mod tests {
    use super::to_html;

    #[test]
    fn ordinary_markdown_is_rendered() {
        let html = to_html(
            "# Done\n**a**\n`b` [c](https://x.example/?a&b)\n\n| n |\n|--:|\n| 1 |\n\n```rust\n<T>\n```",
        );
        for part in [
            "<h3>Done</h3>",
            "<strong>a</strong><br />",
            "<code>b</code>",
            r#"<a href="https://x.example/?a&#38;b""#,
            "<td>1</td>",
            "<pre><code>&lt;T&gt;",
        ] {
            assert!(html.contains(part), "{part} is not in {html}");
        }
    }

    #[test]
    fn markup_images_and_unsafe_links_stay_text() {
        for (markdown, shown) in [
            ("<script>x</script>", "&lt;script&gt;x"),
            ("a <img src=x> <!-- b -->", "&lt;img src=x&gt; &lt;!-- b --&gt;"),
            ("![a](https://x.example/p.png)", "[image: a (https://x.example/p.png)]"),
            ("[a](javascript:alert(1))", "a (javascript:alert(1))"),
            ("[a](JaVa&#115;cript:x)", "a (JaVascript:x)"),
            ("<data:text/html,x>", "(data:text/html,x)"),
            ("[a](//x.example) [b](/sign-out)", "a (//x.example) b (/sign-out)"),
            ("a&#x202e;b `\u{200b}`", "a&lt;U+202E&gt;b <code>&lt;U+200B&gt;"),
        ] {
            let html = to_html(markdown);
            assert!(html.contains(shown), "{html}");
            assert!(["<a", "<img", "<script", "<!"].iter().all(|tag| !html.contains(tag)), "{html}");
        }
        assert!(!to_html(r#"[a](<https://x" onclick="y>)"#).contains("\" onclick"));
    }

    #[test]
    fn a_text_that_would_swell_is_shown_as_it_is() {
        let table = format!("{}\n{}\n{}", "a|".repeat(300), "-|".repeat(300), "b\n".repeat(300));
        assert_eq!(to_html(&table), format!("<pre>{table}</pre>"));
    }
}
