//! Checks each schedule's stages against the rest of the fleet, and qualifies their agents' names.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::problem::{Diagnostic, Report, diagnostic};
use crate::read::did_you_mean;
use crate::spec::{Agent, AgentName, OutputSchema};
use crate::tree::{Node, Value};

type Agents = IndexMap<AgentName, Arc<Agent>>;

/// `merged` is the tree that the agent `name` was read from.
pub(super) fn link(agents: &mut Agents, name: &AgentName, merged: &Node, report: &Report) {
    let Some(owner) = agents.get(name) else { return };
    let mut linked = Agent::clone(owner);
    for (schedule, spec) in &mut linked.schedules {
        for (index, stage) in spec.then.iter_mut().enumerate() {
            let at = |key| &written(merged, schedule, index, key).unwrap_or(merged).origin;
            match find(agents, &owner.fleet_path, &stage.agent) {
                Ok(qualified) => stage.agent = qualified,
                Err(mistake) => report.error(at("agent"), mistake),
            }
            for (key, path) in [("for_each", &stage.for_each), ("when", &stage.when)] {
                let Some(path) = path else { continue };
                match &owner.output_schema {
                    Some(schema) => {
                        doubt(schema, key, path).into_iter().for_each(|doubt| report.warn(at(key), doubt))
                    }
                    // A schema that is not valid has had its own error.
                    None if child(merged, "output_schema").is_none_or(Node::is_null) => {
                        let message = format!("`{key}` reads the output of {name}, which has none");
                        report.error(at(key), diagnostic(message, "give that agent an `output_schema`"));
                    }
                    None => {}
                }
            }
        }
    }
    agents.insert(name.clone(), Arc::new(linked));
}

/// What the schema says against the `path` that a stage has under `key`.
fn doubt(schema: &OutputSchema, key: &str, path: &str) -> Option<Diagnostic> {
    Some(match (schema.type_at(path), key) {
        (Err(unknown), _) => diagnostic(
            format!("`output_schema` has no `{unknown}`, so `{path}` may lead nowhere"),
            "begin with one of its `properties`, and use `length` for the size of a list",
        ),
        (Ok(Some("array")), "when") => diagnostic(
            format!("`{path}` is true even if that list is empty"),
            format!("write `{path}.length`"),
        ),
        (Ok(Some(kind)), "for_each") if kind != "array" => {
            diagnostic(format!("`{path}` is of the type {kind}, and not a list"), "name a list in the output")
        }
        _ => return None,
    })
}

/// Looks for the agent in the sub-fleet at `fleet_path`, and then in each fleet around that.
fn find(agents: &Agents, fleet_path: &[String], name: &str) -> Result<AgentName, Diagnostic> {
    let within = |depth: usize| [&fleet_path[..depth], &[name.to_owned()]].concat().join(".");
    let found = (0..=fleet_path.len()).rev().find_map(|depth| agents.get(within(depth).as_str()));
    found.map(|agent| agent.name.clone()).ok_or_else(|| {
        let help = did_you_mean(name, &agents.keys().map(|name| &**name).collect::<Vec<_>>())
            .unwrap_or_else(|| "add it to the fleet file's `agents`".into());
        diagnostic(format!("the fleet has no agent `{name}`"), help)
    })
}

/// Where a stage's key is written.
fn written<'a>(agent: &'a Node, schedule: &str, index: usize, key: &str) -> Option<&'a Node> {
    let then = ["schedules", schedule, "then"].into_iter().try_fold(agent, child)?;
    let Value::List(stages) = &then.value else { return None };
    let names_agent = |stage: &&Node| child(stage, "agent").is_some_and(|agent| !agent.is_null());
    child(stages.iter().filter(names_agent).nth(index)?, key)
}

fn child<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    Some(&node.entries()?.get(key)?.node)
}
