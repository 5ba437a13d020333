//! A whole fleet, and the settings that span its agents.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::credential::{Credential, Login};
use super::http_url::base_url;
use super::{Agent, AgentName, Cluster, Zone};
use crate::environment::Environment;
use crate::problem::diagnostic;
use crate::read::{Read, Section, section_schema};
use crate::secrets::Secrets;
use crate::secrets::detect::mask_by_key;
use crate::units::{Period, Retention, Size};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fleet {
    /// The root fleet file.
    pub file: PathBuf,
    pub settings: FleetSettings,
    pub agents: IndexMap<AgentName, Arc<Agent>>,
    /// Every fleet and agent file that was read.
    pub files: BTreeSet<PathBuf>,
    pub environment: Environment,
    /// The variables of `.env` to which the process gives another value.
    pub overridden_variables: Vec<String>,
    /// The variables that `*_env` keys name. They are drover's, and no agent inherits them.
    pub private_variables: BTreeSet<String>,
    pub secrets: Secrets,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FleetSettings {
    pub version: NonZeroU32,
    pub name: Option<String>,
    pub description: Option<String>,
    pub timezone: Zone,
    pub limits: Limits,
    pub restart: RestartBudget,
    pub history: History,
    pub(crate) redact: Redact,
    #[serde(serialize_with = "with_token_env")]
    pub web: Listener,
    pub webhooks: Listener,
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct History {
    pub keep: Option<Retention>,
}

/// Names of variables, headers and flags whose values are secret or not, whatever they look like.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Redact {
    pub always: Vec<String>,
    pub never: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Listener {
    pub enabled: bool,
    pub host: String,
    pub port: u16,
    /// The variable that holds the webhooks' secret, or the dashboard's token.
    pub secret_env: Option<String>,
    /// Further names under which the dashboard may be reached.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_hosts: Vec<String>,
    /// The variable that holds a token with which the dashboard can only be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub viewer_token_env: Option<String>,
    /// The dashboard's public address, with no slash at its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Limits {
    pub max_jobs: u32,
    /// The memory that the whole fleet may reserve. `None` is 80% of the host's.
    pub memory: Option<Size>,
    pub queue: u32,
    /// The most jobs that one agent may queue. `None` lets it have half of what the others leave of the
    /// queue.
    pub queue_per_agent: Option<u32>,
    /// The limit on one job's log.
    pub log_size: Size,
    pub per_day_usd: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RestartBudget {
    pub max: u32,
    pub within: Period,
}

impl Fleet {
    /// Where the fleet's `.env` is, or would be.
    pub fn dotenv(&self) -> PathBuf {
        self.file.with_file_name(".env")
    }

    /// Whether a variable is a credential or one of drover's own secrets, which no agent simply inherits.
    pub fn is_private(&self, name: &OsStr) -> bool {
        Credential::variables().any(|private| name == private)
            || name.to_str().is_some_and(|name| self.private_variables.contains(name))
    }

    /// The variables that Slack and Discord hooks need, and that are not set.
    pub fn unset_hook_tokens(&self) -> BTreeSet<&String> {
        let tokens = self.agents.values().flat_map(|agent| agent.hooks.token_variables());
        tokens.filter(|name| self.environment.get(name).is_none()).collect()
    }

    /// The resolved config, with secrets masked and unset keys left out.
    pub fn to_json(&self) -> Value {
        let agents: Vec<_> =
            self.agents.values().map(|agent| serde_json::to_value(agent).unwrap_or_default()).collect();
        let mut shown =
            json!({"configPath": self.file.to_string_lossy(), "fleet": self.settings, "agents": agents});
        drop_nulls(&mut shown);
        mask_by_key(&mut shown);
        let login = Login::read(&self.environment);
        for (agent, shown) in self.agents.values().zip(shown["agents"].as_array_mut().into_iter().flatten()) {
            let credential =
                Credential::choose(agent, agent.docker.enabled, &self.environment, login.as_ref());
            shown["credential"] = credential.to_string().into();
            if let Some(billing) = credential.billing() {
                shown["billedAs"] = json!(billing);
                shown["billingNote"] = billing.note().into();
            }
        }
        self.secrets.redact_json(&mut shown);
        shown
    }

    /// [`Self::to_json`] as YAML.
    pub fn to_yaml(&self) -> String {
        serde_yaml::to_string(&self.to_json()).unwrap_or_default()
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

impl FleetSettings {
    /// The keys that only the root fleet file can set.
    pub(crate) const ROOT_KEYS: [&str; 7] =
        ["limits", "restart", "history", "redact", "web", "webhooks", "cluster"];

    pub(crate) fn read(file: &mut Section, inherited_zone: &Zone) -> Self {
        let (name, description) =
            file.section("fleet", |fleet| (fleet.get("name"), fleet.get("description")));
        file.ignore("chat", "write it in an agent's file, or under `defaults`");
        for key in ["working_directory", "workspace"] {
            file.ignore(key, "to set it for every agent, write `working_directory` under `defaults`");
        }
        Self {
            version: file.get("version").unwrap_or(NonZeroU32::MIN),
            name,
            description,
            timezone: file.get("timezone").unwrap_or_else(|| inherited_zone.clone()),
            limits: file.section("limits", Limits::read),
            restart: file.section("restart", RestartBudget::read),
            history: file.section("history", |history| History { keep: history.get("keep") }),
            redact: file.section("redact", |redact| Redact {
                always: redact.or_default("always"),
                never: redact.or_default("never"),
            }),
            web: file.section("web", Listener::web),
            webhooks: file.section("webhooks", Listener::webhooks),
            cluster: file
                .field_with_schema("cluster", || section_schema(|field| drop(Cluster::read(field))))
                .and_then(Cluster::read),
        }
    }
}

impl Limits {
    fn read(limits: &mut Section) -> Self {
        Self {
            max_jobs: limits.get("max_jobs").map_or(16, NonZeroU32::get),
            memory: limits.get("memory"),
            queue: limits.get("queue").map_or(10_000, NonZeroU32::get),
            queue_per_agent: limits.get("queue_per_agent").map(NonZeroU32::get),
            log_size: limits.get("log_size").unwrap_or(Size(256 << 20)),
            per_day_usd: limits.get("per_day_usd"),
        }
    }
}

impl RestartBudget {
    fn read(restart: &mut Section) -> Self {
        Self {
            max: restart.get("max").unwrap_or(5),
            within: restart.get("within").unwrap_or(Period::seconds(60)),
        }
    }
}

impl Listener {
    /// The variables that hold its secrets.
    pub fn secret_variables(&self) -> impl Iterator<Item = &String> {
        self.secret_env.iter().chain(&self.viewer_token_env)
    }

    /// The address of a job's page, if there is a `url`.
    pub fn job_url(&self, job: &str) -> Option<String> {
        self.url.as_ref().map(|url| format!("{url}/jobs/{job}"))
    }

    fn web(web: &mut Section) -> Self {
        for key in ["session_expiry_hours", "open_browser", "tool_results", "message_grouping"] {
            web.ignore(key, "it belongs to herdctl's dashboard");
        }
        let url = web.field_with_schema("url", String::schema).and_then(|url| url.parse(base_url));
        if url.as_ref().is_some_and(|url| url.matches('/').count() > 2) {
            let message = "the dashboard's own links and styles do not work below a path";
            web.warn("url", diagnostic(message, "give it a host name or a port of its own"));
        }
        Self {
            url,
            secret_env: Self::variable(web, "token_env", "the dashboard cannot start"),
            viewer_token_env: Self::variable(web, "viewer_token_env", "the dashboard cannot start"),
            allowed_hosts: web.or_default("allowed_hosts"),
            ..Self::read(web, 3232)
        }
    }

    fn webhooks(webhooks: &mut Section) -> Self {
        let listener = Self { secret_env: webhooks.get("secret_env"), ..Self::read(webhooks, 8081) };
        if listener.enabled {
            webhooks.require::<String>("secret_env", "WEBHOOK_SECRET");
            Self::variable(webhooks, "secret_env", "`start` will fail, and no webhook is accepted");
        }
        listener
    }

    /// The name of a variable, with a warning if that is not set.
    fn variable(section: &mut Section, key: &'static str, consequence: &str) -> Option<String> {
        let name: String = section.get(key)?;
        if section.field(key)?.environment.get(&name).is_none() {
            let help = "set it in the environment or in .env, and write only its name here, without `${}`";
            section.warn(key, diagnostic(format!("{name} is not set, so {consequence}"), help));
        }
        Some(name)
    }

    fn read(section: &mut Section, default_port: u16) -> Self {
        let bad = |text: &str| diagnostic(format!("`{text}` is not a port"), "write a number up to 65535");
        let port = section
            .field_with_schema("port", String::schema)
            .and_then(|port| port.parse(|text| text.parse().map_err(|_| bad(text))));
        Self {
            enabled: section.or_default("enabled"),
            host: section.get("host").unwrap_or_else(|| "127.0.0.1".into()),
            port: port.unwrap_or(default_port),
            secret_env: None,
            allowed_hosts: Vec::new(),
            viewer_token_env: None,
            url: None,
        }
    }
}

/// Shows the dashboard's secret under the key that it is written with.
fn with_token_env<S: serde::Serializer>(web: &Listener, serializer: S) -> Result<S::Ok, S::Error> {
    let Listener { enabled, host, port, secret_env, allowed_hosts, viewer_token_env, url } = web;
    let shown = json!({
        "enabled": enabled, "host": host, "port": port, "token_env": secret_env, "allowed_hosts": allowed_hosts,
        "viewer_token_env": viewer_token_env, "url": url,
    });
    shown.serialize(serializer)
}
