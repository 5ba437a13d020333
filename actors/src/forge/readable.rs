//! Turns people's Markdown into the text that a reader of the page sees. Whoever labelled an issue has read only that.
//!
//! It is rendered first, and the text is taken from the HTML. So whatever Markdown does not show is left out without
//! being named here.

use std::collections::HashSet;

use html5gum::{StartTag, Token, Tokenizer};
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

const MAX_LINK_BYTES: usize = 200;
/// The elements whose content a forge or a browser does not show.
const HIDDEN: [&str; 16] = [
    "script", "style", "template", "title", "noscript", "noembed", "noframes", "iframe", "object", "svg",
    "math", "video", "audio", "rp", "frameset", "nostyle",
];

pub(crate) fn readable(markdown: &str) -> String {
    let mut text = Text::default();
    for Ok(token) in Tokenizer::new(&to_html(markdown)) {
        match token {
            Token::StartTag(tag) => text.open(&tag),
            Token::EndTag(tag) => text.close(&String::from_utf8_lossy(&tag.name)),
            Token::String(string) => text.push(&String::from_utf8_lossy(&string)),
            _ => {}
        }
    }
    text.shown.trim().to_owned()
}

/// The text without the characters that take no room, or that steer a terminal.
pub(crate) fn visible(text: &str) -> String {
    let ignorable = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let (mut shown, mut rest) = (String::new(), text);
    while let Some(c) = rest.chars().next() {
        let hidden = drover_config::escape_sequence(rest);
        if hidden.is_none() && !ignorable.contains(c) && (!c.is_control() || "\n\t".contains(c)) {
            shown.push(c);
        }
        rest = &rest[hidden.map_or(c.len_utf8(), str::len)..];
    }
    shown
}

