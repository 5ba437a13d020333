//! How an agent is set up, and all that it may do. No command, address or path is shortened.

use std::fmt::Display;

use anyhow::Result;
use drover_config::{Agent, Approvals, Fleet};
use serde::Serialize;
use serde_json::Value;

use crate::output::{self, BOLD, Table, excerpt, styled};

#[derive(Default, Serialize)]
pub(super) struct Facts(pub Vec<Fact>);

#[derive(Serialize)]
pub(super) struct Fact {
    name: &'static str,
    pub value: String,
}

/// The agent as `config show` has it.
pub(super) fn resolved(fleet: &Fleet, agent: &Agent) -> Value {
    let mut alone = fleet.clone();
    alone.agents.retain(|name, _| *name == agent.name);
    alone.to_json()["agents"][0].take()
}

impl Facts {
    pub fn of(fleet: &Fleet, agent: &Agent) -> Self {
        let (mut facts, keys) = (Self::default(), resolved(fleet, agent));
        facts.add_work(agent, &keys);
        facts.add_rights(agent, &keys);
        facts.add_triggers(agent, &keys);
        facts.0.iter_mut().for_each(|fact| fleet.secrets.redact_in_place(&mut fact.value));
        for fact in facts.0.iter_mut().filter(|fact| ["about", "prompt", "output"].contains(&fact.name)) {
            fact.value = excerpt(&fact.value, 200);
        }
        facts
    }

    fn add_work(&mut self, agent: &Agent, keys: &Value) {
        self.add("about", agent.description.as_ref());
        self.add("file", Some(agent.file.display()));
        let is_own = agent.file.parent().is_some_and(|folder| agent.working_directory.starts_with(folder));
        let outside = if is_own { "" } else { " (outside its own folder)" };
        self.add(
            "workspace",
            agent.checkout.is_none().then(|| format!("{}{outside}", agent.working_directory.display())),
        );
        self.add("metadata file", Some(&agent.metadata_file).filter(|file| *file != "metadata.json"));
        self.add("checkout", described(&keys["checkout"]));
        self.add("verify", agent.verify.as_ref().map(|verify| &verify.command));
        self.add("publish", described(&keys["publish"]));
        self.add("runtime", Some(agent.runtime));
        self.add("model", agent.claude.model.as_ref());
        self.add("prompt", agent.default_prompt.as_ref());
        self.add("output", agent.output_schema.as_ref().map(|schema| schema.json()));
        let retry = agent.retry.as_ref();
        self.add(
            "retry",
            retry.map(|retry| format!("{} attempts, at first {} apart", retry.attempts, retry.delay)),
        );
    }

    fn add_rights(&mut self, agent: &Agent, keys: &Value) {
        let sandbox = agent.sandbox().map(|docker| match &docker.egress {
            Some(hosts) => {
                format!(
                    "docker, {}, reaches {}",
                    docker.memory,
                    joined(hosts).unwrap_or("only the model".into())
                )
            }
            None => format!("docker, {}, network {}", docker.memory, docker.network),
        });
        self.add(
            "sandbox",
            Some(sandbox.unwrap_or("none: it runs on the host, with all your rights".into())),
        );
        if let Some(docker) = agent.sandbox() {
            let named =
                [("image", "image"), ("volumes", "volumes"), ("ports", "ports"), ("container env", "env")];
            named.into_iter().for_each(|(name, key)| self.add(name, described(&keys["docker"][key])));
            self.add("container user", described(&keys["docker"]["user"]));
            self.add("auth", described(&keys["docker"]["auth"]).filter(|auth| auth != "auto"));
            self.add("weakened by", joined(docker.escape_hatches().map(|(key, _)| key)));
        }
        let claude = &agent.claude;
        self.add("permissions", Some(claude.permission_mode));
        self.add("allowed", joined(&claude.allowed_tools));
        self.add("denied", joined(&claude.denied_tools));
        self.add("other calls", (agent.approvals == Approvals::Ask).then_some("wait for approval"));
        self.add("settings from", described(&keys["setting_sources"]));
        for (name, server) in keys["mcp_servers"].as_object().into_iter().flatten() {
            self.add("MCP server", described(server).map(|server| format!("{name}: {server}")));
        }
        self.add("plugins", joined(claude.plugins.iter().map(|plugin| plugin.path.display())));
        let budgets = [(agent.budget.per_job_usd, "job"), (agent.budget.per_day_usd, "day")];
        let budgets = budgets
            .iter()
            .filter_map(|(limit, unit)| Some(format!("{} a {unit}", output::dollars((*limit)?))));
        self.add("budget", Some(joined(budgets).unwrap_or("none of its own".into())));
        let standby = if agent.standby { ", and a standby" } else { "" };
        self.add(
            "jobs",
            Some(format!("{} at once{standby}; timeout {}", agent.instances.max_concurrent, agent.timeout)),
        );
    }

    /// What starts its jobs, and what follows them.
    fn add_triggers(&mut self, agent: &Agent, keys: &Value) {
        for (name, schedule) in &agent.schedules {
            let then: String = schedule.then.iter().map(|stage| format!(", then {}", stage.agent)).collect();
            let off = if schedule.enabled { "" } else { " (off)" };
            self.add("schedule", Some(format_args!("{name}: {}{then}{off}", schedule.timing)));
            self.add("gate, on the host", schedule.gate.as_ref());
        }
        self.add("work source", described(&keys["work_source"]));
        self.add("chat", described(&keys["chat"]));
        let hooks = keys["hooks"].as_object().into_iter().flatten();
        for (event, hook) in hooks
            .flat_map(|(event, list)| list.as_array().into_iter().flatten().map(move |hook| (event, hook)))
        {
            self.add("hook, on the host", described(hook).map(|hook| format!("{event}: {hook}")));
        }
    }

    pub fn add(&mut self, name: &'static str, value: Option<impl Display>) {
        self.0.extend(value.map(|value| Fact { name, value: value.to_string() }));
    }

    pub fn print(&self, agent: &str) -> Result<()> {
        let mut table = Table::default();
        for Fact { name, value } in &self.0 {
            table.field(name, Some(value.lines().map(output::literal).collect::<Vec<_>>().join("\n")));
        }
        output::line(styled(BOLD, agent))?;
        table.print()
    }
}

/// A part of the config on one line, without what is empty.
fn described(value: &Value) -> Option<String> {
    let nested = |value: &Value| {
        described(value).map(|text| match value {
            Value::Object(_) => format!("{{{text}}}"),
            Value::Array(_) => format!("[{text}]"),
            _ => text,
        })
    };
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => joined(items.iter().filter_map(nested)),
        Value::Object(keys) => {
            joined(keys.iter().filter_map(|(key, value)| Some(format!("{key}: {}", nested(value)?))))
        }
        _ => Some(value.to_string()),
    }
}

pub(super) fn joined(items: impl IntoIterator<Item: ToString>) -> Option<String> {
    Some(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
        .filter(|text| !text.is_empty())
}
