//! An agent's `docker` block.

use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::docker_syntax::WORKSPACE;
use super::http_url::http_url;
use super::{
    Access, BASE_URL, ContainerPath, EgressRule, ImageName, Port, SecretKind, Tmpfs, User, Volume,
    VolumeSource, sensitive_mount,
};
use crate::environment::is_variable_name;
use crate::macros::keyword_enum;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section};
use crate::units::{Period, Size};

/// The keys that only a fleet file may set: they undo the sandbox, and an agent can often edit its own file.
pub(crate) const FLEET_ONLY_KEYS: [&str; 4] = ["privileged", "host_config", "unsafe_mounts", "fallback"];

const CONSTRAINT_KEYS: [&str; 6] =
    ["node.id", "node.hostname", "node.ip", "node.role", "node.platform.os", "node.platform.arch"];

const DEFAULT_PIDS_LIMIT: NonZeroU32 = NonZeroU32::new(1024).unwrap();
const DEFAULT_MAX_CONTAINERS: NonZeroU32 = NonZeroU32::new(5).unwrap();

keyword_enum!(#[non_exhaustive] Network, "a network mode" { None = "none", Bridge = "bridge", Host = "host" });
keyword_enum!(#[non_exhaustive] Placement, "a placement" { Local = "local", Cluster = "cluster" });
keyword_enum!(Keep, "a choice of containers to keep" { Failed = "failed", All = "all", None = "none" });
keyword_enum!(#[non_exhaustive] Fallback, "a fallback" { None = "none", Host = "host" });
keyword_enum!(#[non_exhaustive] DockerAuth, "a way to pass the credential" { Auto = "auto", Broker = "broker", Env = "env", File = "file" });

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Docker {
    pub enabled: bool,
    pub placement: Placement,
    /// Swarm's conditions on the node.
    pub constraints: Vec<String>,
    /// The image, or `None` for drover's own.
    pub image: Option<ImageName>,
    pub user: Option<User>,
    pub network: Network,
    /// The only hosts that the container can reach. With a list, `network` is `none`.
    pub egress: Option<Vec<EgressRule>>,
    pub ports: Vec<Port>,
    pub auth: DockerAuth,
    pub env: IndexMap<String, String>,
    pub labels: IndexMap<String, String>,
    pub oci_runtime: Option<String>,

    pub memory: Size,
    pub pids_limit: NonZeroU32,
    pub cpus: Option<f64>,
    pub cpu_shares: Option<NonZeroU32>,
    pub cpu_period: Option<NonZeroU32>,
    pub cpu_quota: Option<NonZeroU32>,

    pub read_only: bool,
    pub workspace_mode: Access,
    pub volumes: Vec<Volume>,
    pub tmpfs: Vec<Tmpfs>,
    /// The folders to shadow, relative to the workspace.
    pub shadow: Vec<PathBuf>,

    pub ephemeral: bool,
    pub idle_timeout: Period,
    pub keep: Keep,
    pub max_containers: NonZeroU32,

    pub privileged: bool,
    pub host_config: IndexMap<String, Value>,
    pub unsafe_mounts: bool,
    pub fallback: Fallback,
}

impl Docker {
    pub(super) fn read(docker: &mut Section, persistent: bool) -> Self {
        let egress = docker.get("egress");
        let network = docker.get("network").unwrap_or(Network::Bridge);
        if egress.is_some() && network == Network::Host {
            docker.ignore("network", "with `egress`, the container has no network but drover's proxy");
        }
        let spec = Self {
            enabled: docker.or_default("enabled"),
            placement: docker.get("placement").unwrap_or(Placement::Local),
            constraints: docker
                .field_with_schema("constraints", Vec::<String>::schema)
                .and_then(|list| list.list(|item| item.parse(constraint)))
                .unwrap_or_default(),
            image: docker.get("image"),
            user: docker.get("user"),
            network: if egress.is_some() { Network::None } else { network },
            egress,
            ports: docker.or_default("ports"),
            auth: docker.get("auth").unwrap_or(DockerAuth::Auto),
            env: docker
                .field_with_schema("env", IndexMap::<String, String>::schema)
                .and_then(|env| env.named(variable))
                .unwrap_or_default(),
            labels: docker
                .field_with_schema("labels", IndexMap::<String, String>::schema)
                .and_then(|labels| labels.named(label))
                .unwrap_or_default(),
            oci_runtime: docker.get("oci_runtime"),
            memory: docker.get("memory").unwrap_or(Size(2 << 30)),
            pids_limit: docker.get("pids_limit").unwrap_or(DEFAULT_PIDS_LIMIT),
            cpus: docker.get("cpus"),
            cpu_shares: docker.get("cpu_shares"),
            cpu_period: docker.get("cpu_period"),
            cpu_quota: docker.get("cpu_quota"),
            read_only: docker.get("read_only").unwrap_or(true),
            workspace_mode: docker.get("workspace_mode").unwrap_or(Access::ReadWrite),
            volumes: docker.or_default("volumes"),
            tmpfs: docker.or_default("tmpfs"),
            shadow: docker
                .field_with_schema("shadow", Vec::<String>::schema)
                .and_then(|list| list.list(|item| item.parse(folder_in_workspace)))
                .unwrap_or_default(),
            ephemeral: docker.get("ephemeral").unwrap_or(!persistent),
            idle_timeout: docker.get("idle_timeout").unwrap_or(Period::seconds(600)),
            keep: docker.get("keep").unwrap_or(Keep::Failed),
            max_containers: docker.get("max_containers").unwrap_or(DEFAULT_MAX_CONTAINERS),
            privileged: docker.or_default("privileged"),
            host_config: docker.or_default("host_config"),
            unsafe_mounts: docker.or_default("unsafe_mounts"),
            fallback: docker.get("fallback").unwrap_or(Fallback::None),
        };
        docker.alias("base_image", "image");
        // Other keys may well be defaults that are meant for the fleet's other agents.
        if docker.field("enabled").is_none() {
            for key in ["egress", "network", "workspace_mode", "user", "placement"] {
                let message =
                    format!("`docker.{key}` has no effect: Docker is off, so the agent runs on the host");
                docker.warn(
                    key,
                    diagnostic(message, "add `enabled: true`, or `enabled: false` if that is meant"),
                );
            }
        }
        spec.check_limits(docker);
        spec.check_network(docker);
        spec.check_mounts(docker);
        for (key, effect) in spec.escape_hatches() {
            docker.warn(
                key,
                diagnostic(format!("`docker.{key}` weakens the sandbox: {effect}"), "remove it if you can"),
            );
        }
        spec
    }

    /// Whether its containers are placed by the cluster.
    pub fn is_on_cluster(&self) -> bool {
        self.enabled && self.placement == Placement::Cluster
    }

    /// A variable of `env`. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Whether one of `volumes` is mounted at `path`, or above it.
    pub(super) fn has_volume_at(&self, path: &ContainerPath) -> bool {
        self.volumes.iter().any(|volume| path.below(&volume.target).is_some())
    }

    /// Whether `env` has an API's address, and a place for a credential for it, filled or not.
    pub fn has_own_api(&self) -> bool {
        let has_credential = SecretKind::ALL.iter().any(|kind| self.env.contains_key(kind.variable()));
        has_credential && self.variable(BASE_URL).is_some()
    }

    /// The fleet-only keys in use, each with what it gives up.
    pub fn escape_hatches(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let hatches = [
            (self.privileged, "privileged", "the container has every capability and the host's devices"),
            (!self.host_config.is_empty(), "host_config", "raw settings override drover's hardening"),
            (self.unsafe_mounts, "unsafe_mounts", "system folders and the Docker socket may be mounted"),
            (self.fallback == Fallback::Host, "fallback", "jobs run on the host when Docker is unavailable"),
        ];
        hatches.into_iter().filter(|(used, ..)| *used && self.enabled).map(|(_, key, effect)| (key, effect))
    }

    fn check_limits(&self, docker: &mut Section) {
        let memory = self.memory;
        let pids = self.pids_limit.get();
        let floors = [
            ("memory", memory < Size(128 << 20), memory < Size(256 << 20), memory.to_string(), "256m"),
            ("pids_limit", pids < 16, pids < 64, pids.to_string(), "64"),
        ];
        for (key, too_low, tight, value, least) in floors {
            let help = format!("write `{key}: {least}` or more");
            if too_low {
                docker.conflict(key, diagnostic(format!("claude cannot run with `{key}: {value}`"), help));
            } else if tight {
                docker.warn(key, diagnostic(format!("`{key}: {value}` leaves little room for tools"), help));
            }
        }
        if self.cpus.is_some() && (self.cpu_period.is_some() || self.cpu_quota.is_some()) {
            docker.conflict(
                "cpus",
                diagnostic("`cpus` is set beside `cpu_period` or `cpu_quota`", "keep only `cpus`"),
            );
        }
    }

    fn check_network(&self, docker: &mut Section) {
        if !self.ports.is_empty() && self.egress.is_some() {
            docker.conflict(
                "ports",
                diagnostic("ports cannot be published with `egress`", "remove one of the two"),
            );
        } else if !self.ports.is_empty() && self.network != Network::Bridge {
            let message = format!("ports cannot be published with `network: {}`", self.network);
            docker.conflict("ports", diagnostic(message, "write `network: bridge`, or remove `ports`"));
        }
        if self.egress.is_some() && self.host_config.contains_key("NetworkMode") {
            let message = "`host_config.NetworkMode` would open a way around `egress`";
            docker.conflict("egress", diagnostic(message, "remove one of the two"));
        }
    }

    fn check_mounts(&self, docker: &mut Section) {
        let mut targets = Vec::new();
        let volumes = self.volumes.iter().map(|volume| ("volumes", &volume.target));
        for (key, target) in volumes.chain(self.tmpfs.iter().map(|tmpfs| ("tmpfs", &tmpfs.target))) {
            if targets.contains(&target) {
                docker.conflict(
                    key,
                    diagnostic(format!("two mounts have the target {target}"), "keep one of them"),
                );
            } else if target.to_string() == WORKSPACE {
                let help = "set `working_directory` to change what is mounted there";
                docker.conflict(key, diagnostic("/workspace is taken by the working directory", help));
            }
            targets.push(target);
        }
        if !self.enabled || self.unsafe_mounts {
            return;
        }
        for volume in &self.volumes {
            if let VolumeSource::Host(path) = &volume.source
                && let Some(exposed) = sensitive_mount(path, None)
            {
                let help = "mount something narrower, or set `docker.unsafe_mounts: true` in the fleet file";
                docker.conflict(
                    "volumes",
                    diagnostic(format!("mounting {} would expose {exposed}", path.display()), help),
                );
            }
        }
    }
}

fn variable(name: &str, field: Field) -> Option<String> {
    if !is_variable_name(name) {
        field.error(diagnostic(format!("`{name}` is not a variable name"), "use letters, digits and `_`"));
    }
    let value: String = field.read()?;
    if name == BASE_URL && !value.is_empty() {
        field.check(http_url(&value))?;
    }
    Some(value)
}

fn label(name: &str, field: Field) -> Option<String> {
    if name.starts_with("drover.") {
        field.error(diagnostic(
            format!("the label `{name}` is reserved"),
            "use a name that does not start with `drover.`",
        ));
    }
    field.read()
}

/// Swarm takes an unknown key without a word, and then finds no node.
fn constraint(text: &str) -> Result<String, Diagnostic> {
    let is_made_of = |text: &str, signs: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    };
    let is_key = |key: &str| {
        let label = ["node.labels.", "engine.labels."].iter().find_map(|prefix| key.strip_prefix(prefix));
        CONSTRAINT_KEYS.contains(&key) || label.is_some_and(|name| is_made_of(name, "-_."))
    };
    let is_valid = |key: &str, value: &str| match key {
        "node.role" => ["manager", "worker"].contains(&value),
        _ => is_key(key) && is_made_of(value, r" :-_.*()?+[]\^$|/"),
    };
    match text.split_once("==").or(text.split_once("!=")) {
        Some((key, value)) if is_valid(&key.trim().to_lowercase(), &value.trim().to_lowercase()) => {
            Ok(text.into())
        }
        _ => Err(diagnostic(
            format!("`{text}` is not a constraint"),
            format!(
                "write KEY==VALUE or KEY!=VALUE, with node.labels.NAME, engine.labels.NAME, {}; a role is `manager` or `worker`, and a value has no comma",
                CONSTRAINT_KEYS.join(", ")
            ),
        )),
    }
}

pub(super) fn folder_in_workspace(text: &str) -> Result<PathBuf, Diagnostic> {
    let path: PathBuf = Path::new(text).components().filter(|part| *part != Component::CurDir).collect();
    if path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_))) {
        return Ok(path);
    }
    Err(diagnostic(
        format!("`{text}` is not a folder in the workspace"),
        "write a relative path like `node_modules`",
    ))
}
