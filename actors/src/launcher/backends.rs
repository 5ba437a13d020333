//! Picks the backend for a job.

use drover_config::{Agent, Fleet};

use super::backend::{Backend, EngineProbe};
use super::docker::{DockerBackend, shares_kernel};
use super::host::HostBackend;
use crate::job::Place;

pub(crate) const ALL: [&dyn Backend; 2] = [&HostBackend, &DockerBackend];

/// The backend for a job of `agent`. `no_sandbox` is set if the user has switched the sandbox off.
pub(crate) fn for_agent(agent: &Agent, no_sandbox: bool) -> &'static dyn Backend {
    if agent.docker.enabled && !no_sandbox { &DockerBackend } else { &HostBackend }
}

pub(crate) fn at(place: Place) -> &'static dyn Backend {
    match place {
        Place::Host => &HostBackend,
        Place::Docker => &DockerBackend,
    }
}

/// Asks the engine, if any agent uses it.
pub(crate) async fn probe(fleet: &Fleet, no_sandbox: bool) -> EngineProbe {
    let uses_docker =
        fleet.agents.values().any(|agent| for_agent(agent, no_sandbox).place() == Place::Docker);
    EngineProbe { shares_kernel: uses_docker && shares_kernel(&fleet.environment).await }
}
