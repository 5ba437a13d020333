//! Writes Markdown as Slack's mrkdwn.

use std::ops::Range;

use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd, TextMergeWithOffset};

use super::fence;

/// A longer link stays text, so that each fits into one message.
const MAX_LINK_BYTES: usize = 1000;
const MAX_INDENT: usize = 5;

#[derive(Default)]
struct Writer<'a> {
    out: String,
    /// The next number of each open list. A list of bullets has none.
    lists: Vec<Option<u64>>,
    /// Where in `out` each open quote begins.
    quotes: Vec<usize>,
    /// Where the label of each open link begins, and its address.
    links: Vec<(usize, CowStr<'a>)>,
    /// mrkdwn cannot nest bold text.
    bold_depth: usize,
    is_in_code: bool,
}

/// `escape` makes a text safe.
pub(super) fn render(source: &str, options: Options, escape: impl Fn(&str) -> String) -> String {
    let mut writer = Writer::default();
    let mut events = TextMergeWithOffset::new(events(source, options));
    while let Some((event, range)) = events.next() {
        match event {
            Event::Start(Tag::Table(_)) => {
                writer.begin_block();
                // Its source, without the marks of the quotes and lists that it is in.
                let rows: Vec<_> =
                    source[range].lines().map(|row| escape(row.trim_start_matches([' ', '>']))).collect();
                writer.out += &fence::block("", &rows.join("\n"));
                events.find(|(event, _)| *event == Event::End(TagEnd::Table));
            }
            Event::Start(tag) => writer.start(tag),
            Event::End(tag) => writer.end(tag, &escape),
            Event::Text(text) if writer.is_in_code => writer.out += &fence::part_backticks(&escape(&text)),
            Event::Text(text) if writer.links.is_empty() => writer.out += &link_addresses(&escape(&text)),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => writer.out += &escape(&text),
            Event::Code(text) if text.contains('`') => writer.out += &fence::part_backticks(&escape(&text)),
            Event::Code(text) => writer.out += &format!("`{}`", escape(&text)),
            Event::SoftBreak | Event::HardBreak => writer.out.push('\n'),
            Event::TaskListMarker(is_done) => writer.out += if is_done { "☑ " } else { "☐ " },
            Event::Rule => {
                writer.begin_block();
                writer.out += "———";
            }
            _ => {}
        }
    }
    writer.out.trim().to_owned()
}

/// mrkdwn has no emphasis within a word, so that stays as it is written, as in `2*3*4` or a path.
fn events(source: &str, options: Options) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    let mut parser = Parser::new_ext(source, options).into_offset_iter();
    std::iter::from_fn(move || {
        let (event, range) = parser.next()?;
        let (before, text) = (&source[..range.start], &source[range.clone()]);
        let is_in_word =
            before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '/' && text.starts_with('_'));
        if is_in_word && matches!(event, Event::Start(Tag::Emphasis | Tag::Strong)) {
            parser.find(|(_, other)| *other == range);
            return Some((Event::Text(text.into()), range));
        }
        Some((event, range))
    })
}

