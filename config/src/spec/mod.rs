//! What a loaded config is made of. Each type reads itself, and serializes with the keys that it is
//! written with.

mod agent;
mod api_variables;
mod billing;
mod chat;
mod checkout;
mod claude;
mod cluster;
mod container_gaps;
mod container_variables;
mod credential;
mod docker;
mod docker_syntax;
mod egress;
mod fleet;
mod hooks;
mod http_url;
mod name;
mod output_schema;
mod placement;
mod publish;
mod repository;
mod retry;
mod runtime;
mod schedule;
mod schema_dialect;
mod shared_folders;
mod stage;
mod verify;
mod webhook_filter;
mod work_source;
mod workspace_gaps;

pub use agent::{Agent, Approvals, OnUsageLimit, Session, SessionMode};
pub use api_variables::SecretKind;
pub use billing::Billing;
pub use chat::{Bot, ChannelMode, ChatAttachments, ChatOutput, ChatService};
pub use checkout::{Checkout, Skip};
pub use claude::{ClaudeOptions, McpServer, PermissionMode, Plugin, SettingSource};
pub use cluster::{Cluster, ManagerAddress};
pub use credential::{Credential, Login, Provider};
pub use docker::{Docker, DockerAuth, Fallback, Keep, Network};
pub use docker_syntax::{
    Access, ContainerPath, ImageName, Port, Tmpfs, User, Volume, VolumeSource, sensitive_mount,
};
pub use egress::EgressRule;
pub use fleet::{Fleet, FleetSettings, Limits, Listener, RestartBudget};
pub use hooks::{Hook, HookAction, HookEvent, Hooks, Method};
pub use name::AgentName;
pub use output_schema::OutputSchema;
pub use publish::Publish;
pub use repository::Forge;
pub use retry::Retry;
pub use runtime::RuntimeKind;
pub use schedule::{Cron, Schedule, Timing, Zone};
pub use stage::{OnFailure, Stage};
pub use verify::Verify;
pub use webhook_filter::WebhookFilter;
pub use work_source::WorkSource;

pub(crate) use agent::AgentContext;
pub(crate) use api_variables::BASE_URL;
pub(crate) use docker::FLEET_ONLY_KEYS;
pub(crate) use fleet::Redact;
pub(crate) use http_url::check_url;
pub(crate) use name::Name;
