//! `work_source`: the labelled issues that an agent takes. The keys are herdctl's, with additions.

use serde::Serialize;
use serde_json::json;

use super::checkout::{api_root, forge_url, variable};
use super::repository::{GITHUB_API, Location};
use super::{Checkout, Forge};
use crate::environment::Environment;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section, did_you_mean, section_schema};
use crate::tree::Value;
use crate::units::Period;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkSource {
    #[serde(rename = "type")]
    pub forge: Forge,
    #[serde(rename = "url")]
    pub api_url: String,
    /// `OWNER/NAME`.
    pub repo: String,
    pub poll: Period,
    pub auth: Auth,
    pub labels: Labels,
    pub exclude_labels: Vec<String>,
    /// Logins that are trusted besides those with write access.
    pub allow: Vec<String>,
    /// The most follow-up jobs for one pull request.
    pub max_rounds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Auth {
    pub token_env: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Labels {
    pub ready: String,
    pub in_progress: String,
}

struct Project(String);

struct Label(String);

struct Login(String);

impl WorkSource {
    /// The token, if that is set.
    pub fn token<'a>(&self, environment: &'a Environment) -> Option<&'a str> {
        environment.get(&self.auth.token_env).map(str::trim).filter(|token| !token.is_empty())
    }

    /// `None` without `poll`. herdctl never acted on the section, so an old one may hold anything, and must cost nothing.
    pub(super) fn read(agent: &mut Section, checkout: Option<&Checkout>) -> Option<Self> {
        let read = |field: Field| field.section(|source| Self::from_keys(source, checkout));
        let schema = || json!({"if": {"required": ["poll"], "type": "object"}, "then": section_schema(|field| drop(read(field)))});
        let field = agent.field_with_schema("work_source", schema)?;
        let poll = field.node.entries().and_then(|entries| entries.get("poll"));
        if poll.is_some_and(|poll| !poll.node.is_null()) {
            return read(field);
        }
        let mut keys = field.node.entries().into_iter().flat_map(|entries| entries.keys());
        let misspelt = keys.find_map(|key| did_you_mean(key, &["poll"]).filter(|_| &**key != "poll"));
        let help =
            misspelt.unwrap_or("add `poll: 1m` to have labelled issues start jobs, or remove it".into());
        // That is how one agent does without the fleet's.
        if !matches!(field.node.value, Value::Bool(false)) {
            agent.warn("work_source", diagnostic("`work_source` has no effect without `poll`", help));
        }
        None
    }

    /// What the section leaves out is taken from `checkout`.
    fn from_keys(source: &mut Section, checkout: Option<&Checkout>) -> Option<Self> {
        let poll: Option<Period> = source.get("poll");
        if poll.is_some_and(|poll| poll < Period::seconds(1)) {
            source.conflict("poll", diagnostic("`poll` is under a second", "write `1m`, or at least `1s`"));
        }
        let forge = match checkout.and_then(|checkout| checkout.forge) {
            Some(forge) => source.get("type").or(Some(forge)),
            None if checkout.is_some() && source.field("type").is_none() => {
                let help = "set `checkout.forge` to `github` or `gitea`, or else `type` and `repo` here";
                source.conflict("type", diagnostic("the forge of the issues is not known", help));
                None
            }
            None => source.require("type", "github"),
        };
        let checkout = checkout.filter(|checkout| checkout.forge.is_some() && checkout.forge == forge);
        let api_url = Self::api_url(source, forge, checkout);
        let checkout = checkout.filter(|checkout| checkout.api_url == api_url);
        let repo = match checkout.and_then(Checkout::project) {
            Some(project) => source.get("repo").or(Some(Project(project))),
            None if forge.is_none() => source.get("repo"),
            None => source.require("repo", "team/app"),
        };
        let token_env = source
            .section("auth", |auth| auth.field_with_schema("token_env", String::schema)?.parse(variable))
            .or_else(|| checkout?.token_env.clone())
            .or(forge.map(Forge::token_variable));
        let labels = source.section("labels", Labels::read);
        let exclude_labels: Vec<String> = source.or_default("exclude_labels");
        if exclude_labels.iter().any(|label| label.to_lowercase() == labels.ready.to_lowercase()) {
            let message = format!("`{}` both starts work and is excluded", labels.ready);
            source.conflict("exclude_labels", diagnostic(message, "remove it from the list"));
        }
        let allow = source.or_default::<Vec<Login>>("allow").into_iter().map(|Login(login)| login).collect();
        let max_rounds = source.get("max_rounds").unwrap_or(5);
        source.ignore("cleanup_on_failure", "a failed issue starts again only when someone labels it again");
        source.ignore("cleanup_in_progress", "drover always removes its label, also after a crash");
        Some(Self {
            forge: forge?,
            api_url: api_url?,
            repo: repo?.0,
            poll: poll?,
            auth: Auth { token_env: token_env? },
            labels,
            exclude_labels,
            allow,
            max_rounds,
        })
    }

    fn api_url(source: &mut Section, forge: Option<Forge>, checkout: Option<&Checkout>) -> Option<String> {
        if let Some(field) = source.field_with_schema("url", String::schema) {
            let url = field.parse(forge_url)?;
            return Some(if Location::of(&url).is_github_com() {
                GITHUB_API.into()
            } else {
                api_root(&url, forge)
            });
        }
        match (checkout.and_then(|checkout| checkout.api_url.clone()), forge?) {
            (Some(url), _) => Some(url),
            (None, Forge::Github) => Some(GITHUB_API.into()),
            (None, Forge::Gitea) => source.require("url", "https://git.example.com"),
        }
    }
}

impl Labels {
    fn read(labels: &mut Section) -> Self {
        let mut get = |key, default: &str| labels.get(key).map_or(default.into(), |Label(name)| name);
        let (ready, in_progress) = (get("ready", "ready"), get("in_progress", "agent-working"));
        if ready.to_lowercase() == in_progress.to_lowercase() {
            labels.conflict("in_progress", diagnostic("both labels are the same", "rename one"));
        }
        Self { ready, in_progress }
    }
}

impl Read for Project {
    fn read(field: Field) -> Option<Self> {
        let is_name = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        field.parse(|text| match text.split_once('/') {
            Some((owner, name)) if is_name(owner) && is_name(name) => {
                Ok(Self(text.trim_end_matches(".git").to_owned()))
            }
            _ => Err(diagnostic(
                "`repo` is not OWNER/NAME",
                "write one like `team/app`, and put the forge's address in `url`",
            )),
        })
    }
}

impl Read for Login {
    fn read(field: Field) -> Option<Self> {
        field.parse(|text| match text.trim_start_matches('@') {
            login if !login.is_empty() && !login.contains(['*', '/', ',', ' ']) => Ok(Self(login.into())),
            _ => Err(diagnostic(
                format!("`{text}` is not a login"),
                "list each person; teams and patterns do not work",
            )),
        })
    }
}

impl Read for Label {
    fn read(field: Field) -> Option<Self> {
        field.parse(label)
    }
}

/// A forge takes a comma for the start of another label.
fn label(text: &str) -> Result<Label, Diagnostic> {
    if text.trim_matches('.').is_empty()
        || text.chars().count() > 50
        || text.contains(|c: char| c == ',' || c.is_control())
    {
        return Err(diagnostic(
            format!("`{text}` cannot be the label"),
            "write 1 to 50 characters, with no comma",
        ));
    }
    Ok(Label(text.to_owned()))
}
