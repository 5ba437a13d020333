//! `checkout`: the repository of which each job gets a clone.

use std::path::{Path, PathBuf};

use serde::Serialize;
use url::Url;

use super::docker::folder_in_workspace;
use super::docker_syntax::WORKSPACE;
use super::http_url::http_url;
use super::repository::{Address, Location};
use super::{ContainerPath, Docker, Forge, SecretKind};
use crate::environment::is_variable_name;
use crate::macros::keyword_enum;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section};
use crate::schema_parts;
use crate::secrets::detect::is_forge_token;

keyword_enum!(#[non_exhaustive] Skip, "something that a checkout can skip" { Submodules = "submodules", Lfs = "lfs" });

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Checkout {
    /// An http(s) or ssh address, or an absolute path.
    pub repo: String,
    /// `None` for the repository's default branch.
    pub base: Option<String>,
    pub token_env: Option<String>,
    pub forge: Option<Forge>,
    pub api_url: Option<String>,
    pub setup: Option<String>,
    /// Folders of the clone, which the agent's next one starts with.
    pub cache: Vec<PathBuf>,
    /// What the repository may have though a clone does not get it.
    pub skip: Vec<Skip>,
}

impl Checkout {
    /// The repository's `OWNER/NAME` on its forge.
    pub fn project(&self) -> Option<String> {
        Location::of(&self.repo).project
    }

    pub(super) fn local_path(&self) -> Option<&Path> {
        Some(Path::new(&self.repo)).filter(|path| path.is_absolute())
    }

    pub(super) fn read(field: Field) -> Option<Self> {
        field.section(Self::from_keys)
    }

    fn from_keys(checkout: &mut Section) -> Option<Self> {
        let repo = checkout.require("repo", "https://github.com/team/app.git").map(|Address(repo)| repo);
        let location = Location::of(repo.as_deref().unwrap_or_default());
        let forge = checkout.get("forge").or(location.is_github_com().then_some(Forge::Github));
        let mut parsed = |key, parse: fn(&str) -> Result<String, Diagnostic>| {
            checkout.field_with_schema(key, String::schema)?.parse(parse)
        };
        let (base, token_env) = (parsed("base", branch), parsed("token_env", variable));
        let api_url = parsed("api_url", forge_url).map(|url| api_root(&url, forge));
        let cache = checkout
            .field_with_schema("cache", || schema_parts::list(String::schema()))
            .and_then(|folders| folders.list(|folder| folder.parse(cache_folder)));
        let spec = Self {
            base,
            token_env: token_env.or(forge.map(Forge::token_variable)),
            api_url: api_url.or_else(|| location.api_url(forge?)),
            forge,
            setup: checkout.get("setup"),
            cache: cache.unwrap_or_default(),
            skip: checkout.or_default("skip"),
            repo: repo?,
        };
        Some(spec)
    }

    /// Refuses what would put files of the host's into a workspace that is emptied for each job.
    pub(super) fn check_mounts(agent: &mut Section, docker: &Docker) {
        let volumes = docker.volumes.iter().map(|volume| &volume.target);
        let targets = volumes.chain(docker.tmpfs.iter().map(|tmpfs| &tmpfs.target)).cloned();
        let list = |key| docker.host_config.get(key).and_then(|list| list.as_array()).into_iter().flatten();
        let binds = list("Binds").filter_map(|bind| bind.as_str()?.split(':').nth(1));
        let mounts = list("Mounts").filter_map(|mount| mount["Target"].as_str());
        let tmpfs = docker.host_config.get("Tmpfs").and_then(|map| map.as_object()).into_iter().flatten();
        let extras =
            binds.chain(mounts).chain(tmpfs.map(|(target, _)| &**target)).map(ContainerPath::from_root);
        let is_taken =
            targets.chain(extras).any(|target| target.below(&ContainerPath::from_root(WORKSPACE)).is_some());
        if is_taken {
            let message =
                "with `checkout`, nothing can be mounted in /workspace, which is emptied for each job";
            agent.conflict("checkout", diagnostic(message, "mount it somewhere else"));
        }
        if !docker.shadow.is_empty() || docker.workspace_mode == super::Access::ReadOnly {
            let message = "`docker.shadow` and `docker.workspace_mode` have no effect on a job's own clone";
            agent.warn(
                "checkout",
                diagnostic(message, "remove them; `checkout.cache` keeps folders between jobs"),
            );
        }
    }
}

/// The name of a branch, by the rules of `git check-ref-format`.
fn branch(text: &str) -> Result<String, Diagnostic> {
    let name = text.strip_prefix("refs/heads/").unwrap_or(text);
    let is_valid = !name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|pair| name.contains(pair))
        && !name.ends_with('.')
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock"));
    let help = "write one like `main`, or remove the key for the default branch";
    is_valid
        .then(|| name.to_owned())
        .ok_or_else(|| diagnostic(format!("`{text}` cannot name a branch"), help))
}

/// The name of a forge token's variable. The error does not repeat other text, which may well be the token itself.
pub(super) fn variable(text: &str) -> Result<String, Diagnostic> {
    if SecretKind::ALL.iter().any(|kind| kind.variable() == text) {
        let message = format!("{text} is for the model, and must not be sent to a forge");
        return Err(diagnostic(message, "name the variable that holds the forge's token"));
    }
    let help = "write only the variable's name, such as `GITHUB_TOKEN`, without `${}`";
    (is_variable_name(text) && !is_forge_token(text))
        .then(|| text.to_owned())
        .ok_or_else(|| diagnostic("`token_env` is not the name of a variable", help))
}

/// The address of a forge or of its API. The token has a key of its own, and routes are appended to this.
pub(super) fn forge_url(text: &str) -> Result<String, Diagnostic> {
    let address = http_url(text)?;
    if Url::parse(text).is_ok_and(|url| url.password().is_some() || !url.username().is_empty()) {
        let help = "take it out, and name the token's variable in `token_env`";
        return Err(diagnostic("the address holds a credential", help));
    }
    if text.contains(['?', '#']) {
        return Err(diagnostic("a forge's address cannot hold `?` or `#`", "remove that, and all after it"));
    }
    Ok(address)
}

/// People give Gitea's own address as often as that of its API.
pub(super) fn api_root(url: &str, forge: Option<Forge>) -> String {
    let url = url.trim_end_matches('/');
    if forge == Some(Forge::Gitea) && !url.ends_with("/api/v1") {
        format!("{url}/api/v1")
    } else {
        url.to_owned()
    }
}

fn cache_folder(text: &str) -> Result<PathBuf, Diagnostic> {
    let folder = folder_in_workspace(text)?;
    if folder.iter().any(|part| part.eq_ignore_ascii_case(".git")) || text.contains(['*', '\n']) {
        let help = "name each folder in full, and none of git's own";
        return Err(diagnostic(format!("`{text}` cannot be cached"), help));
    }
    Ok(folder)
}
