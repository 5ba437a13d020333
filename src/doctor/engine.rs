//! Checks of the Docker engine.

use drover_actors::{EngineFacts, engine_facts};
use drover_config::{Agent, Environment};

use super::check::{Check, Reporter};
use super::version::version;

const OLDEST_ENGINE: [u32; 3] = [20, 10, 0];

pub(super) async fn check(environment: &Environment, report: Reporter<'_>) -> Option<EngineFacts> {
    let facts = match engine_facts(environment).await {
        Ok(facts) => facts,
        Err(why) => {
            report(Check::from_error_message("engine", &why));
            return None;
        }
    };
    report(match version(&facts.version) {
        // Podman's numbers are lower.
        Some(found) if ([17, 0, 0]..OLDEST_ENGINE).contains(&found) => Check::warn(
            "engine",
            format!("{} is older than drover is tested with", facts.version),
            "upgrade Docker",
        ),
        _ => Check::ok("engine", &facts.version),
    });
    if let Some(runc) = &facts.runc_version {
        report(if version(runc).is_some_and(has_known_escape) {
            Check::warn(
                "runc",
                format!(
                    "{runc} has known ways out of a container, such as CVE-2025-31133, unless your distribution has patched it"
                ),
                "upgrade to runc 1.2.8, 1.3.3 or later",
            )
        } else {
            Check::ok("runc", runc)
        });
    }
    report(match facts.missing_limits.join(", ") {
        missing if missing.is_empty() => {
            Check::ok("limits", "memory, swap, processes and CPU can be limited")
        }
        missing => Check::warn(
            "limits",
            format!("the engine cannot limit {missing}"),
            "turn those cgroup controllers on; `docker info` names them, and a rootless engine needs them delegated",
        ),
    });
    report(match facts.remaps_users {
        true => Check::ok("user namespaces", "users are remapped"),
        false => Check::warn(
            "user namespaces",
            "a user in a container is the same user on the host",
            "for one more layer, set `userns-remap` in Docker's daemon.json, or use a rootless engine",
        ),
    });
    Some(facts)
}

/// Whether a container can reach the scripted model on the host's loopback. Reports a warning if not.
pub(super) fn reaches_loopback(engine: &EngineFacts, agent: &Agent, report: Reporter) -> bool {
    if !engine.shares_kernel {
        let detail = "it cannot be proved, as an engine in a VM does not reach the scripted model";
        report(Check::warn(
            format!("sandbox of {}", agent.name),
            detail,
            format!("look around with `drover shell {}`", agent.name),
        ));
    }
    engine.shares_kernel
}

fn has_known_escape(runc: [u32; 3]) -> bool {
    runc < [1, 2, 8] || ([1, 3, 0]..[1, 3, 3]).contains(&runc)
}
