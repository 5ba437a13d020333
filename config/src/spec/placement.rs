//! What `docker.placement: cluster` rules out.

use super::docker::{Docker, Fallback, Keep, Network, Placement};
use super::docker_syntax::Access;
use crate::problem::diagnostic;
use crate::read::Section;

/// The user of drover's worker, whom a locked network lets out.
const WORKER_UID: u32 = 65533;

/// Reports the keys that cannot work where the container is placed, and sets those that have only one value there.
pub(super) fn settle(mut spec: Docker, docker: &mut Section, has_checkout: bool) -> Docker {
    if spec.placement == Placement::Local {
        docker.ignore("constraints", "only `placement: cluster` has nodes to choose from");
    }
    if !spec.is_on_cluster() {
        return spec;
    }
    let needs_writing =
        !has_checkout && docker.field("workspace_mode").is_some() && spec.workspace_mode == Access::ReadWrite;
    let impossible = [
        ("volumes", !spec.volumes.is_empty(), "nodes share no disk with this machine, or with each other"),
        ("ports", !spec.ports.is_empty(), "a job can be on any node"),
        (
            "tmpfs",
            !spec.tmpfs.is_empty(),
            "Swarm takes no options for one, and /tmp and the home are writable",
        ),
        ("cpus", spec.cpus.is_some_and(|cpus| cpus < 0.01), "Docker gives no less than 0.01"),
        ("network", spec.network == Network::Host, "a job would have its node's own network"),
        ("privileged", spec.privileged, "Swarm has no privileged mode"),
        ("host_config", !spec.host_config.is_empty(), "Swarm has no HostConfig"),
        ("oci_runtime", spec.oci_runtime.is_some(), "Swarm always uses a node's default runtime"),
        ("fallback", spec.fallback == Fallback::Host, "a job waits for the manager, and then fails"),
        (
            "workspace_mode",
            needs_writing,
            "a job gets a read-only copy, and needs `checkout` to change files",
        ),
        ("user", spec.user.is_some_and(|user| user.uid == WORKER_UID), "that uid is drover's own there"),
    ];
    for (key, _, why) in impossible.into_iter().filter(|(_, is_set, _)| *is_set) {
        let message = format!("this `docker.{key}` cannot work on a cluster: {why}");
        docker.conflict(key, diagnostic(message, "remove it, or write `placement: local`"));
    }
    if spec.image.is_none() {
        let help = "push an image to a registry that the nodes reach, and set `docker.image`; `drover image build` makes one";
        docker.conflict("placement", diagnostic("drover's own image is on no node of a cluster", help));
    }
    let idle = [
        ("ephemeral", !spec.ephemeral, "on a cluster, each job has a container of its own"),
        ("keep", spec.keep != Keep::None, "on a cluster, no container is kept"),
        ("cpu_shares", true, "Swarm has no such weight"),
    ];
    idle.into_iter().filter(|(_, is_set, _)| *is_set).for_each(|(key, _, why)| docker.ignore(key, why));
    (spec.ephemeral, spec.keep) = (true, Keep::None);
    if !has_checkout {
        spec.workspace_mode = Access::ReadOnly;
    }
    spec
}
