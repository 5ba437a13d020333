//! Turns people's Markdown into the text that a reader of the page sees. Whoever labelled an issue has read only that.
//!
//! It is rendered first, and the text is taken from the HTML. So whatever Markdown does not show is left out without
//! being named here.

mod author;
mod html;
mod markdown;
#[cfg(test)]
mod tests;

pub(crate) use author::Author;

pub(crate) fn readable(text: &str, author: Author) -> String {
    html::to_text(&markdown::to_html(text, author), author)
}
