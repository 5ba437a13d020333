//! The layers of an agent's config: `defaults`, its own file and `overrides`.

use std::rc::Rc;

use crate::problem::{Report, diagnostic};
use crate::read::Field;
use crate::spec::{Agent, AgentContext, FLEET_ONLY_KEYS};
use crate::tree::{Entries, Entry, Node, Value};

/// Gives the layer's keys their current spelling, and checks the values that it holds.
///
/// A value that a higher layer replaces is still checked, so it is no surprise on the day it applies.
pub(super) fn prepare(field: Field, context: &AgentContext) -> Node {
    let mut layer = field.node.clone();
    rename_old_keys(&mut layer, field.report);
    expand_short_forms(&mut layer);
    field.report.for_layer(|| Agent::read(field.at(&layer), context));
    layer
}

/// A layer that sets `key` alone.
pub(super) fn of_one_key(key: &str, node: &Node) -> Node {
    let entry = Entry { key: node.origin.clone(), node: node.clone() };
    Node { origin: node.origin.clone(), value: Value::Map(Rc::new(Entries::from([(key.into(), entry)]))) }
}

pub(super) fn refuse_name(defaults: &Node, report: &Report) {
    if let Some(name) = defaults.entries().and_then(|entries| entries.get("name")) {
        report
            .error(&name.key, diagnostic("`name` cannot have a default", "name each agent in its own file"));
    }
}

pub(super) fn refuse_fleet_only_keys(agent_file: &Node, report: &Report) {
    let docker = agent_file.entries().and_then(|entries| entries.get("docker")?.node.entries());
    for (key, entry) in
        docker.into_iter().flatten().filter(|(key, _)| FLEET_ONLY_KEYS.contains(&key.as_ref()))
    {
        let help = "move it to the fleet file, under `defaults.docker` or this agent's `overrides.docker`";
        report.error(&entry.key, diagnostic(format!("an agent file may not set `docker.{key}`"), help));
    }
}

fn rename_old_keys(layer: &mut Node, report: &Report) {
    let Some(entries) = layer.entries_mut() else { return };
    if let Some(old) = entries.get("workspace") {
        report.warn(&old.key, diagnostic("`workspace` is an old spelling", "write `working_directory`"));
    }
    rename(entries, "workspace", "working_directory");
    if let Some(docker) = nested(entries, "docker") {
        rename(docker, "base_image", "image");
    }
    let schedules = nested(entries, "schedules").into_iter().flat_map(|schedules| schedules.values_mut());
    for schedule in schedules.filter_map(|schedule| schedule.node.entries_mut()) {
        rename(schedule, "expression", "cron");
    }
}

/// Makes a map of each section that is written as a single value, so that it merges with the other layers.
fn expand_short_forms(layer: &mut Node) {
    for (section, key) in [("checkout", "repo"), ("verify", "command"), ("publish", "as")] {
        if let Some(entry) = layer.entries_mut().and_then(|entries| entries.get_mut(section))
            && entry.node.entries().is_none()
            && !entry.node.is_null()
        {
            entry.node = of_one_key(key, &entry.node);
        }
    }
}

fn nested<'a>(entries: &'a mut Entries, key: &str) -> Option<&'a mut Entries> {
    entries.get_mut(key)?.node.entries_mut()
}

/// Renames a key. Where both spellings are written, the new one wins.
fn rename(entries: &mut Entries, old: &str, new: &str) {
    if let Some(entry) = entries.shift_remove(old) {
        entries.entry(new.into()).or_insert(entry);
    }
}
