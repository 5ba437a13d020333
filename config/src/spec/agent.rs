//! One agent, with every layer merged and every default filled in.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;

use super::chat::Chat;
use super::placement;
use super::runtime::Feature;
use super::{
    AgentName, Billing, Bot, ChatService, Checkout, ClaudeOptions, Docker, HookAction, Hooks, Name,
    OutputSchema, PermissionMode, Publish, Retry, RuntimeKind, Schedule, SecretKind, SettingSource, Verify,
    WorkSource, Zone,
};
use crate::environment::Environment;
use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::{Field, Section, section_schema};
use crate::schema_parts;
use crate::units::{Period, Timeout};

const CLONE_WITH_CHECKOUT: &str = "to have drover clone a repository, write `checkout`";

keyword_enum!(#[non_exhaustive] SessionMode, "a session mode" { Fresh = "fresh_per_job", Persistent = "persistent" });
keyword_enum!(#[non_exhaustive] OnUsageLimit, "a response to a usage limit" { Wait = "wait", Fail = "fail" });
keyword_enum!(#[non_exhaustive] Approvals, "a way to handle approvals" { Deny = "deny", Ask = "ask" });

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Agent {
    #[serde(rename = "name")]
    pub local_name: String,
    #[serde(rename = "qualifiedName")]
    pub name: AgentName,
    /// The sub-fleets that lead to this agent.
    #[serde(rename = "fleetPath")]
    pub fleet_path: Vec<String>,
    #[serde(rename = "configPath")]
    pub file: PathBuf,
    pub description: Option<String>,
    pub identity: IndexMap<&'static str, String>,
    /// Where gates and shell hooks run, and jobs too unless there is a `checkout`.
    pub working_directory: PathBuf,
    pub checkout: Option<Box<Checkout>>,
    pub verify: Option<Box<Verify>>,
    pub publish: Option<Box<Publish>>,
    /// `None` unless it has `poll`.
    pub work_source: Option<Box<WorkSource>>,
    pub default_prompt: Option<String>,
    pub output_schema: Option<Box<OutputSchema>>,
    pub retry: Option<Box<Retry>>,
    pub runtime: RuntimeKind,
    /// Why `runtime: auto` chose as it did.
    #[serde(rename = "runtimeReason")]
    pub runtime_reason: Option<&'static str>,
    pub billing: Billing,
    #[serde(flatten)]
    pub claude: ClaudeOptions,
    pub timeout: Timeout,
    pub stall_timeout: Timeout,
    pub session: Session,
    pub instances: Instances,
    pub budget: Budget,
    pub schedules: IndexMap<String, Schedule>,
    pub docker: Docker,
    pub hooks: Hooks,
    pub metadata_file: String,
    pub on_usage_limit: OnUsageLimit,
    pub approvals: Approvals,
    pub approval_timeout: Period,
    pub standby: bool,
    chat: Option<Box<Chat>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Session {
    pub mode: SessionMode,
    /// How long after its last use a session is still resumed without being asked for by id.
    pub timeout: Period,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Instances {
    pub max_concurrent: NonZeroU32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Budget {
    pub per_job_usd: Option<f64>,
    pub per_day_usd: Option<f64>,
}

/// What an agent takes from where it stands in the fleet.
pub(crate) struct AgentContext<'a> {
    pub file: &'a Path,
    pub fleet_path: &'a [String],
    pub zone: &'a Zone,
    /// Whether the host has a subscription's token or login.
    pub has_subscription: bool,
}

impl Agent {
    /// The `docker` block, if it is switched on.
    pub fn sandbox(&self) -> Option<&Docker> {
        self.docker.enabled.then_some(&self.docker)
    }

    /// Its bots, of which it has at most one on each service.
    pub fn bots(&self) -> impl Iterator<Item = &Bot> {
        self.chat.iter().flat_map(|chat| chat.bots())
    }

    pub fn bot(&self, service: ChatService) -> Option<&Bot> {
        self.bots().find(|bot| bot.service == service)
    }

    /// As [`Self::bots`], with those that stay off because they have a mistake.
    pub fn written_bots(&self) -> impl Iterator<Item = &Bot> {
        self.chat.iter().flat_map(|chat| chat.written_bots())
    }

    /// The token for its repository, if that is set.
    pub fn forge_token<'a>(&self, environment: &'a Environment) -> Option<&'a str> {
        let name = self.checkout.as_ref()?.token_env.as_ref()?;
        environment.get(name).map(str::trim).filter(|token| !token.is_empty())
    }

    /// Its tokens for forges and bots, which only drover is to hold, each after the key that it is for.
    pub(crate) fn private_tokens<'a>(
        &'a self,
        environment: &'a Environment,
    ) -> impl Iterator<Item = (&'static str, &'a str)> {
        let of_source = self.work_source.as_ref().and_then(|source| source.token(environment));
        let tokens = [("checkout", self.forge_token(environment)), ("work_source", of_source)];
        let of_bots =
            self.chat.iter().flat_map(|chat| chat.tokens(environment)).map(|token| ("chat", Some(token)));
        let tokens = tokens.into_iter().chain(of_bots).filter_map(|(key, token)| Some((key, token?.trim())));
        tokens.filter(|(_, token)| !token.is_empty())
    }

    pub(super) fn loads(&self, source: SettingSource) -> bool {
        self.claude.setting_sources.as_ref().is_none_or(|sources| sources.contains(&source))
    }

    pub(crate) fn read(field: Field, context: &AgentContext) -> Option<Self> {
        field.section(|agent| Self::from_keys(agent, context))
    }

    fn from_keys(agent: &mut Section, context: &AgentContext) -> Option<Self> {
        let name = agent.require("name", "my-agent").map(|Name(name)| name);
        let local_name = name.clone().unwrap_or_default();
        let approvals = agent.get("approvals").unwrap_or(Approvals::Deny);
        let standby = agent.or_default("standby");
        let mut used = Vec::new();
        if approvals == Approvals::Ask {
            used.push(Feature::Approvals);
        }
        if standby {
            used.push(Feature::Standby);
        }
        let (session, session_max_turns) = agent.section("session", Session::read);
        let persistent = session.mode == SessionMode::Persistent;
        let has_checkout = agent.field("checkout").is_some();
        let docker = agent.section("docker", |docker| {
            placement::settle(Docker::read(docker, persistent), docker, has_checkout)
        });
        let billing = agent.get("billing").unwrap_or(Billing::Auto);
        let has_own_token =
            docker.enabled && docker.variable(SecretKind::SubscriptionToken.variable()).is_some();
        let (runtime, runtime_reason) =
            RuntimeKind::choose(agent, &used, billing, context.has_subscription || has_own_token);
        let schedule = |name: &str, field: Field| {
            if name.trim().is_empty() || name.contains(char::is_control) {
                field.error(diagnostic(
                    format!("{name:?} cannot name a schedule"),
                    "write a name like `daily`",
                ));
            }
            Schedule::read(field, context.zone, persistent)
        };
        let checkout = with_short_form(agent, "checkout", schema_parts::text, Checkout::read);
        let spec = Self {
            name: [context.fleet_path, std::slice::from_ref(&local_name)].concat().join(".").as_str().into(),
            local_name,
            fleet_path: context.fleet_path.to_vec(),
            file: context.file.to_owned(),
            description: agent.get("description"),
            identity: agent.section("identity", |identity| {
                ["name", "role", "personality"]
                    .into_iter()
                    .filter_map(|key| Some((key, identity.get(key)?)))
                    .collect()
            }),
            working_directory: agent
                .field_with_schema("working_directory", || {
                    schema_parts::either(
                        schema_parts::text(),
                        section_schema(|field| drop(working_directory(field))),
                    )
                })
                .and_then(working_directory)
                .unwrap_or_else(|| context.file.with_file_name("").components().collect()),
            work_source: WorkSource::read(agent, checkout.as_deref()).map(Box::new),
            checkout,
            verify: with_short_form(agent, "verify", schema_parts::text, Verify::read),
            publish: with_short_form(agent, "publish", Publish::short_form_schema, Publish::read),
            default_prompt: agent.get("default_prompt"),
            output_schema: agent.get("output_schema").map(Box::new),
            retry: agent
                .field_with_schema("retry", || section_schema(|field| drop(Retry::read(field))))
                .and_then(Retry::read)
                .map(Box::new),
            runtime,
            runtime_reason,
            billing,
            claude: ClaudeOptions::read(agent, runtime, session_max_turns),
            timeout: agent.get("timeout").unwrap_or(Timeout(Some(Period::seconds(2 * 3600)))),
            stall_timeout: agent.get("stall_timeout").unwrap_or(Timeout(Some(Period::seconds(15 * 60)))),
            session,
            instances: agent.section("instances", |instances| Instances {
                max_concurrent: instances.get("max_concurrent").unwrap_or(NonZeroU32::MIN),
            }),
            budget: agent.section("budget", Budget::read),
            schedules: agent
                .field_with_schema("schedules", || {
                    schema_parts::map(section_schema(|field| drop(schedule("any", field))))
                })
                .and_then(|field| field.named(schedule))
                .unwrap_or_default(),
            docker,
            hooks: agent.section("hooks", Hooks::read),
            metadata_file: agent.get("metadata_file").unwrap_or_else(|| "metadata.json".into()),
            on_usage_limit: agent.get("on_usage_limit").unwrap_or(OnUsageLimit::Wait),
            approvals,
            approval_timeout: agent.get("approval_timeout").unwrap_or(Period::seconds(3600)),
            standby,
            chat: Chat::read(agent).map(Box::new),
        };
        agent.alias("workspace", "working_directory");
        spec.warn_of_unused_keys(agent);
        spec.check_checkout(agent);
        spec.check_cluster(agent);
        spec.check_private_tokens(agent);
        name.map(|_| spec)
    }

    fn check_checkout(&self, agent: &mut Section) {
        if let Some(publish) = &self.publish {
            publish.check(agent, self.checkout.as_deref());
        }
        if self.checkout.is_none() {
            return;
        }
        if self.standby {
            let message = "a `claude` cannot be started ahead in a clone that does not exist yet";
            agent.conflict("standby", diagnostic(message, "remove `standby` or `checkout`"));
        }
        if let Some(docker) = self.sandbox() {
            Checkout::check_mounts(agent, docker);
        }
    }

    fn check_cluster(&self, agent: &mut Section) {
        if !self.docker.is_on_cluster() {
            return;
        }
        if self.standby {
            let message = "on a cluster, no `claude` is started ahead of its job";
            agent.conflict(
                "standby",
                diagnostic(message, "remove `standby`, or write `docker.placement: local`"),
            );
        }
        let is_copied = |path: &Path| self.checkout.is_none() && path.starts_with(&self.working_directory);
        for plugin in self.claude.plugins.iter().filter(|plugin| !is_copied(&plugin.path)) {
            let message = format!("a job on a cluster cannot see the plugin {}", plugin.path.display());
            let help = "keep it in the `working_directory` of an agent without `checkout`, or remove it";
            agent.conflict("plugins", diagnostic(message, help));
        }
        // Any other path may well be the image's.
        let is_users =
            |path: &&Path| self.file.parent().is_some_and(|folder| path.starts_with(folder)) && path.exists();
        let words =
            self.claude.mcp_servers.values().flat_map(|server| server.command.iter().chain(&server.args));
        for path in words.map(Path::new).filter(is_users).filter(|path| !is_copied(path)) {
            let message = format!("a job on a cluster cannot see {}", path.display());
            agent.conflict(
                "mcp_servers",
                diagnostic(message, "put it in the image, or in the `working_directory`"),
            );
        }
    }

    fn check_private_tokens(&self, agent: &mut Section) {
        let Some(field) = ["checkout", "work_source", "chat"].into_iter().find_map(|key| agent.field(key))
        else {
            return;
        };
        for (section, name, value) in self.named_values() {
            if (section == "docker.env" || section.starts_with("mcp_servers."))
                && let Some((key, _)) =
                    self.private_tokens(field.environment).find(|(_, token)| value.contains(token))
            {
                let message =
                    format!("`{section}.{name}` would hand the job the token that only drover is to hold");
                let problem = diagnostic(message, "remove it, or give the job a token of its own");
                // 0.1 loaded this beside `chat`.
                if key == "chat" { agent.warn(key, problem) } else { agent.conflict(key, problem) }
            }
        }
    }

    fn warn_of_unused_keys(&self, agent: &mut Section) {
        agent.ignore("repo", CLONE_WITH_CHECKOUT);
        if self.approvals == Approvals::Deny && !self.hooks.on_approval.is_empty() {
            agent.warn(
                "hooks",
                diagnostic(
                    "`on_approval` hooks never run with `approvals: deny`",
                    "write `approvals: ask`, or remove them",
                ),
            );
        }
        if self.approvals == Approvals::Ask
            && matches!(
                self.claude.permission_mode,
                PermissionMode::BypassPermissions | PermissionMode::DontAsk
            )
        {
            agent.ignore(
                "approvals",
                &format!("`permission_mode: {}` never asks", self.claude.permission_mode),
            );
        }
    }

    /// The variables that this agent's config names as drover's own secrets.
    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = &String> {
        let of_checkout = self.checkout.iter().flat_map(|checkout| &checkout.token_env);
        let of_source = self.work_source.iter().map(|source| &source.auth.token_env);
        let of_chat = self.chat.iter().flat_map(|chat| chat.token_variables());
        self.hooks.token_variables().chain(of_chat).chain(of_checkout).chain(of_source)
    }

    /// The named values in this agent's config that may hold secrets, each after the section that it is in.
    pub(crate) fn named_values(&self) -> Vec<(String, &str, &str)> {
        let mut maps = vec![("docker.env".to_owned(), &self.docker.env)];
        let mut values = Vec::new();
        for (name, server) in &self.claude.mcp_servers {
            let section = format!("mcp_servers.{name}");
            maps.extend([
                (format!("{section}.env"), &server.env),
                (format!("{section}.headers"), &server.headers),
            ]);
            // Both `--token=value` and `--token value`.
            let joined = server.args.iter().filter_map(|argument| argument.split_once('='));
            let apart = server
                .args
                .windows(2)
                .map(|pair| (pair[0].as_str(), pair[1].as_str()))
                .filter(|(flag, _)| !flag.contains('='));
            let flags = joined.chain(apart).filter(|(flag, _)| flag.starts_with('-'));
            values.extend(flags.map(|(flag, value)| (section.clone(), flag, value)));
            values.extend(server.args.iter().map(|argument| (section.clone(), "args", argument.as_str())));
            values.extend(server.url.as_deref().map(|url| (section, "url", url)));
        }
        for (index, action) in self.hooks.actions().enumerate() {
            match action {
                HookAction::Webhook { url, headers, .. } => {
                    maps.push((format!("hooks.{index}.headers"), headers));
                    values.push((format!("hooks.{index}"), "url", url));
                }
                HookAction::Shell { command, .. } => {
                    values.push((format!("hooks.{index}"), "command", command))
                }
                HookAction::Discord { .. } | HookAction::Slack { .. } => {}
            }
        }
        for (name, schedule) in &self.schedules {
            values.extend(schedule.gate.as_deref().map(|gate| (format!("schedules.{name}"), "gate", gate)));
        }
        let setup = self.checkout.as_ref().and_then(|checkout| checkout.setup.as_deref());
        values.extend(setup.map(|command| ("checkout".into(), "setup", command)));
        values
            .extend(self.verify.as_ref().map(|verify| ("verify".into(), "command", verify.command.as_str())));
        for (section, map) in maps {
            values.extend(map.iter().map(|(name, value)| (section.clone(), name.as_str(), value.as_str())));
        }
        values
    }
}

impl Session {
    fn read(session: &mut Section) -> (Self, Option<NonZeroU32>) {
        session.ignore("model", "the agent's `model` decides");
        let mode = session.get("mode").unwrap_or(SessionMode::Fresh);
        let timeout = session.get("timeout").unwrap_or(Period::seconds(24 * 3600));
        (Self { mode, timeout }, session.get("max_turns"))
    }
}

impl Budget {
    fn read(budget: &mut Section) -> Self {
        Self { per_job_usd: budget.get("per_job_usd"), per_day_usd: budget.get("per_day_usd") }
    }
}

/// Reads a section that may also be written as a single value, which its layer has already made a map of.
fn with_short_form<T>(
    agent: &mut Section,
    key: &'static str,
    short_form: fn() -> serde_json::Value,
    read: fn(Field) -> Option<T>,
) -> Option<Box<T>> {
    let schema = || schema_parts::either(short_form(), section_schema(|field| drop(read(field))));
    agent.field_with_schema(key, schema).and_then(read).map(Box::new)
}

fn working_directory(field: Field) -> Option<PathBuf> {
    if !field.is_map() {
        return field.read();
    }
    field.section(|directory| {
        for key in ["auto_clone", "clone_depth", "default_branch"] {
            directory.ignore(key, CLONE_WITH_CHECKOUT);
        }
        directory.require("root", "./workspace")
    })
}
