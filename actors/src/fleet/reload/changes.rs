//! The difference between two configs, with the ways in which it weakens a sandbox or a check.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_config::{Agent, AgentName, Environment, Fleet, Problems};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::loosened::loosened_checks;
use crate::launcher::container::loosened;

/// What a reload changed. Keys are named without their values, which may be secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Changes {
    pub added: Vec<AgentName>,
    pub removed: Vec<AgentName>,
    pub changed: Vec<AgentChange>,
    /// Fleet-wide keys.
    pub settings: Vec<String>,
    /// Variables from `.env`.
    pub variables: Vec<String>,
    /// Those of both that a listener has read once and for all.
    pub at_next_start: Vec<String>,
    /// Variables in `.env` that have no effect, as drover's environment sets them too.
    #[serde(default)]
    pub overridden_variables: Vec<String>,
    pub warnings: Problems,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AgentChange {
    pub agent: AgentName,
    pub keys: Vec<String>,
    /// The ways in which its sandbox, its `verify`, its `publish` or its `work_source` now lets more through.
    pub loosened: Vec<String>,
    /// Those of them that do not concern the sandbox.
    #[serde(default, rename = "loosenedChecks")]
    pub(crate) loosened_checks: Vec<String>,
}

impl Changes {
    pub(super) fn between(old: &Fleet, new: &Fleet) -> Self {
        let only_in = |one: &Fleet, other: &Fleet| {
            one.agents.keys().filter(|name| !other.agents.contains_key(*name)).cloned().collect()
        };
        let change = |agent: &Arc<Agent>| {
            let before = old.agents.get(&agent.name).filter(|before| *before != agent)?;
            let keys = changed_keys(before, agent);
            let loosened_checks = loosened_checks(before, agent);
            Some(AgentChange {
                agent: agent.name.clone(),
                keys,
                loosened: [loosened(before, agent, &new.environment), loosened_checks.clone()].concat(),
                loosened_checks,
            })
        };
        let variables = |fleet| BTreeSet::from_iter(Environment::iter(fleet));
        let (before, after) = (variables(&old.environment), variables(&new.environment));
        let names: BTreeSet<_> =
            before.symmetric_difference(&after).map(|(name, _)| name.display().to_string()).collect();
        let settings = changed_keys(&old.settings, &new.settings);
        let of_listeners = settings.iter().filter(|key| {
            key.starts_with("web.")
                || ["webhooks.enabled", "webhooks.host", "webhooks.port"].contains(&key.as_str())
        });
        let token = names.iter().filter(|name| new.settings.web.secret_variables().any(|own| own == *name));
        Self {
            at_next_start: of_listeners.chain(token).cloned().collect(),
            added: only_in(new, old),
            removed: only_in(old, new),
            changed: new.agents.values().filter_map(change).collect(),
            settings,
            variables: names.into_iter().collect(),
            overridden_variables: new.overridden_variables.clone(),
            warnings: Problems::default(),
        }
    }

    /// The changes as a diff, one to a line.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.added.iter().map(|agent| format!("+ {agent}")).collect();
        lines.extend(self.removed.iter().map(|agent| format!("- {agent}")));
        for AgentChange { agent, keys, loosened, loosened_checks } in &self.changed {
            lines.push(format!("~ {agent}: {}", keys.join(", ")));
            for how in loosened {
                let what = if loosened_checks.contains(how) { "CHECKS" } else { "SANDBOX" };
                lines.push(format!("! {agent}: {what} LOOSENED: {how}"));
            }
        }
        let others = [("fleet", &self.settings), (".env", &self.variables)];
        lines.extend(
            others
                .iter()
                .filter(|(_, keys)| !keys.is_empty())
                .map(|(what, keys)| format!("~ {what}: {}", keys.join(", "))),
        );
        if !self.at_next_start.is_empty() {
            lines.push(format!("! takes effect only at the next start: {}", self.at_next_start.join(", ")));
        }
        if !self.overridden_variables.is_empty() {
            let names = self.overridden_variables.join(", ");
            lines
                .push(format!("! .env is overridden by the environment that drover was started in: {names}"));
        }
        if lines.is_empty() { vec!["nothing changed".into()] } else { lines }
    }
}

fn changed_keys<T: Serialize>(old: &T, new: &T) -> Vec<String> {
    fn walk(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
        match (old, new) {
            (Value::Object(before), Value::Object(after)) => {
                for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
                    walk(format!("{path}.{key}").trim_start_matches('.'), &old[key], &new[key], found);
                }
            }
            _ if old != new => found.push(path.to_owned()),
            _ => {}
        }
    }
    let (json, mut found) = (|spec| serde_json::to_value::<&T>(spec).unwrap_or_default(), Vec::new());
    walk("", &json(old), &json(new), &mut found);
    found
}
