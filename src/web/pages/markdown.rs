//! An agent's Markdown as HTML that runs nothing, loads nothing and hides nothing.

use std::ops::Range;

use askama::filters::escape;
use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd};

use super::html::Escaper;
use crate::output::plain;

const OPTIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_TASKLISTS);
const SAFE_LINKS: [&str; 3] = ["https://", "http://", "mailto:"];

/// How much Markdown one reply may hold, by [`weight`]. A few bytes can stand for thousands of elements, or for a long
/// address that is referred to again and again.
const MAX_WEIGHT: usize = 1 << 20;
/// More levels of lists and quotes would leave the text no room.
const MAX_DEPTH: usize = 12;

/// Renders the texts of one reply. Once they have taken too much, the rest are shown as they are written.
#[derive(Default)]
pub(super) struct Markdown {
    weight: usize,
}

/// Turns the events of one text into harmless ones.
#[derive(Default)]
struct Filter<'a> {
    source: &'a str,
    /// What is to close each link, image, emphasis and strikethrough that is open.
    ends: Vec<Event<'a>>,
    /// Where the latest cell of a table has ended.
    cell_end: usize,
    /// How much of the source the events so far stand for.
    covered: usize,
    /// How many lists and quotes are open.
    depth: usize,
    /// Whether a part would not show: cells beyond a table's last column, or text that is nested too deeply.
    is_lossy: bool,
}

impl Markdown {
    pub fn render(&mut self, markdown: &str) -> String {
        let text = plain(markdown);
        let html = self
            .html(&text, OPTIONS)
            .or_else(|| self.html(&text, OPTIONS.difference(Options::ENABLE_TABLES)));
        html.unwrap_or_else(|| format!("<pre>{}</pre>", escaped(&text)))
    }

    /// `None` if it would be too heavy, or lose a part.
    fn html(&mut self, source: &str, options: Options) -> Option<String> {
        if self.weight > MAX_WEIGHT {
            return None;
        }
        let mut filter = Filter { source, ..Filter::default() };
        let end = (Event::Text("".into()), source.len()..source.len());
        let events = Parser::new_ext(source, options).into_offset_iter().chain([end]);
        let events = events.flat_map(|(event, span)| {
            filter.definitions_before(&event, &span).into_iter().chain([filter.harmless(event, span)])
        });
        let events = events.take_while(|event| {
            self.weight += weight(event);
            self.weight <= MAX_WEIGHT
        });
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, events);
        (self.weight <= MAX_WEIGHT && !filter.is_lossy).then_some(html)
    }
}

/// Its bytes, and something for the element that it may be.
fn weight(event: &Event) -> usize {
    match event {
        Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => {
            25 + text.len()
        }
        _ => 25,
    }
}

/// Its words alone, for a line in a list.
pub(super) fn to_text(markdown: &str) -> String {
    let words =
        Parser::new_ext(markdown, Options::empty()).into_offset_iter().map(|(event, span)| match event {
            Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => text,
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => markdown[span][..1].into(),
            Event::Start(Tag::List(_) | Tag::CodeBlock(_)) => " ".into(),
            Event::Start(_) | Event::End(TagEnd::Strong | TagEnd::Link) => "".into(),
            _ => " ".into(),
        });
    words.fold(String::new(), |all, text| all + &text)
}

