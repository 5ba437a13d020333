//! What is to happen after a job, or when it waits for a person.

use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::http_url::http_url;
use crate::macros::keyword_enum;
use crate::problem::diagnostic;
use crate::read::{Field, Read, Section, section_schema};
use crate::units::Period;

keyword_enum!(HookType, "a type of hook" { Shell = "shell", Webhook = "webhook", Discord = "discord", Slack = "slack" });

keyword_enum!(#[non_exhaustive] Method, "a method for a webhook" { Post = "POST", Put = "PUT" });

keyword_enum!(#[non_exhaustive] HookEvent, "a hook event" {
    Completed = "completed",
    Failed = "failed",
    Timeout = "timeout",
    Cancelled = "cancelled",
    Approval = "approval",
});

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Hooks {
    pub after_run: Vec<Hook>,
    pub on_error: Vec<Hook>,
    pub on_approval: Vec<Hook>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Hook {
    #[serde(flatten)]
    pub action: HookAction,
    pub name: Option<String>,
    pub continue_on_error: bool,
    pub on_events: Vec<HookEvent>,
    pub when: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum HookAction {
    Shell { command: String, timeout: Period },
    Webhook { url: String, method: Method, headers: IndexMap<String, String>, timeout: Period },
    Discord { channel_id: String, bot_token_env: String },
    Slack { channel_id: String, bot_token_env: String },
}

impl Hooks {
    pub(super) fn read(hooks: &mut Section) -> Self {
        use HookEvent::*;
        let mut list = |key, possible: &[HookEvent]| {
            let list: Vec<Hook> = hooks.or_default(key);
            let never_runs = |hook: &Hook| {
                !hook.on_events.is_empty() && !hook.on_events.iter().any(|event| possible.contains(event))
            };
            if list.iter().any(never_runs) {
                let words: Vec<_> = possible.iter().map(ToString::to_string).collect();
                let help = format!("its `on_events` must hold one of these: {}", words.join(", "));
                hooks.warn(key, diagnostic(format!("a hook under `{key}` can never run"), help));
            }
            list
        };
        Self {
            after_run: list("after_run", &[Completed, Failed, Timeout, Cancelled]),
            on_error: list("on_error", &[Failed, Timeout]),
            on_approval: list("on_approval", &[Approval]),
        }
    }

    /// The variables that hold the tokens for Slack and Discord.
    pub(super) fn token_variables(&self) -> impl Iterator<Item = &String> {
        self.actions().filter_map(|action| match action {
            HookAction::Discord { bot_token_env, .. } | HookAction::Slack { bot_token_env, .. } => {
                Some(bot_token_env)
            }
            _ => None,
        })
    }

    pub fn actions(&self) -> impl Iterator<Item = &HookAction> {
        self.after_run.iter().chain(&self.on_error).chain(&self.on_approval).map(|hook| &hook.action)
    }
}

impl Read for Hook {
    fn schema() -> Value {
        section_schema(|field| drop(Self::read(field)))
    }

    fn read(field: Field) -> Option<Self> {
        field.section(|hook| {
            let action = HookAction::read(hook);
            let name = hook.get("name");
            let when: Option<String> = hook.get("when");
            if when.as_deref().is_some_and(|path| !is_payload_path(path)) {
                let help = "write a dotted path, such as `metadata.urgent`; it takes no operators";
                hook.warn(
                    "when",
                    diagnostic("this `when` names nothing in the payload, so the hook never runs", help),
                );
            }
            let continue_on_error = hook.get("continue_on_error").unwrap_or(true);
            let on_events = hook.or_default("on_events");
            Some(Self { action: action?, name, continue_on_error, on_events, when })
        })
    }
}

fn is_payload_path(path: &str) -> bool {
    let root = path.split('.').next().unwrap_or_default();
    ["event", "job", "agent", "result", "metadata", "approval"].contains(&root)
        && !path.contains([' ', '=', '<', '>', '!', '&', '|', '['])
}

impl HookAction {
    fn read(hook: &mut Section) -> Option<Self> {
        let Some(kind) = hook.require("type", "shell") else {
            // Without a type, there is no telling which of these are out of place.
            for key in ["command", "timeout", "url", "method", "headers", "channel_id", "bot_token_env"] {
                hook.field(key);
            }
            return None;
        };
        let action = match kind {
            HookType::Shell => {
                let timeout = timeout(hook, 30);
                Self::Shell { command: hook.require("command", "./notify.sh")?, timeout }
            }
            HookType::Webhook => {
                let timeout = timeout(hook, 10);
                let headers = hook.or_default("headers");
                let method = hook.get("method").unwrap_or(Method::Post);
                hook.require::<String>("url", "https://example.com/hook")?;
                Self::Webhook { url: hook.field("url")?.parse(http_url)?, method, headers, timeout }
            }
            HookType::Discord => {
                let token = hook.require("bot_token_env", "DISCORD_BOT_TOKEN");
                Self::Discord {
                    channel_id: hook.require("channel_id", "\"1234567890\"")?,
                    bot_token_env: token?,
                }
            }
            HookType::Slack => {
                let bot_token_env = hook.get("bot_token_env").unwrap_or_else(|| "SLACK_BOT_TOKEN".into());
                Self::Slack { channel_id: hook.require("channel_id", "C0123456789")?, bot_token_env }
            }
        };
        action.warn_if_blank(hook);
        Some(action)
    }

    /// A variable that is empty leaves a hook that can never work. In `.env`, `CHANNEL=#general` is one.
    fn warn_if_blank(&self, hook: &mut Section) {
        let (key, value, help) = match self {
            Self::Shell { command, .. } => ("command", command, "write one, or remove the hook"),
            Self::Discord { channel_id, .. } | Self::Slack { channel_id, .. } => {
                ("channel_id", channel_id, "give the channel's id; in .env, an unquoted `#` starts a comment")
            }
            Self::Webhook { .. } => return,
        };
        if value.trim().is_empty() {
            hook.warn(key, diagnostic(format!("the hook's `{key}` is empty"), help));
        }
    }
}

/// Reads a hook's `timeout`. A bare number is milliseconds, as in herdctl.
fn timeout(hook: &mut Section, default_seconds: u64) -> Period {
    let parse = |text: &str| match text.parse::<u32>() {
        Ok(milliseconds @ 1..) => Ok(Period(Duration::from_millis(milliseconds.into()))),
        _ => Period::parse(text),
    };
    if let Some(field) = hook.field("timeout")
        && let Some(text) = field.parse(|text| Ok(text.to_owned()))
        && let Ok(number @ 1..1000) = text.parse::<u32>()
    {
        let help = format!("write `{number}s`, or `{number}ms` if that is meant");
        hook.warn("timeout", diagnostic(format!("`timeout: {number}` is in milliseconds"), help));
    }
    hook.field("timeout").and_then(|field| field.parse(parse)).unwrap_or(Period::seconds(default_seconds))
}
