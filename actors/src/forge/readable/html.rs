//! Takes from HTML the text that a browser would show on a forge.

use std::collections::HashSet;

use drover_config::Forge;
use html5gum::{StartTag, Token, Tokenizer};

use super::author::Author;
use crate::support::invisible::visible;

const MAX_LINK_BYTES: usize = 200;
const IMAGE: &str = "[image]";

/// The elements whose content a forge or a browser does not show. Gitea drops that of the first kind, of which GitHub
/// shows even the tags. It is the other way round with the second.
const HIDDEN_BY_GITEA: &str = "frame frameset iframe noembed noframes nostyle object script style title";
const HIDDEN_BY_GITHUB: &str = "math svg template";
const HIDDEN_BY_BOTH: &str = "audio noscript rp video";
const BLOCKS: &str =
    "blockquote caption dd details div dl dt h1 h2 h3 h4 h5 h6 hr li ol p pre summary table tr ul";
const INLINE: &str = "a abbr b br cite code del em i img ins kbd mark picture q rt ruby s samp small source span strike \
                      strong sub sup tbody td tfoot th thead tt u var";

struct Text {
    author: Author,
    /// The elements that are closed somewhere.
    closed: HashSet<String>,
    shown: String,
    /// The hidden element that is open, and how many of its name are.
    hidden: Option<(String, usize)>,
    is_in_block_of_code: bool,
    /// The address of the link that is open, and where its text begins.
    link: Option<(String, usize)>,
}

pub(super) fn to_text(html: &str, author: Author) -> String {
    let tokens = || Tokenizer::new(html).flatten();
    let closed = tokens()
        .filter_map(|token| if let Token::EndTag(tag) = token { Some(string(&tag.name)) } else { None });
    let mut text = Text {
        author,
        closed: closed.collect(),
        shown: String::new(),
        hidden: None,
        is_in_block_of_code: false,
        link: None,
    };
    for token in tokens() {
        match (token, &mut text.hidden) {
            (Token::StartTag(tag), None) => text.open(&tag),
            (Token::EndTag(tag), None) => text.close(&string(&tag.name)),
            (Token::String(content), None) => text.push(&string(&content)),
            (Token::StartTag(tag), Some((name, depth))) if *tag.name == name.as_bytes() => *depth += 1,
            (Token::EndTag(tag), Some((name, depth))) if *tag.name == name.as_bytes() => *depth -= 1,
            _ => {}
        }
        text.hidden.take_if(|(_, depth)| *depth == 0);
    }
    text.shown.trim().to_owned()
}

/// Whether a forge would take this for an element that it knows.
pub(super) fn is_element(name: &str) -> bool {
    [HIDDEN_BY_GITEA, HIDDEN_BY_GITHUB, HIDDEN_BY_BOTH, BLOCKS, INLINE].iter().any(|names| has(names, name))
}

impl Text {
    fn open(&mut self, tag: &StartTag<()>) {
        let name = string(&tag.name);
        let attribute = |key: &str| tag.attributes.get(key.as_bytes()).map(|value| string(value));
        // Gitea lets text have any colour, also none.
        let is_coloured = self.author == Author::Outsider(Forge::Gitea)
            && attribute("style").is_some()
            && has("span p", &name);
        if is_coloured || self.hides(&name, tag.self_closing) {
            self.push(&format!("[what is in <{name}> is left out]"));
            self.hidden = Some((name, 1));
            return;
        }
        if has(BLOCKS, &name) && name != "p" {
            self.end_line();
        }
        match &*name {
            "a" => self.link = attribute("href").map(|address| (address, self.shown.len())),
            "pre" => self.is_in_block_of_code = true,
            "img" => self.push(IMAGE),
            "blockquote" => self.push("[quote]"),
            "br" => self.push("\n"),
            "sup" => self.push("^"),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.push("## "),
            _ if has(BLOCKS, &name) || has(INLINE, &name) => self.push_mark(&name),
            _ if is_element(&name) => self.push(&format!("<{name}>")),
            _ => self.push("<…>"),
        }
    }

    fn close(&mut self, name: &str) {
        match name {
            "a" => self.close_link(),
            "pre" => self.is_in_block_of_code = false,
            "blockquote" => self.push("[end of quote]"),
            "td" | "th" => self.push(" | "),
            "p" => self.push("\n"),
            _ => self.push_mark(name),
        }
        if has(BLOCKS, name) {
            self.end_line();
        }
    }

    /// One that is never closed is most likely a word, as in "the <title> is empty". But it may hide all that follows.
    fn hides(&self, name: &str, is_self_closing: bool) -> bool {
        let hides_the_rest = match self.author {
            Author::Trusted => false,
            Author::Outsider(Forge::Github) => has(HIDDEN_BY_BOTH, name) || has(HIDDEN_BY_GITHUB, name),
            Author::Outsider(_) => has(HIDDEN_BY_BOTH, name) || has(HIDDEN_BY_GITEA, name),
        };
        let can_hide =
            [HIDDEN_BY_GITEA, HIDDEN_BY_GITHUB, HIDDEN_BY_BOTH].iter().any(|names| has(names, name));
        can_hide
            && (hides_the_rest || self.closed.contains(name))
            && !(is_self_closing && has("math svg", name))
    }

    /// Adds the address, if it is short, and the link has words that a reader could see.
    fn close_link(&mut self) {
        let Some((address, start)) = self.link.take() else { return };
        let words = self.shown[start..].replace(IMAGE, "");
        let is_on_the_web = ["https://", "http://"].iter().any(|scheme| address.starts_with(scheme));
        if (is_on_the_web || self.author == Author::Trusted)
            && address.len() <= MAX_LINK_BYTES
            && !address.contains(char::is_whitespace)
            && words.contains(char::is_alphanumeric)
            && words != address
        {
            self.push(&format!(" ({address})"));
        }
    }

    /// Adds what Markdown has at both ends of such an element.
    fn push_mark(&mut self, name: &str) {
        match name {
            "code" if !self.is_in_block_of_code => self.push("`"),
            "del" | "s" | "strike" => self.push("~~"),
            _ => {}
        }
    }

    fn end_line(&mut self) {
        if !self.shown.ends_with('\n') {
            self.shown.push('\n');
        }
    }

    fn push(&mut self, text: &str) {
        for c in visible(text).chars() {
            let is_spare_line = c == '\n' && self.shown.ends_with("\n\n") && !self.is_in_block_of_code;
            self.shown.extend((!is_spare_line).then_some(c));
        }
    }
}

fn has(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

fn string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
