//! The name of a piece of work.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::chat::ChatAddress;
use crate::support::display_as_serialized;
use crate::support::text::digest;

const MAX_BYTES: usize = 200;
const MAX_SLUG_BYTES: usize = 60;

/// An agent's jobs with one subject run in order, and share a session, a branch and a pull request.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Subject(String);

impl Subject {
    /// `unique` tells it from another issue of the same number.
    pub fn of_issue(number: u64, unique: Option<Uuid>) -> Self {
        let suffix = unique.map(|unique| format!("-{:.6}", unique.to_string())).unwrap_or_default();
        Self(format!("issue-{number}{suffix}"))
    }

    /// A new one for a conversation. Its end is random, so no webhook can name it and get the session.
    pub fn of_chat(ChatAddress { service, channel, thread }: &ChatAddress) -> Self {
        let place = thread.as_ref().unwrap_or(channel);
        Self(format!("{service}-{place:.30}-{:.8}", Uuid::new_v4().to_string()))
    }

    /// The subject as one part of a branch's name. No two subjects get the same.
    pub fn slug(&self) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let text = &self.0;
        let fits = text.len() <= MAX_SLUG_BYTES
            && text.split('.').all(|part| !part.is_empty() && part.chars().all(is_plain))
            && !text.ends_with(".lock")
            // That is how a job's id, and a slug with a digest, look.
            && !text.starts_with("job-")
            && !text.contains("--");
        if fits {
            return text.clone();
        }
        let words: Vec<_> =
            text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        format!("{:.MAX_SLUG_BYTES$}--{:.12}", words.join("-"), digest(text))
    }
}

impl TryFrom<String> for Subject {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.len() > MAX_BYTES || text.contains(char::is_control) {
            return Err(format!("a subject is one line of 1 to {MAX_BYTES} bytes, such as `issue-12`"));
        }
        Ok(Self(text.to_owned()))
    }
}

display_as_serialized!(Subject);

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn slug(text: &str) -> String {
        Subject::try_from(text.to_owned()).unwrap().slug()
    }

    #[test]
    fn a_plain_subject_is_its_own_slug() {
        for text in ["12", "JIRA-7", "release_1.2"] {
            assert_eq!(slug(text), text);
        }
    }

    #[test]
    fn any_other_gets_a_safe_slug_of_its_own() {
        let (long, copy) = ("x".repeat(200), slug("a b"));
        let texts = ["a b", "a/b", "a..b", "../main", "a.lock", ".a", "a@{1}", "日本", "中国", &long, &copy];
        let slugs: HashSet<_> = texts.map(slug).into();
        assert_eq!(slugs.len(), texts.len());
        for slug in slugs {
            assert!(
                slug.len() < 100 && slug.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
                "{slug}"
            );
        }
    }
}
