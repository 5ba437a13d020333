//! Renders Markdown, with the marks of emphasis, lists and code kept as text.

use std::collections::HashSet;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::author::Author;
use super::html::is_element;

const MAX_WORD_BYTES: usize = 20;
const MAX_INDENTS: usize = 10;
/// The blocks of code that a forge draws, and so does not show.
const DRAWN: [&str; 5] = ["mermaid", "math", "geojson", "topojson", "stl"];

struct Renderer {
    author: Author,
    /// The footnotes that are cited, and not defined yet.
    cited: HashSet<String>,
    is_in_hidden_note: bool,
    is_in_drawing: bool,
    open_lists: usize,
}

pub(super) fn to_html(markdown: &str, author: Author) -> String {
    let mut options = Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES;
    options.set(Options::ENABLE_MATH, author != Author::Trusted);
    // Parsers differ on what cites a footnote, and a forge shows only those that it finds cited.
    let cited = if author == Author::Trusted {
        cited_notes(Parser::new_ext(markdown, options))
    } else {
        HashSet::new()
    };
    let mut renderer =
        Renderer { author, cited, is_in_hidden_note: false, is_in_drawing: false, open_lists: 0 };
    let events = Parser::new_ext(markdown, options).into_offset_iter().filter_map(|(event, range)| {
        renderer.convert(event, &markdown[range]).filter(|_| !renderer.is_in_hidden_note)
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

fn cited_notes(events: Parser) -> HashSet<String> {
    let (mut cited, mut depth) = (HashSet::new(), 0);
    for event in events {
        match event {
            Event::Start(Tag::FootnoteDefinition(_)) => depth += 1,
            Event::End(TagEnd::FootnoteDefinition) => depth -= 1,
            Event::FootnoteReference(name) if depth == 0 => _ = cited.insert(name.to_lowercase()),
            _ => {}
        }
    }
    cited
}

impl Renderer {
    /// `source` is what the event was parsed from. For an end, that is the whole element.
    fn convert<'a>(&mut self, event: Event<'a>, source: &'a str) -> Option<Event<'a>> {
        let text = |text: String| Event::Text(text.into());
        let markup = |html: String| Event::InlineHtml(html.into());
        Some(match event {
            Event::Start(Tag::FootnoteDefinition(name)) => {
                // A second definition of the same name is not shown either.
                self.is_in_hidden_note = !self.cited.remove(&name.to_lowercase());
                text("[note] ".into())
            }
            Event::End(TagEnd::FootnoteDefinition) => {
                self.is_in_hidden_note = false;
                Event::SoftBreak
            }
            Event::FootnoteReference(_) if self.author == Author::Trusted => text("[note]".into()),
            Event::FootnoteReference(_) => text("[a footnote is left out]".into()),
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => {
                text(source.chars().take(1).collect())
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => text(source.chars().take(2).collect()),
            Event::Start(Tag::List(_)) | Event::End(TagEnd::List(_)) => {
                let is_start = matches!(event, Event::Start(_));
                self.open_lists = if is_start { self.open_lists + 1 } else { self.open_lists - 1 };
                markup(if self.open_lists == 0 { "</p></p>" } else { "" }.into())
            }
            Event::Start(Tag::Item) => {
                let indent = "  ".repeat((self.open_lists - 1).min(MAX_INDENTS));
                let marker: String =
                    source.trim_start().chars().take_while(|c| "0123456789.)-+*".contains(*c)).collect();
                markup(format!("<li>{indent}{marker} "))
            }
            Event::End(TagEnd::Item) => return None,
            Event::Start(Tag::CodeBlock(kind)) => {
                let language = language(&kind);
                self.is_in_drawing =
                    self.author != Author::Trusted && DRAWN.contains(&&*language.to_lowercase());
                let note = if self.is_in_drawing { "[left out, as a forge draws it]\n" } else { "" };
                markup(format!("<pre>{}{language}\n{note}", fence(source)))
            }
            Event::End(TagEnd::CodeBlock) => {
                self.is_in_drawing = false;
                markup(format!("<li>{}</pre>\n\n", fence(source)))
            }
            Event::Text(_) if self.is_in_drawing => return None,
            Event::InlineMath(formula) | Event::DisplayMath(formula)
                if formula.contains(['\\', '%', '<', '[']) =>
            {
                text("[a formula is left out]".into())
            }
            Event::InlineMath(_) | Event::DisplayMath(_) => text(source.into()),
            Event::InlineHtml(tag) if self.author == Author::Trusted && is_type_or_placeholder(&tag) => {
                Event::Text(tag)
            }
            other => other,
        })
    }
}

/// The first word after a fence, such as `suggestion`. No reader sees it, so only a short one is kept.
fn language<'a>(kind: &'a CodeBlockKind) -> &'a str {
    let CodeBlockKind::Fenced(info) = kind else { return "" };
    info.split_whitespace().next().filter(|word| is_word(word)).unwrap_or_default()
}

/// A fence that the code cannot hold.
fn fence(source: &str) -> String {
    let opening = source.trim_start().chars().take_while(|c| *c == '`').count();
    "`".repeat(if opening < 3 && source.contains("```") { 4 } else { opening.max(3) })
}

/// Whether it is like the `<String>` of `Vec<String>`.
fn is_type_or_placeholder(tag: &str) -> bool {
    let name = tag.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    name.is_some_and(|name| is_word(name) && !is_element(name))
}

fn is_word(text: &str) -> bool {
    text.len() <= MAX_WORD_BYTES && text.chars().all(|c| c.is_ascii_alphanumeric() || "+#-".contains(c))
}
