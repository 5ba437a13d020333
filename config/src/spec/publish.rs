//! `publish`: what becomes of a job's change.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::Serialize;

use super::Checkout;
use crate::macros::keyword_enum;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section};
use crate::schema_parts;
use crate::units::Size;

/// What runs with more rights than the job had: in the forge's CI, or in someone's Claude Code.
const PROTECTED: [&str; 4] = [".github/workflows/", ".gitea/workflows/", ".forgejo/workflows/", ".claude/"];

keyword_enum!(Mode, "a way to publish" { None = "none", Branch = "branch", PullRequest = "pull_request" });

/// How a job's branch is published.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Publish {
    #[serde(rename = "as")]
    mode: Mode,
    pub draft: bool,
    /// Patterns as in `.gitignore`.
    pub protected: Vec<String>,
    /// The limit on the size of all that a job's commits add, uncompressed.
    pub max_size: Size,
}

impl Publish {
    pub fn opens_pull_request(&self) -> bool {
        self.mode == Mode::PullRequest
    }

    /// A test of whether a path is protected.
    pub fn protects(&self) -> impl Fn(&str) -> bool {
        let matcher = matcher(&self.protected).ok();
        move |path| {
            // Any path may stand for a folder, since a link in a folder's place would lead to other files.
            let leads_to_one = |pattern: &String| {
                pattern
                    .trim_start_matches('/')
                    .to_lowercase()
                    .starts_with(&format!("{}/", path.to_lowercase()))
            };
            let is_matched =
                |matcher: &Gitignore| matcher.matched_path_or_any_parents(path, true).is_ignore();
            path.starts_with('/')
                || matcher.as_ref().is_none_or(is_matched)
                || self.protected.iter().any(leads_to_one)
        }
    }

    /// `None` for `publish: none`.
    pub(super) fn read(field: Field) -> Option<Self> {
        field.section(|publish| {
            let protected = publish
                .field_with_schema("protected", || schema_parts::list(String::schema()))
                .and_then(|patterns| patterns.list(|field| field.parse(pattern)));
            let spec = Self {
                draft: publish.or_default("draft"),
                protected: protected.unwrap_or_else(|| PROTECTED.map(Into::into).into()),
                max_size: publish.get("max_size").unwrap_or(Size(25 << 20)),
                mode: publish.require("as", "pull_request")?,
            };
            (spec.mode != Mode::None).then_some(spec)
        })
    }

    pub(super) fn short_form_schema() -> serde_json::Value {
        Mode::schema()
    }

    /// Refuses what `checkout` does not give it.
    pub(super) fn check(&self, agent: &mut Section, checkout: Option<&Checkout>) {
        let (message, help) = match checkout {
            None if agent.field("checkout").is_some() => return,
            None => ("`publish` needs a `checkout`", "add one, or write `publish: none`"),
            Some(_) if !self.opens_pull_request() => return,
            Some(Checkout { forge: None, .. }) => (
                "a pull request needs a forge, and the repository's is not known",
                "set `checkout.forge` to `github` or `gitea`, or write `publish: branch`",
            ),
            Some(Checkout { api_url: None, .. }) => (
                "the address of the forge's API is not known",
                "set `checkout.api_url`, or write `publish: branch`",
            ),
            Some(checkout) if checkout.project().is_none() => {
                ("the repository's address does not end in OWNER/NAME", "correct `checkout.repo`")
            }
            Some(_) => return,
        };
        agent.conflict("publish", diagnostic(message, help));
    }
}

/// Case is ignored, since it is on many of the machines that check the branch out.
fn matcher(patterns: &[String]) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(".");
    builder.case_insensitive(true)?.allow_unclosed_class(false);
    for pattern in patterns {
        builder.add_line(None, pattern)?;
    }
    builder.build()
}

fn pattern(text: &str) -> Result<String, Diagnostic> {
    let bad = |why: String| diagnostic(why, "write one as in .gitignore, such as `tests/` or `*.lock`");
    let pattern = text.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(text).to_owned();
    if pattern.is_empty() || pattern.starts_with('#') {
        return Err(bad(format!("`{text}` would protect nothing")));
    }
    matcher(std::slice::from_ref(&pattern)).map(|_| pattern).map_err(|error| bad(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_cover_folders_other_spellings_and_links_in_their_place() {
        let own = ["./Makefile", "tests/**", "*.lock", "!yarn.lock"].map(|text| pattern(text).ok().unwrap());
        let protected = PROTECTED.map(String::from).into_iter().chain(own).collect();
        let publish = Publish { mode: Mode::Branch, draft: false, protected, max_size: Size(1) };
        let protects = publish.protects();
        for path in [
            ".github/workflows/ci.yml",
            ".GitHub/Workflows/a/b",
            ".github",
            ".claude",
            "web/.claude/settings.json",
            "Makefile",
            "tests/unit/a.py",
            "web/Cargo.lock",
        ] {
            assert!(protects(path), "{path}");
        }
        for path in [".github/CODEOWNERS", "claude.rs", "web/Makefile", "src/tests.rs", "yarn.lock"] {
            assert!(!protects(path), "{path}");
        }
    }
}
