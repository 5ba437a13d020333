//! The ways in which a change of config weakens an agent's sandbox.

use std::collections::BTreeSet;

use drover_config::{Access, Agent, Docker, DockerAuth, Environment, HookAction, Network};

use super::access::ApiAccess;
use super::limits;

pub(crate) fn loosened(before: &Agent, after: &Agent, environment: &Environment) -> Vec<String> {
    let Some(old) = before.sandbox() else { return Vec::new() };
    let Some(new) = after.sandbox() else { return vec!["its jobs now run on the host".into()] };
    let reach = |docker: &Docker| {
        [Network::None, Network::Bridge, Network::Host].iter().position(|mode| *mode == docker.network)
    };
    let exposure = |auth| {
        [DockerAuth::Broker, DockerAuth::File, DockerAuth::Env].iter().position(|known| *known == auth)
    };
    let is_root = |docker: &Docker| docker.user.is_some_and(|user| user.uid == 0);
    let [old_access, new_access] = [before, after].map(|agent| ApiAccess::decide(agent, environment).ok());
    let access = old_access.zip(new_access);
    let checks = [
        (old.is_on_cluster() && !new.is_on_cluster(), "its containers now run on this machine"),
        (
            new.is_on_cluster()
                && (!old.is_on_cluster()
                    || old.constraints.iter().any(|rule| !new.constraints.contains(rule))),
            "it can run on further machines",
        ),
        (reach(new) > reach(old), "it reaches more of the network"),
        (opens_egress(old, new), "it reaches more hosts"),
        (
            access.as_ref().is_some_and(|(old, new)| exposure(new.auth) > exposure(old.auth)),
            "its credential is less well hidden",
        ),
        (
            access.is_some_and(|(old, new)| old.upstream != new.upstream),
            "its credential goes to another address",
        ),
        (is_root(new) && !is_root(old), "it runs as root"),
        (old.read_only && !new.read_only, "its root file system is writable"),
        (
            old.workspace_mode == Access::ReadOnly && new.workspace_mode != Access::ReadOnly,
            "its workspace is writable",
        ),
        (has_other_workspace(before, after), "it has another workspace"),
        (new.volumes.iter().any(|volume| !old.volumes.contains(volume)), "it has a new volume"),
        (new.ports.iter().any(|port| !old.ports.contains(port)), "it publishes a new port"),
        (
            new.memory > old.memory || new.pids_limit > old.pids_limit || cores(new) > cores(old),
            "its limits are higher",
        ),
        (old.shadow.iter().any(|folder| !new.shadow.contains(folder)), "it sees a folder that was shadowed"),
        (new.env.keys().any(|name| !old.env.contains_key(name)), "it gets a new variable"),
        (!host_commands(after).is_subset(&host_commands(before)), "a new gate or hook runs on the host"),
        (old.oci_runtime.is_some() && new.oci_runtime != old.oci_runtime, "it has another OCI runtime"),
    ];
    let is_new = |(key, _): &(&str, &str)| {
        old.escape_hatches().all(|(known, _)| known != *key)
            || (*key == "host_config" && new.host_config != old.host_config)
    };
    let hatches = new.escape_hatches().filter(is_new).map(|(_, effect)| effect);
    checks
        .into_iter()
        .filter(|(is_true, _)| *is_true)
        .map(|(_, how)| how)
        .chain(hatches)
        .map(str::to_owned)
        .collect()
}

fn has_other_workspace(before: &Agent, after: &Agent) -> bool {
    match (&before.checkout, &after.checkout) {
        (None, None) => !after.working_directory.starts_with(&before.working_directory),
        (old, new) => old.as_ref().map(|spec| &spec.repo) != new.as_ref().map(|spec| &spec.repo),
    }
}

fn cores(docker: &Docker) -> f64 {
    limits::cores(docker).unwrap_or(f64::INFINITY)
}

fn host_commands(agent: &Agent) -> BTreeSet<&String> {
    let hooks = agent.hooks.actions().filter_map(|action| match action {
        HookAction::Shell { command, .. } => Some(command),
        _ => None,
    });
    hooks.chain(agent.schedules.values().filter_map(|schedule| schedule.gate.as_ref())).collect()
}

fn opens_egress(old: &Docker, new: &Docker) -> bool {
    let mut added =
        new.egress.iter().flatten().filter(|rule| !old.egress.iter().flatten().any(|known| known == *rule));
    old.network == Network::None && added.next().is_some()
}
