//! Masks what looks like a secret in a config error. The fleet does not know one that stands under a mistaken key.

use std::cmp::Reverse;

use super::detect::{is_bot_token, is_forge_token, is_word};
use super::embedded::{bare_password, embedded_secrets};
use super::{MASK, MIN_LENGTH};

/// More than an error shows of any text. It bounds the work for a huge line.
const MAX_BYTES: usize = 4096;

/// The secrets that are written out in one line of a config file, longest first.
pub(crate) struct SecretsInLine(Vec<String>);

impl SecretsInLine {
    pub fn find(line: &str) -> Self {
        let line = start(line.trim());
        let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let long_words = line.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
        let tokens =
            words.filter(|word| is_forge_token(word)).chain(long_words.filter(|word| is_bot_token(word)));
        let passwords = line.split_whitespace().filter_map(bare_password);
        // A keyword or the name of a variable is more likely to be the mistake than a secret.
        let values =
            line.split(['{', '}']).flat_map(embedded_secrets).filter(|value| !value.split('_').all(is_word));
        let found = values.chain(tokens.chain(passwords).map(String::from));
        let mut found: Vec<_> = found.filter(|secret| secret.len() >= MIN_LENGTH).collect();
        found.sort_by_key(|secret| Reverse(secret.len()));
        Self(found)
    }

    /// The start of `text`, without them.
    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(start(text).to_owned(), |text, secret| text.replace(secret, MASK))
    }
}

fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_BYTES)]
}