impl<'a> Filter<'a> {
    /// The lines that the parser has passed over on its way to `event`. `[FAIL]: login.rs` defines a link, and so has no
    /// event of its own.
    fn definitions_before(&mut self, event: &Event, span: &Range<usize>) -> Option<Event<'a>> {
        let (gap_end, covered) = match event {
            Event::Start(_) => (span.start, span.start),
            Event::End(TagEnd::List(_) | TagEnd::Item | TagEnd::BlockQuote(_)) => (span.end, span.end),
            _ => (span.start, span.end),
        };
        let gap = self.source.get(self.covered..gap_end).unwrap_or_default();
        self.covered = self.covered.max(covered);
        let lines = gap[gap.find('[')?..].trim_end();
        lines.contains("]:").then(|| Event::Html(format!("<pre>{}</pre>", escaped(lines)).into()))
    }

    fn harmless(&mut self, event: Event<'a>, span: Range<usize>) -> Event<'a> {
        // An entity can spell an invisible character.
        let text = |text: &str| Event::Text(plain(text).into());
        match event {
            Event::Text(words) | Event::Html(words) | Event::InlineHtml(words) => text(&words),
            Event::SoftBreak => Event::HardBreak,
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if info.contains(' ') => {
                Event::Html(format!("<p>{}</p><pre><code>", escaped(&info)).into())
            }
            Event::Start(Tag::HtmlBlock | Tag::CodeBlock(_)) => {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented))
            }
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
            Event::Start(Tag::List(_) | Tag::BlockQuote(_)) => {
                self.depth += 1;
                self.is_lossy |= self.depth > MAX_DEPTH;
                event
            }
            Event::End(TagEnd::List(_) | TagEnd::BlockQuote(_)) => {
                self.depth -= 1;
                event
            }
            // Markdown would count on from the first number, but these may be the numbers of lines.
            Event::Start(Tag::Item) => {
                let marker = self.source[span].trim_start().split(['.', ')', ' ', '\n']).next();
                let number = marker.and_then(|marker| marker.parse::<u32>().ok());
                number.map_or(event, |number| Event::Html(format!(r#"<li value="{number}">"#).into()))
            }
            // Alignment would need an inline style.
            Event::Start(Tag::Table(_)) => Event::Start(Tag::Table(Vec::new())),
            Event::End(TagEnd::TableCell) => {
                self.cell_end = span.end;
                event
            }
            Event::End(TagEnd::TableRow) => {
                let rest = self.source.get(self.cell_end..span.end).unwrap_or_default();
                self.is_lossy |= rest.contains(|c: char| c != '|' && !c.is_whitespace());
                event
            }
            Event::Start(Tag::Heading { level, .. }) => {
                Event::Html(format!("<{}>", below_the_pages(level)).into())
            }
            Event::End(TagEnd::Heading(level)) => {
                Event::Html(format!("</{}>", below_the_pages(level)).into())
            }
            // In `src/*.rs and lib/*.rs`, the stars are meant.
            Event::Start(Tag::Emphasis) if self.source[..span.start].ends_with(is_within_word) => {
                let mark = text(&self.source[span][..1]);
                self.open(mark.clone(), mark)
            }
            Event::Start(Tag::Emphasis) => self.open(event, Event::End(TagEnd::Emphasis)),
            Event::Start(Tag::Strikethrough) if self.source[span.clone()].starts_with("~~") => {
                self.open(event, Event::End(TagEnd::Strikethrough))
            }
            Event::Start(Tag::Strikethrough) => self.open(text("~"), text("~")),
            Event::Start(Tag::Link { link_type, dest_url, title, .. }) => {
                let scheme = if link_type == LinkType::Email { "mailto:" } else { "" };
                let url = format!("{scheme}{dest_url}");
                let is_safe = SAFE_LINKS.iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme));
                if !is_safe || self.source[span].starts_with("[]") {
                    return self.open(text(""), text(&format!(" ({})", format!("{url} {title}").trim_end())));
                }
                let title = if title.is_empty() { String::new() } else { format!(" ({})", escaped(&title)) };
                let start = format!(r#"<a href="{0}" title="{0}" rel="noreferrer nofollow">"#, escaped(&url));
                self.open(Event::InlineHtml(start.into()), Event::InlineHtml(format!("</a>{title}").into()))
            }
            Event::Start(Tag::Image { dest_url, title, .. }) => self
                .open(text("[image: "), text(&format!(" ({})]", format!("{dest_url} {title}").trim_end()))),
            Event::End(TagEnd::Link | TagEnd::Image | TagEnd::Emphasis | TagEnd::Strikethrough) => {
                self.ends.pop().unwrap_or(text(""))
            }
            event => event,
        }
    }

    fn open(&mut self, start: Event<'a>, end: Event<'a>) -> Event<'a> {
        self.ends.push(end);
        start
    }
}

fn is_within_word(before: char) -> bool {
    before.is_ascii_alphanumeric() || "/.-".contains(before)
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
    use super::*;

    fn to_html(markdown: &str) -> String {
        Markdown::default().render(markdown)
    }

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
    fn what_markdown_would_leave_out_is_shown() {
        for markdown in [
            "| a | b |\n|-|-|\n| `x || y` | KEPT |",
            "> | a |\n> |-|\n> | x | KEPT |",
            "[WARNING]: KEPT",
            "[FAIL]: a\n[fail]: KEPT\n\ntext",
            "- [FAIL]: a\n- [FAIL]: KEPT",
            "> a\n>\n> [x]: a\n> [x]: KEPT",
            "```sh KEPT\nx\n```",
            r#"[a](https://x.example "KEPT")"#,
            r#"![a](b "KEPT")"#,
            "[](https://x.example/KEPT)",
        ] {
            let html = to_html(markdown);
            let mut between_tags = html.split('<').filter_map(|part| part.split_once('>'));
            assert!(between_tags.any(|(_, text)| text.contains("KEPT")), "{html}");
        }
        assert_eq!(to_html("src/*.rs and lib/*.rs, *too*"), "<p>src/*.rs and lib/*.rs, <em>too</em></p>\n");
        assert_eq!(to_html("~/a~ ~~b~~"), "<p>~/a~ <del>b</del></p>\n");
        assert!(to_html("12. a\n87. b").contains(r#"<li value="87">b"#));
        assert!(to_html(&format!("{} a", ">".repeat(13))).starts_with("<pre>"));
        assert_eq!(to_text("- a\n  - b").trim_end(), " a b");
        assert_eq!(to_text("## **2*3*4** is `24`"), "2*3*4 is 24 ");
    }

    /// Words that are all different, between random pieces of Markdown.
    #[test]
    fn every_word_is_shown() {
        let pieces = [
            "\n", "\n", "\n\n", " ", "  ", "- ", "> ", "1. ", "[", "]", "]: ", "\n[x]: ", "*", "~", "`", "|",
            "# ", "\"", "\n-|-\n",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let words = ["w0", "w1", "w2", "w3", "w4", "w5"];
            let mut piece = || *random.choice(&pieces).unwrap();
            let markdown = words.map(|word| [piece(), piece(), word].concat()).concat();
            let html = to_html(&markdown);
            let shown: String = html.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect();
            assert!(words.iter().all(|word| shown.contains(word)), "{markdown:?} {html}");
        }
    }

    #[test]
    fn texts_that_would_swell_are_shown_as_they_are() {
        let table = format!("{}\n{}\n{}", "a|".repeat(300), "-|".repeat(300), "b\n".repeat(300));
        assert_eq!(to_html(&table), format!("<pre>{table}</pre>"));
        let page_of = |text: String| {
            let mut markdown = Markdown::default();
            (0..50).map(|_| markdown.render(&text)).collect::<String>()
        };
        assert!((5000..20_000).contains(&page_of("- a\n".repeat(5000)).matches("<li>").count()));
        let links = format!("[a]: https://{}\n\n{}", "x".repeat(9000), "[a] ".repeat(2500));
        assert!(page_of(links.clone()).len() < MAX_WEIGHT + 51 * links.len());
    }
}
