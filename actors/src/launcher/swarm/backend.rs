//! A Swarm, as a place for jobs. But for their memory and their clean-up, they are like any others in Docker.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_config::{Agent, Credential, Fleet, Login};
use jiff::Timestamp;

use super::{port, sweep};
use crate::actor::Task;
use crate::job::{CredentialProblem, Failure, Place};
use crate::launcher::backend::{Backend, SandboxFacts};
use crate::launcher::docker::DockerBackend;
use crate::store::StateDir;

/// How long the start waits for the manager. One that hangs must not keep other agents from starting.
const RECONCILE_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct SwarmBackend;

#[async_trait]
impl Backend for SwarmBackend {
    fn place(&self) -> Place {
        Place::Docker
    }

    fn job_memory(&self, _: &Agent) -> u64 {
        0
    }

    fn standby_memory(&self, _: &Agent) -> u64 {
        0
    }

    fn sees_host_files(&self) -> bool {
        false
    }

    fn credential(&self, fleet: &Fleet, agent: &Agent, login: Option<&Login>) -> Credential {
        DockerBackend.credential(fleet, agent, login)
    }

    fn check_credential(
        &self,
        credential: &Credential,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<(), CredentialProblem> {
        DockerBackend.check_credential(credential, agent, now)
    }

    fn check_settings(&self, _: &Fleet, _: &Agent, _: Option<&Path>, _: &Credential) -> Result<(), Failure> {
        Ok(())
    }

    fn describe(&self, fleet: &Fleet, agent: &Agent) -> SandboxFacts {
        DockerBackend.describe(fleet, agent)
    }

    /// Stops the abandoned jobs sooner than their lease would.
    async fn reconcile(&self, fleet: &Fleet, state: &StateDir, abandoned: &HashSet<String>) {
        if let Some(cluster) = fleet.settings.cluster.as_ref().filter(|_| !abandoned.is_empty()) {
            let _ = tokio::time::timeout(RECONCILE_DEADLINE, sweep::once(cluster, state)).await;
        }
    }

    fn serve(&self, fleet: &Arc<Fleet>, state: &StateDir) -> Option<Task> {
        let (cluster, state) = (fleet.settings.cluster.clone()?, state.clone());
        Some(Task::spawn(async move {
            let _port =
                port::open_as_configured(&cluster).await.inspect_err(|failure| tracing::error!("{failure}"));
            sweep::keep_clean(&cluster, &state).await;
        }))
    }
}
