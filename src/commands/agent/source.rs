//! Where `agent add` takes an agent from.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

const CLONE_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Source {
    Folder {
        path: PathBuf,
    },
    Repository {
        url: String,
        #[serde(rename = "ref")]
        reference: Option<String>,
    },
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str =
            "write OWNER/REPO[@REF], the address of a repository, or a path that starts with ./, ../ or /";
        if [".", ".."].contains(&text) || ["./", "../", "/"].iter().any(|start| text.starts_with(start)) {
            return Ok(Self::Folder { path: std::path::absolute(text).map_err(|_| FORMS)? });
        }
        let (site, rest) = match text.split_once("://") {
            Some((scheme @ ("http" | "https" | "ssh"), rest)) => {
                let (host, path) = rest.split_once('/').ok_or(FORMS)?;
                if scheme != "ssh" && host.contains('@') {
                    return Err("the address may hold a credential; leave that to git's credential helper");
                }
                (Some(format!("{scheme}://{host}")), path)
            }
            Some(_) => return Err(FORMS),
            None => (None, text.strip_prefix("github:").unwrap_or(text)),
        };
        let (path, reference) =
            rest.split_once('@').map_or((rest, None), |(path, name)| (path, Some(name.to_owned())));
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let url = match (site, path.split_once('/')) {
            (Some(site), _) => format!("{site}/{path}"),
            (None, Some((owner, name))) if is_name(owner) && is_name(name) => {
                format!("https://github.com/{path}")
            }
            (None, _) => return Err(FORMS),
        };
        Ok(Self::Repository { url, reference })
    }
}

impl Source {
    /// The folder that holds its files. A repository is cloned into `scratch`.
    pub async fn fetch(&self, scratch: &Path) -> Result<PathBuf> {
        let (url, reference) = match self {
            Self::Folder { path } => {
                ensure!(
                    path.is_dir(),
                    "{} is not a folder; name the one that holds agent.yaml",
                    path.display()
                );
                return Ok(path.clone());
            }
            Self::Repository { url, reference } => (url, reference),
        };
        let mut git = tokio::process::Command::new("git");
        git.args(["clone", "--quiet", "--depth=1", "--no-recurse-submodules"]);
        git.args(reference.iter().map(|name| format!("--branch={name}"))).args(["--", url]).arg(scratch);
        git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_LFS_SKIP_SMUDGE", "1")])
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = tokio::time::timeout(CLONE_DEADLINE, git.output()).await;
        let output = output
            .with_context(|| format!("{url} was not cloned within two minutes"))?
            .context("cannot run git")?;
        ensure!(
            output.status.success(),
            "cannot clone {url}; check its name, any branch or tag, and that git can log in there\n{:.1000}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(scratch.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_herdctls_forms_and_addresses() {
        for (text, url, reference) in [
            ("team/scout", "https://github.com/team/scout", None),
            ("github:team/scout@release/1", "https://github.com/team/scout", Some("release/1")),
            ("ssh://git@forge:22/a/b.git@v1", "ssh://git@forge:22/a/b.git", Some("v1")),
        ] {
            assert_eq!(
                text.parse(),
                Ok(Source::Repository { url: url.into(), reference: reference.map(Into::into) })
            );
        }
        assert_eq!("/a/b".parse(), Ok(Source::Folder { path: "/a/b".into() }));
        for bad in
            ["", "scout", "a/b/c", "a/..", "ext::sh -c x", "file:///a/b", "https://token@forge/a/b", "-u/b c"]
        {
            assert!(bad.parse::<Source>().is_err(), "{bad}");
        }
    }
}
