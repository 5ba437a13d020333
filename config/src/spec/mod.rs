//! What a loaded config is made of. Each type reads itself, and serializes with the keys that it is
//! written with.

mod agent;
mod claude;
mod credential;
mod docker;
mod docker_syntax;
mod egress;
mod fleet;
mod hooks;
mod name;
mod runtime;
mod schedule;

pub use agent::{Agent, Approvals, Billing, OnUsageLimit, Session, SessionMode};
pub use claude::{ClaudeOptions, McpServer, PermissionMode, Plugin, SettingSource};
pub use credential::{Credential, Login, Provider, SecretKind};
pub use docker::{Access, Docker, DockerAuth, Fallback, Keep, Network};
pub use docker_syntax::{ContainerPath, ImageName, Port, Tmpfs, User, Volume, VolumeSource, sensitive_mount};
pub use egress::EgressRule;
pub use fleet::{Fleet, FleetSettings, Limits, Listener, Redact, RestartBudget};
pub use hooks::{Hook, HookAction, HookEvent, Hooks, Method};
pub use name::AgentName;
pub use runtime::RuntimeKind;
pub use schedule::{Cron, Schedule, Timing, Zone};

pub(crate) use agent::AgentContext;
pub(crate) use claude::check_url;
pub(crate) use credential::BASE_URL;
pub(crate) use docker::FLEET_ONLY_KEYS;
pub(crate) use name::Name;
