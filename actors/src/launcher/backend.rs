//! What differs between the places where jobs run. Code outside `launcher/` asks a backend, and never
//! looks at the place.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use drover_config::{Agent, Credential, DockerAuth, Fleet, Login};
use jiff::Timestamp;

use crate::actor::Task;
use crate::job::{CredentialProblem, Failure, Place};
use crate::store::StateDir;

/// One kind of place, apart from any job in it.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// The name under which it is stored and shown.
    fn place(&self) -> Place;

    /// What a job of `agent` takes out of `limits.memory`.
    fn job_memory(&self, agent: &Agent) -> u64;

    /// What a standby of `agent` takes out of `limits.memory`.
    fn standby_memory(&self, agent: &Agent) -> u64;

    /// Whether a path outside the workspace means the same to a job as to drover.
    fn sees_host_files(&self) -> bool;

    /// The credential that a job gets.
    fn credential(&self, fleet: &Fleet, agent: &Agent, login: Option<&Login>) -> Credential;

    /// Finds, before any call is made, why the credential would fail.
    fn check_credential(
        &self,
        credential: &Credential,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<(), CredentialProblem>;

    /// Fails if Claude Code's own settings would send a credential to the wrong address. Blocks.
    fn check_settings(
        &self,
        fleet: &Fleet,
        agent: &Agent,
        workspace: Option<&Path>,
        credential: &Credential,
    ) -> Result<(), Failure>;

    /// The agent's sandbox, for the status.
    fn describe(&self, fleet: &Fleet, agent: &Agent) -> SandboxFacts;

    /// Removes what an earlier owner of the state directory left behind. `abandoned` are the ids of its jobs and
    /// standbys.
    async fn reconcile(&self, fleet: &Fleet, state: &StateDir, abandoned: &HashSet<String>);

    /// What a supervisor keeps running for it, while this config is in force.
    fn serve(&self, _fleet: &Arc<Fleet>, _state: &StateDir) -> Option<Task> {
        None
    }
}

#[derive(Default)]
pub(crate) struct SandboxFacts {
    /// The ways in which it is weaker than usual.
    pub warnings: Vec<String>,
    /// The configured limit on a job's memory.
    pub memory_limit: Option<u64>,
    /// How the credential gets in.
    pub auth: Option<DockerAuth>,
    /// Why `auth: auto` did not choose the broker.
    pub auth_reason: Option<String>,
    /// Why no job can start in it.
    pub obstacle: Option<Failure>,
}