impl<'a> Writer<'a> {
    fn start(&mut self, tag: Tag<'a>) {
        match tag {
            // The first paragraph of an item stays beside its bullet.
            Tag::Paragraph if !self.lists.is_empty() && self.out.ends_with(' ') => {}
            Tag::Paragraph | Tag::HtmlBlock => self.begin_block(),
            Tag::Heading { .. } => {
                self.begin_block();
                self.start(Tag::Strong);
            }
            Tag::BlockQuote(_) => {
                self.begin_block();
                self.quotes.push(self.out.len());
            }
            Tag::CodeBlock(_) => {
                self.begin_block();
                self.out += "```\n";
                self.is_in_code = true;
            }
            Tag::List(first) => {
                self.begin_block();
                self.lists.push(first);
            }
            Tag::Item => {
                self.begin_block();
                self.out += &"    ".repeat(self.lists.len().clamp(1, MAX_INDENT) - 1);
                match self.lists.last_mut() {
                    Some(Some(number)) => {
                        self.out += &format!("{}. ", std::mem::replace(number, *number + 1))
                    }
                    _ => self.out += "• ",
                }
            }
            Tag::Strong => {
                self.out.extend((self.bold_depth == 0).then_some('*'));
                self.bold_depth += 1;
            }
            Tag::Emphasis => self.out.push('_'),
            Tag::Strikethrough => self.out.push('~'),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((self.out.len(), dest_url))
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd, escape: impl Fn(&str) -> String) {
        match tag {
            TagEnd::Strong | TagEnd::Heading(_) => {
                self.bold_depth -= 1;
                self.out.extend((self.bold_depth == 0).then_some('*'));
            }
            TagEnd::Emphasis => self.out.push('_'),
            TagEnd::Strikethrough => self.out.push('~'),
            TagEnd::CodeBlock => {
                self.out += if self.out.ends_with('\n') { "```" } else { "\n```" };
                self.is_in_code = false;
            }
            TagEnd::List(_) => _ = self.lists.pop(),
            // Slack has one level of quotation, and no link within a link.
            TagEnd::BlockQuote(_) => {
                if let Some(start) = self.quotes.pop().filter(|_| self.quotes.is_empty()) {
                    let quoted = self.out.split_off(start);
                    self.out += &format!("> {}", quoted.replace('\n', "\n> "));
                }
            }
            TagEnd::Link | TagEnd::Image => {
                if let Some((start, url)) = self.links.pop().filter(|_| self.links.is_empty()) {
                    let label = self.out.split_off(start);
                    self.out += &link(&escape(&url), &label);
                }
            }
            _ => {}
        }
    }

    /// Within a list a block begins on the next line, and elsewhere after an empty one.
    fn begin_block(&mut self) {
        let gap = if self.lists.is_empty() { "\n\n" } else { "\n" };
        while self.out.len() > self.quotes.last().copied().unwrap_or(0) && !self.out.ends_with(gap) {
            self.out.push('\n');
        }
    }
}

/// Both are escaped already. A label that looks like an address does not hide the real one.
pub(super) fn link(url: &str, label: &str) -> String {
    let is_link = is_address(url) && url.len() + label.len() <= MAX_LINK_BYTES;
    match (is_link, label.is_empty() || label.contains("://") || label.starts_with("www.")) {
        (true, true) => format!("<{url}>"),
        (true, false) if label.contains('.') && !label.contains(' ') && !begins_with(url, label) => {
            format!("{label} (<{url}>)")
        }
        (true, false) => format!("<{url}|{}>", label.replace('\n', " ")),
        (false, _) if label == url || url.is_empty() => label.to_owned(),
        (false, _) => format!("{label} ({url})"),
    }
}

/// Makes links of the addresses in an escaped text. Slack would too, if it were also allowed to find mentions.
fn link_addresses(text: &str) -> String {
    let linked = |word: &str| {
        let core = word.trim_start_matches(['(', '"']);
        let address = core.trim_end_matches(['.', ',', ':', '!', '?', '"']);
        let address = if address.contains('&') { address } else { address.trim_end_matches(';') };
        let address = if address.contains('(') { address } else { address.trim_end_matches(')') };
        if is_address(address) { word.replacen(address, &link(address, address), 1) } else { word.to_owned() }
    };
    text.split(' ').map(linked).collect::<Vec<_>>().join(" ")
}

/// Whether the address begins with this host, or with this host and path.
fn begins_with(url: &str, start: &str) -> bool {
    let rest = url.split_once("://").and_then(|(_, rest)| rest.strip_prefix(start));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_address(text: &str) -> bool {
    (text.starts_with("https://") || text.starts_with("http://"))
        && !text.contains(|c: char| c == '|' || c.is_whitespace())
}
