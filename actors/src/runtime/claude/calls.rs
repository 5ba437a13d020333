//! The tool calls that are under way and have a time limit of their own. `claude` is silent during one,
//! however much the tool prints.

use std::collections::HashMap;
use std::time::Duration;

use drover_config::Agent;
use serde_json::Value;

use crate::launcher::Launcher;
use crate::support::text::fingerprint;

/// The most calls that are tracked. `claude` runs ten at a time, for each subagent.
const MAX_OPEN: usize = 1000;

pub(super) struct OpenCalls {
    /// Each call's limit, by the fingerprint of its id.
    limits: HashMap<u64, Duration>,
    bash_default: Duration,
    bash_longest: Duration,
    /// The MCP servers' limits, by how the names of their tools begin. The last is for all other servers.
    mcp_limits: Vec<(String, Duration)>,
}

impl OpenCalls {
    pub fn new(agent: &Agent, launcher: &dyn Launcher) -> Self {
        let milliseconds = |value: u32| Duration::from_millis(value.into());
        let variable = |name| launcher.variable(name)?.parse().ok().map(milliseconds);
        let bash_default = variable("BASH_DEFAULT_TIMEOUT_MS").unwrap_or(Duration::from_secs(120));
        let bash_longest = variable("BASH_MAX_TIMEOUT_MS").unwrap_or(Duration::from_secs(600));
        let servers = agent.claude.mcp_servers.iter();
        let mcp_limits = servers
            .filter_map(|(name, server)| Some((mcp_prefix(name) + "__", milliseconds(server.timeout?.get()))))
            .chain(variable("MCP_TOOL_TIMEOUT").map(|limit| ("mcp__".into(), limit)))
            .collect();
        Self {
            limits: HashMap::new(),
            bash_default,
            bash_longest: bash_longest.max(bash_default),
            mcp_limits,
        }
    }

    /// Notes the calls and the results in a message of the conversation.
    pub fn see(&mut self, message: &Value) {
        for block in message["content"].as_array().into_iter().flatten() {
            if let Some(answered) = block["tool_use_id"].as_str() {
                self.limits.remove(&fingerprint(answered));
            } else if let Some((id, limit)) = block["id"].as_str().zip(self.limit(block))
                && self.limits.len() < MAX_OPEN
            {
                self.limits.insert(fingerprint(id), limit);
            }
        }
    }

    /// How long `claude` may be silent from now on, before that counts towards a stall.
    pub fn allowed_silence(&self) -> Duration {
        self.limits.values().copied().max().unwrap_or_default()
    }

    fn limit(&self, call: &Value) -> Option<Duration> {
        match call["name"].as_str()? {
            "Bash" => {
                let asked = call["input"]["timeout"].as_u64().map(Duration::from_millis);
                Some(asked.unwrap_or(self.bash_default).min(self.bash_longest))
            }
            name => {
                self.mcp_limits.iter().find(|(start, _)| name.starts_with(start)).map(|(_, limit)| *limit)
            }
        }
    }
}

/// How `claude` names an MCP server in its tools and rules.
pub(super) fn mcp_prefix(server: &str) -> String {
    format!("mcp__{}", server.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
}
