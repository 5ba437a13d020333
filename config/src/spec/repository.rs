//! The address of a git repository, and the forge that hosts it.

use std::path::Path;

use url::Url;

use crate::macros::keyword_enum;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read};
use crate::secrets::embedded::bare_password;

/// A user name of this length is taken for a token.
const MIN_TOKEN_LENGTH: usize = 20;

pub(super) const GITHUB_API: &str = "https://api.github.com";

keyword_enum!(#[non_exhaustive] Forge, "a forge" { Github = "github", Gitea = "gitea" });

/// An http(s) or ssh address, or an absolute path.
pub(super) struct Address(pub String);

/// What an address says of where its repository is.
pub(super) struct Location {
    /// `None` for a local path.
    host: Option<String>,
    /// The start of the host's web pages: a scheme, a host and any folders before the owner.
    site: Option<String>,
    /// `OWNER/NAME`.
    pub project: Option<String>,
}

impl Forge {
    /// The variable that holds its token by default.
    pub(super) fn token_variable(self) -> String {
        format!("{self}_TOKEN").to_uppercase()
    }
}

impl Read for Address {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| Self::parse(text, field).map(Self))
    }
}

impl Address {
    fn parse(text: &str, field: Field) -> Result<String, Diagnostic> {
        let bad = |why: &str| {
            let help =
                "write one like `https://github.com/team/app.git`, `git@github.com:team/app.git` or `../app`";
            diagnostic(format!("this is not the address of a repository: {why}"), help)
        };
        if text.contains(char::is_control)
            || text.starts_with('-')
            || text.contains("::") && !text.contains('[')
        {
            return Err(bad("git would take it for something else"));
        }
        if !text.contains("://") && !is_like_scp(text) {
            return Ok(field.resolve(text)?.to_string_lossy().into_owned());
        }
        if bare_password(text).is_some() {
            return Err(bad("it has a password, and no scheme"));
        }
        let url = as_url(text).map_err(|error| bad(&error.to_string()))?;
        match url.scheme() {
            "file" => {
                Ok(url.to_file_path().map_err(|()| bad("it names a host"))?.to_string_lossy().into_owned())
            }
            "http" | "https" if url.password().is_some() || url.username().len() >= MIN_TOKEN_LENGTH => {
                Err(diagnostic(
                    "the address holds a credential",
                    "take it out, and name its variable in `token_env`",
                ))
            }
            "http" | "https" | "ssh" if url.host().is_none() || url.path().len() <= 1 => {
                Err(bad("it lacks a host or a path"))
            }
            // Git knows a scheme only in lower case.
            scheme @ ("http" | "https" | "ssh") => Ok(text
                .split_once("://")
                .map_or_else(|| text.to_owned(), |(_, rest)| format!("{scheme}://{rest}"))),
            other => Err(bad(&format!("`{other}` is not https or ssh"))),
        }
    }
}

impl Location {
    pub fn of(address: &str) -> Self {
        let url = as_url(address).ok().filter(|_| !Path::new(address).is_absolute());
        let path = url.as_ref().map_or(address, Url::path).trim_end_matches('/');
        let mut parts = path.strip_suffix(".git").unwrap_or(path).rsplitn(3, '/');
        let (name, owner, folders) = (parts.next(), parts.next(), parts.next().unwrap_or_default());
        let host = url.as_ref().and_then(|url| url.host_str()).map(str::to_lowercase);
        let site = match &url {
            Some(url) if url.scheme() != "ssh" => {
                Some(format!("{}{folders}", url.origin().ascii_serialization()))
            }
            _ => host.as_ref().map(|host| format!("https://{host}")),
        };
        let project = owner.filter(|owner| !owner.is_empty()).zip(name);
        Self { host, site, project: project.map(|(owner, name)| format!("{owner}/{name}")) }
    }

    pub fn is_github_com(&self) -> bool {
        matches!(self.host.as_deref(), Some("github.com" | "www.github.com" | "ssh.github.com"))
    }

    /// Where `forge` usually has its API.
    pub fn api_url(&self, forge: Forge) -> Option<String> {
        match forge {
            Forge::Github if self.is_github_com() => Some(GITHUB_API.into()),
            Forge::Github => self.site.as_ref().map(|site| format!("{site}/api/v3")),
            Forge::Gitea => self.site.as_ref().map(|site| format!("{site}/api/v1")),
        }
    }
}

/// Whether it is in git's short form for ssh, `[USER@]HOST:PATH`.
fn is_like_scp(text: &str) -> bool {
    text.split_once(':').is_some_and(|(host, _)| !host.contains('/'))
}

fn as_url(text: &str) -> Result<Url, url::ParseError> {
    match text.split_once(':') {
        Some((host, path)) if is_like_scp(text) && !path.starts_with("//") => {
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/')))
        }
        _ => Url::parse(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_project_and_its_api() {
        for (address, forge, api) in [
            ("https://github.com/team/app.git", Forge::Github, Some("https://api.github.com")),
            ("git@GitHub.com:team/app.git", Forge::Github, Some("https://api.github.com")),
            (
                "ssh://git@code.example.com:2222/team/app",
                Forge::Github,
                Some("https://code.example.com/api/v3"),
            ),
            (
                "http://me@localhost:3000/git/team/app/",
                Forge::Gitea,
                Some("http://localhost:3000/git/api/v1"),
            ),
            ("/srv/a:b/team/app.git", Forge::Gitea, None),
        ] {
            let location = Location::of(address);
            assert_eq!(location.project.as_deref(), Some("team/app"), "{address}");
            assert_eq!(location.api_url(forge).as_deref(), api, "{address}");
        }
        assert_eq!(Location::of("https://example.com/app.git").project, None);
    }
}