/// Renders it, with the marks of emphasis, headings and lists kept as text.
fn to_html(markdown: &str) -> String {
    let options = Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES;
    let (mut cited, mut in_footnote) = (HashSet::new(), false);
    for event in Parser::new_ext(markdown, options) {
        match event {
            Event::Start(Tag::FootnoteDefinition(_)) => in_footnote = true,
            Event::End(TagEnd::FootnoteDefinition) => in_footnote = false,
            Event::FootnoteReference(name) if !in_footnote => _ = cited.insert(name),
            _ => {}
        }
    }
    let mut is_shown = true;
    let events = Parser::new_ext(markdown, options).into_offset_iter().filter_map(|(event, range)| {
        let source = &markdown[range];
        let mark = |bytes| Event::Text(source.get(..bytes).unwrap_or_default().into());
        let event = match event {
            Event::Start(Tag::FootnoteDefinition(name)) => {
                // A second definition of the same name is not shown either.
                is_shown = cited.remove(&name);
                Event::Text(format!("[{name}] ").into())
            }
            Event::End(TagEnd::FootnoteDefinition) => {
                is_shown = true;
                Event::SoftBreak
            }
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => mark(1),
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => mark(2),
            Event::Start(Tag::Item) => {
                Event::Text(format!("{} ", source.split_whitespace().next().unwrap_or_default()).into())
            }
            Event::End(TagEnd::Item) => Event::SoftBreak,
            other => other,
        };
        is_shown.then_some(event)
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

#[derive(Default)]
struct Text {
    shown: String,
    /// The hidden elements that are open.
    hidden: Vec<String>,
    in_block_of_code: bool,
    /// The address of the link that is open, and where its text begins.
    link: Option<(String, usize)>,
}

impl Text {
    fn open(&mut self, tag: &StartTag<()>) {
        match &*String::from_utf8_lossy(&tag.name) {
            name if HIDDEN.contains(&name) => self.hidden.push(name.into()),
            "a" => {
                let address =
                    tag.attributes.get(&b"href"[..]).map(|address| String::from_utf8_lossy(address));
                self.link = address.map(|address| (address.into_owned(), self.shown.len()));
            }
            "pre" => {
                self.push("```\n");
                self.in_block_of_code = true;
            }
            "code" if !self.in_block_of_code => self.push("`"),
            "img" => self.push("[image]"),
            "blockquote" => self.push("[quote]"),
            "br" | "hr" | "li" => self.push("\n"),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.push("## "),
            _ => {}
        }
    }

    fn close(&mut self, name: &str) {
        match name {
            _ if self.hidden.last().is_some_and(|open| open == name) => _ = self.hidden.pop(),
            "a" => self.close_link(),
            "pre" => {
                self.in_block_of_code = false;
                self.push(if self.shown.ends_with('\n') { "```\n" } else { "\n```\n" });
            }
            "code" if !self.in_block_of_code => self.push("`"),
            "blockquote" => self.push("[end of quote]\n"),
            "td" | "th" => self.push(" | "),
            "p" | "div" | "summary" => self.push("\n"),
            _ => {}
        }
    }

    /// Adds the address, if it is a short one of the web, and the link has words that a reader could see.
    fn close_link(&mut self) {
        let Some((address, start)) = self.link.take() else { return };
        let words = &self.shown[start..];
        let is_plain = address.len() <= MAX_LINK_BYTES
            && ["https://", "http://"].iter().any(|scheme| address.starts_with(scheme))
            && !address.contains(char::is_whitespace);
        if is_plain && words.contains(char::is_alphanumeric) && words != address && words != "[image]" {
            self.push(&format!(" ({address})"));
        }
    }

    fn push(&mut self, text: &str) {
        for c in visible(text).chars().filter(|_| self.hidden.is_empty()) {
            let is_spare_line = c == '\n' && self.shown.ends_with("\n\n") && !self.in_block_of_code;
            self.shown.extend((!is_spare_line).then_some(c));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_a_reader_does_not_see_is_removed() {
        for hidden in [
            "<!-- SECRET -->",
            "x <!-- SECRET --> y",
            "<!--\n\nSECRET",
            "<?SECRET?> <![CDATA[SECRET]]> <!SECRET>",
            "[//]: # (SECRET)",
            "[^1]: SECRET",
            "[^1]: SECRET [^1]",
            "x[^1]\n\n[^1]: first\n\n[^1]: SECRET",
            "![SECRET](https://x/SECRET.png)",
            "[a](https://x 'SECRET')",
            "[](https://x/SECRET) [\u{200b}](https://x/SECRET) [a](#SECRET) <a href='https://x SECRET'>a</a>",
            "<img alt=SECRET> <div title=\"a>SECRET\" data-x='SECRET'>b</div> <SECRET>",
            "<script>SECRET</script> <svg><svg></svg>SECRET</svg> <video>SECRET</video>",
            "```rust SECRET\ncode\n```",
            "| a |\n|---|\n| b | SECRET |",
            "\x1b]0;SECRET\x07",
        ] {
            let text = readable(&format!("Before\n\n{hidden}"));
            assert!(text.starts_with("Before") && !text.contains("SECRET"), "{hidden:?} gave {text:?}");
        }
        assert_eq!(readable("a\u{200b}b\u{202e}c\u{e0041}d\u{fe01}e&#x200d;f&#xE0042;g\u{3164}"), "abcdefg");
    }

    #[test]
    fn what_a_reader_sees_stays() {
        let text = "## It fails\nIn `Vec<u8>`, **a < b && c > d** with __init__:\nnext line, Größe 日本\n\n\
                    ```\n  <!-- kept -->\n\n\n  x\n```\n\n1. one\n2. two";
        assert_eq!(readable(text), text);
        assert_eq!(readable(&text.replace('\n', "\r\n")), text);
        assert_eq!(
            readable("[docs](https://x/y) <https://z> &amp; <b>bold</b>"),
            "docs (https://x/y) https://z & bold"
        );
        assert_eq!(readable("<details><summary>Log</summary>boom</details>"), "Log\nboom");
        assert!(readable("x[^n]\n\n[^n]: a note").ends_with("a note"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_gives_only_visible_characters(text in "(<a href=x>|</a>|<pre>|<!--|\\[\\^1\\]:|[*_`\\[\\]()|>#\n -]|\\PC|\u{200b}|&#1;){0,60}") {
            let shown = readable(&text);
            prop_assert_eq!(visible(&shown), shown);
        }
    }
}
