//! Knows a fleet's secrets, and takes them out of text.

pub(crate) mod detect;
pub(crate) mod embedded;
mod in_line;
mod sealed;
mod spelling;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, MatchKind};
pub(crate) use in_line::SecretsInLine;
pub use sealed::SealedText;
use serde_json::Value;
pub use spelling::escape_sequence;

const MASK: &str = "[redacted]";

/// The length of the shortest secret. Shorter values turn up in ordinary text by chance, and masking them
/// would garble it.
pub(crate) const MIN_LENGTH: usize = 6;

/// The longest secret for the fastest kind of matcher, which takes quadratic time to build.
const MAX_LENGTH_FOR_DFA: usize = 1024;

#[derive(Clone)]
struct Secret {
    name: String,
    value: String,
}

/// Every secret that a fleet knows of.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Each value that sealed text may name, masked or not.
    known: Vec<Secret>,
    /// For each of the matcher's patterns, its index in `known`.
    masked: Vec<usize>,
    matcher: Option<AhoCorasick>,
}

impl Secrets {
    /// These secrets and more, given as name and value.
    pub fn with(&self, more: impl IntoIterator<Item = (String, String)>) -> Result<Self, BuildError> {
        let (mut known, mut masked) = (self.known.clone(), self.masked.clone());
        let mut seen: HashSet<_> = self.masked().map(|secret| secret.value.clone()).collect();
        for (name, value) in more {
            let value = value.trim().to_owned();
            if seen.contains(&value) {
                known.push(Secret { name, value });
                continue;
            }
            let variants = spelling::variants(&value);
            for (suffix, value) in [(String::new(), value)].into_iter().chain(variants) {
                if value.len() >= MIN_LENGTH && seen.insert(value.clone()) {
                    masked.push(known.len());
                    known.push(Secret { name: format!("{name}{suffix}"), value });
                }
            }
        }
        Self::new(known, masked)
    }

    /// These secrets, and the `earlier` ones that have been replaced. Queued and running jobs may still hold those.
    pub fn with_earlier(&self, earlier: &Self) -> Result<Self, BuildError> {
        let (mut known, mut masked) = (self.known.clone(), self.masked.clone());
        let current: HashSet<_> = self.known.iter().map(|secret| &secret.value).collect();
        known.extend(earlier.masked().filter(|secret| !current.contains(&secret.value)).cloned());
        masked.extend(self.known.len()..known.len());
        Self::new(known, masked)
    }

    /// Adds values that are not masked, but that text which was sealed under other rules may name.
    pub(crate) fn with_plain(mut self, plain: impl IntoIterator<Item = (String, String)>) -> Self {
        self.known.extend(plain.into_iter().map(|(name, value)| Secret { name, value: value.trim().into() }));
        self
    }

    fn new(known: Vec<Secret>, masked: Vec<usize>) -> Result<Self, BuildError> {
        let values = masked.iter().map(|index| &known[*index].value);
        let has_long = values.clone().any(|value| value.len() > MAX_LENGTH_FOR_DFA);
        let matcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(has_long.then_some(AhoCorasickKind::ContiguousNFA))
            .build(values)?;
        Ok(Self { known, masked, matcher: Some(matcher) })
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut redacted = String::new();
        let mut from = 0;
        for (range, _) in self.find(text) {
            redacted.extend([&text[from..range.start], MASK]);
            from = range.end;
        }
        if from == 0 { text.into() } else { (redacted + &text[from..]).into() }
    }

    /// Each secret in `text`, once: its name, and its value as it is spelled there.
    pub fn found_in(&self, text: &str) -> BTreeSet<(&str, &str)> {
        self.find(text).into_iter().map(|(_, secret)| (secret.name.as_str(), secret.value.as_str())).collect()
    }

    pub fn redact_in_place(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.redact(text) {
            *text = redacted;
        }
    }

    /// Redacts every string and number in `value`, keys included.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact_in_place(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(entries) => {
                for (mut key, mut value) in std::mem::take(entries) {
                    self.redact_in_place(&mut key);
                    self.redact_json(&mut value);
                    entries.insert(key, value);
                }
            }
            Value::Number(number) if self.redact(&number.to_string()).contains(MASK) => *value = MASK.into(),
            _ => {}
        }
    }

    fn masked(&self) -> impl Iterator<Item = &Secret> {
        self.masked.iter().map(|index| &self.known[*index])
    }

    /// Where secrets stand in `text`, in order: as they are, or broken up by something that a reader does not see.
    fn find(&self, text: &str) -> Vec<(Range<usize>, &Secret)> {
        let mut found: Vec<_> = self.matches(text).collect();
        if !spelling::may_have_invisible(text) || spelling::visible_runs(text).nth(1).is_none() {
            return found;
        }
        let visible: String = spelling::visible_runs(text).map(|run| &text[run]).collect();
        let mut runs = spelling::visible_runs(text);
        let mut run = 0..0;
        let mut before = 0;
        let mut offset_in_text = |index: usize| {
            while index >= before + run.len()
                && let Some(next) = runs.next()
            {
                before += std::mem::replace(&mut run, next).len();
            }
            run.start + index - before
        };
        for (range, secret) in self.matches(&visible) {
            found.push((offset_in_text(range.start)..offset_in_text(range.end - 1) + 1, secret));
        }
        found.sort_by_key(|(range, _)| (range.start, usize::MAX - range.end));
        found.dedup_by(|(next, _), (kept, _)| next.start < kept.end);
        found
    }

    fn matches(&self, text: &str) -> impl Iterator<Item = (Range<usize>, &Secret)> {
        let found = self.matcher.iter().flat_map(move |matcher| matcher.find_iter(text));
        found.map(|found| (found.range(), &self.known[self.masked[found.pattern()]]))
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.masked().map(|secret| &secret.name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(pairs: &[(&str, &str)]) -> Secrets {
        Secrets::default()
            .with(pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())))
            .unwrap()
    }

    #[test]
    fn the_longest_match_and_escaped_forms_are_masked() {
        let secrets = secrets(&[("A", "abcdef"), ("B", "abcdefgh"), ("C", "quo\"ted"), ("D", "on")]);
        assert_eq!(secrets.redact(r#"abcdefgh on "quo\"ted""#), r#"[redacted] on "[redacted]""#);
    }

    #[test]
    fn a_secret_of_several_lines_is_masked_line_by_line() {
        let secrets = secrets(&[("PRIVATE_KEY", "0123456789abcdef\nfedcba9876543210")]);
        assert_eq!(secrets.redact("1 0123456789abcdef\n2 fedcba9876543210"), "1 [redacted]\n2 [redacted]");
    }

    #[test]
    fn sealed_text_holds_no_secret_and_opens_again() {
        let secrets = secrets(&[("TOKEN", "hunter22")]);
        let sealed = secrets.seal("use hunter22 or [redacted]");
        assert!(!serde_json::to_string(&sealed).unwrap().contains("hunter22"));
        assert_eq!(secrets.unseal(&sealed).unwrap(), "use hunter22 or [redacted]");
        assert_eq!(Secrets::default().unseal(&sealed), Err("TOKEN"));
    }
}
