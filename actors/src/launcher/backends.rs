//! Picks the backend for a job.

use drover_config::Agent;

use super::backend::Backend;
use super::docker::DockerBackend;
use super::host::HostBackend;
use super::swarm::SwarmBackend;
use crate::job::Place;

pub(crate) const ALL: [&dyn Backend; 3] = [&HostBackend, &DockerBackend, &SwarmBackend];

/// The backend for a job of `agent`. `no_sandbox` is set if the user has switched the sandbox off.
pub(crate) fn for_agent(agent: &Agent, no_sandbox: bool) -> &'static dyn Backend {
    match agent.sandbox().filter(|_| !no_sandbox) {
        None => &HostBackend,
        Some(docker) if docker.is_on_cluster() => &SwarmBackend,
        Some(_) => &DockerBackend,
    }
}

pub(crate) fn at(place: Place) -> &'static dyn Backend {
    match place {
        Place::Host => &HostBackend,
        Place::Docker => &DockerBackend,
    }
}
