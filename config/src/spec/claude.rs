//! The agent keys that become options of `claude`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::RuntimeKind;
use super::http_url::http_url;
use crate::macros::keyword_enum;
use crate::problem::{Diagnostic, diagnostic};
use crate::read::{Field, Read, Section, section_schema};
use crate::schema_parts;

keyword_enum!(#[non_exhaustive] PermissionMode, "a permission mode that claude accepts" {
    Default = "default",
    AcceptEdits = "acceptEdits",
    BypassPermissions = "bypassPermissions",
    Plan = "plan",
    DontAsk = "dontAsk",
    Auto = "auto",
});

keyword_enum!(#[non_exhaustive] SettingSource, "a setting source" { User = "user", Project = "project", Local = "local" });

keyword_enum!(Transport, "an MCP transport" { Stdio = "stdio", Sse = "sse", Http = "http", StreamableHttp = "streamable-http" });

keyword_enum!(PluginKind, "a kind of plugin" { Local = "local" });

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClaudeOptions {
    pub model: Option<String>,
    pub max_turns: Option<NonZeroU32>,
    pub permission_mode: PermissionMode,
    pub system_prompt: Option<String>,
    pub append_system_prompt: Option<String>,
    /// The tools that are available. An empty list leaves every tool available.
    pub tools: Vec<String>,
    pub allowed_tools: Vec<String>,
    pub denied_tools: Vec<String>,
    pub setting_sources: Option<Vec<SettingSource>>,
    pub mcp_servers: IndexMap<String, McpServer>,
    pub plugins: Vec<Plugin>,
}

/// An MCP server. It serializes as an entry of Claude Code's `mcpServers`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct McpServer {
    #[serde(rename = "type")]
    transport: Transport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub env: IndexMap<String, String>,
    /// The server's working directory. Claude Code ignores this key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub(crate) headers: IndexMap<String, String>,
    /// The time limit for one tool call, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    always_load: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plugin {
    pub path: PathBuf,
    pub skip_mcp_discovery: bool,
}

impl ClaudeOptions {
    pub(super) fn read(
        agent: &mut Section,
        runtime: RuntimeKind,
        session_max_turns: Option<NonZeroU32>,
    ) -> Self {
        let tools: Option<Vec<String>> = agent.get("tools");
        if tools.as_ref().is_some_and(Vec::is_empty) {
            let help = "list the tools to keep, or use `denied_tools`";
            agent.warn("tools", diagnostic("an empty `tools` list leaves every tool available", help));
        }
        for key in ["tools", "allowed_tools", "denied_tools"] {
            let names: Vec<String> = agent.or_default(key);
            if let Some(rule) = names.iter().find(|rule| rule.contains('(') && !rule.contains(')')) {
                let message = format!("the bracket in `{rule}` is not closed");
                agent.warn(key, diagnostic(message, "put a rule that holds a comma in quotes"));
            }
            if let Some(name) = names.iter().find(|name| {
                name.starts_with(char::is_lowercase) && !name.starts_with("mcp__") && *name != "default"
            }) {
                agent.warn(
                    key,
                    diagnostic(
                        format!("`{name}` names no tool"),
                        "tools begin with a capital, as `Bash` does, or with `mcp__`",
                    ),
                );
            }
        }
        let mut text = |key| agent.get(key).filter(|text: &String| !text.trim().is_empty());
        Self {
            model: text("model").map(|model| model.trim().to_owned()),
            system_prompt: text("system_prompt"),
            append_system_prompt: text("append_system_prompt"),
            max_turns: agent.get("max_turns").or(session_max_turns),
            permission_mode: agent.get("permission_mode").unwrap_or(PermissionMode::AcceptEdits),
            tools: tools.unwrap_or_default(),
            allowed_tools: agent.or_default("allowed_tools"),
            denied_tools: agent.or_default("denied_tools"),
            setting_sources: agent.get("setting_sources").or_else(|| default_setting_sources(runtime)),
            mcp_servers: agent.or_default("mcp_servers"),
            plugins: agent.or_default("plugins"),
        }
    }
}

/// The setting sources that herdctl uses by default. `None` leaves the choice to `claude`, which loads all
/// three.
fn default_setting_sources(runtime: RuntimeKind) -> Option<Vec<SettingSource>> {
    match runtime {
        RuntimeKind::Sdk => Some(vec![SettingSource::Project]),
        RuntimeKind::Cli => None,
    }
}

impl Read for McpServer {
    fn schema() -> Value {
        section_schema(|field| drop(Self::read(field)))
    }

    fn read(field: Field) -> Option<Self> {
        field.section(|server| {
            let implied = if server.field("url").is_some() { Transport::Http } else { Transport::Stdio };
            let transport = server.get("type").unwrap_or(implied);
            let (needed, example) = match transport {
                Transport::Stdio => ("command", "./server"),
                Transport::Sse | Transport::Http | Transport::StreamableHttp => {
                    ("url", "https://example.com/mcp")
                }
            };
            server.require::<String>(needed, example);
            let unused_keys: &[_] = if transport == Transport::Stdio {
                &["url", "headers"]
            } else {
                &["command", "args", "env", "cwd"]
            };
            server.get::<String>("description");
            // A path with a space in it has a slash before that.
            let program: Option<String> = server.get("command");
            if program.is_some_and(|text| text.split_once(' ').is_some_and(|(first, _)| !first.contains('/')))
            {
                let help = "write only the program here, and the rest under `args`";
                server.warn("command", diagnostic("the command holds a space, and no shell reads it", help));
            }
            for key in unused_keys {
                server.ignore(key, &format!("the server is of `type: {transport}`"));
            }
            Some(Self {
                transport,
                command: server.field("command").and_then(|field| field.parse(|text| command(field, text))),
                args: server.or_default("args"),
                env: server.or_default("env"),
                cwd: server.get("cwd").filter(|_| transport == Transport::Stdio),
                url: server.field("url").and_then(|field| field.parse(http_url)),
                headers: server.or_default("headers"),
                timeout: server.get("timeout"),
                always_load: server.get("alwaysLoad"),
            })
        })
    }
}

/// Resolves the path of a server's program. A bare name is left for PATH to find.
fn command(field: Field, text: &str) -> Result<String, Diagnostic> {
    if text.contains('/') {
        Ok(field.resolve(text)?.to_string_lossy().into_owned())
    } else {
        Ok(text.to_owned())
    }
}

impl Read for Plugin {
    fn schema() -> Value {
        schema_parts::either(schema_parts::text(), section_schema(|field| drop(Self::read(field))))
    }

    fn read(field: Field) -> Option<Self> {
        if !field.is_map() {
            return Some(Self { path: field.read()?, skip_mcp_discovery: false });
        }
        field.section(|plugin| {
            plugin.get::<PluginKind>("type");
            let skip_mcp_discovery = plugin.or_default("skipMcpDiscovery");
            Some(Self { path: plugin.require("path", "./my-plugin")?, skip_mcp_discovery })
        })
    }
}
