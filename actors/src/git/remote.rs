//! Talks to the user's repository. Only here does git get the token.

use std::path::Path;
use std::time::Duration;

use drover_config::Checkout;

use super::branch::Commit;
use super::command::{Git, GitError};
use crate::launcher::LaunchContext;

const TOKEN: &str = "DROVER_FORGE_TOKEN";
const MAX_REPORT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Remote<'a> {
    pub(super) context: &'a LaunchContext,
    pub(super) spec: &'a Checkout,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PushError {
    /// The branch has commits that the pushed one lacks.
    #[error("the branch has moved on")]
    Behind,
    /// The repository has answered no.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NoAnswer(String),
}

impl<'a> Remote<'a> {
    pub fn new(context: &'a LaunchContext, spec: &'a Checkout) -> Self {
        Self { context, spec }
    }

    /// Whether it is a path, which has no transient failures.
    pub fn is_local(&self) -> bool {
        self.spec.repo.starts_with('/')
    }

    /// The pauses between tries, `count` at most.
    pub fn pauses(&self, count: u32) -> impl Iterator<Item = Duration> + use<> {
        let count = if self.is_local() { 0 } else { count };
        (0..count).map(|retry| Duration::from_secs(1 << retry))
    }

    /// Moves `reference` on to `commit`, and never by force. With `dry_run`, it only shows whether it may.
    pub(super) async fn push(
        &self,
        from: &Path,
        commit: &Commit,
        reference: &str,
        dry_run: bool,
    ) -> Result<(), PushError> {
        let push = (self.git(from))
            .args(["push", "--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"])
            .args(dry_run.then_some("--dry-run"))
            .args(["--", &self.spec.repo, &format!("{commit}:{reference}")]);
        let mut report = Vec::new();
        let Err(error) = push.stream(tokio::io::empty(), &mut report, MAX_REPORT_BYTES).await else {
            return Ok(());
        };
        let report = String::from_utf8_lossy(&report);
        Err(match report.lines().find_map(|line| line.strip_prefix("!\t")?.split('\t').nth(1)) {
            Some(status) if status.starts_with("[rejected]") => PushError::Behind,
            Some(status) if status.contains("currently checked out") => PushError::Refused(format!(
                "it is checked out in {}; switch to another branch there",
                self.spec.repo
            )),
            Some(status) if status.starts_with("[remote rejected]") => {
                PushError::Refused(format!("{status}: {}", error.to_string().replace("remote: ", "")))
            }
            _ if is_denial(&error) => PushError::Refused(self.explain(&error)),
            _ => PushError::NoAnswer(self.explain(&error)),
        })
    }

    /// Git with the token, which it offers to the repository's own host and stores nowhere.
    pub(super) fn git(&self, repository: &Path) -> Git {
        let git = Git::for_remote(self.context, repository);
        let Some((site, token)) = self.site().zip(self.token()) else { return git };
        let helper = format!(r#"credential.{site}.helper=!f() {{ printf 'password=%s\n' "${TOKEN}"; }}; f"#);
        git.env(TOKEN, token).args([
            "-c",
            "credential.helper=",
            "-c",
            "credential.username=x-access-token",
            "-c",
            &helper,
        ])
    }

    /// What git said, with advice.
    pub(super) fn explain(&self, error: &GitError) -> String {
        let advice = match (self.site(), &self.spec.token_env, self.token()) {
            (None, ..) if self.spec.repo.starts_with('/') => String::new(),
            _ if !is_denial(error) => ", and that its server is up".into(),
            (None, ..) => ", and that ssh logs in there without a question".into(),
            (_, None, _) => ", and name the variable with its token in `checkout.token_env`".into(),
            (_, Some(name), None) => format!(", and set {name} in the environment or in .env"),
            (_, Some(name), Some(_)) => format!(", and the rights of the token in {name}"),
        };
        format!(
            "{}; check `checkout.repo`{advice}",
            error.to_string().replace("; ", ", ").trim_end_matches('.')
        )
    }

    fn token(&self) -> Option<&str> {
        self.context.agent.forge_token(&self.context.fleet.environment)
    }

    /// The scheme, host and port of a repository that is reached over HTTP.
    fn site(&self) -> Option<String> {
        let url = reqwest::Url::parse(&self.spec.repo)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))?;
        Some(url.origin().ascii_serialization())
    }
}

/// Whether the repository has turned git away, so that another try is of no use.
pub(super) fn is_denial(error: &GitError) -> bool {
    let said = error.to_string();
    let over_http =
        ["returned error: 403", "Authentication failed", "terminal prompts disabled", "' not found"];
    over_http
        .iter()
        .chain(&["Host key verification failed", "Permission denied ("])
        .any(|words| said.contains(words))
}
