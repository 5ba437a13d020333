//! Docker, as a place for jobs.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use drover_config::{Agent, Billing, Credential, Fleet, Login};
use jiff::Timestamp;

use super::inventory;
use crate::job::{CredentialProblem, Failure, Place};
use crate::launcher::backend::{Backend, SandboxFacts};
use crate::launcher::container::access::ApiAccess;
use crate::launcher::credential;
use crate::store::StateDir;

/// How long the start waits for the engine. One that hangs must not keep host agents from starting.
const RECONCILE_DEADLINE: Duration = Duration::from_secs(15);

pub(crate) struct DockerBackend;

#[async_trait]
impl Backend for DockerBackend {
    fn place(&self) -> Place {
        Place::Docker
    }

    fn job_memory(&self, agent: &Agent) -> u64 {
        agent.docker.memory.0
    }

    fn standby_memory(&self, agent: &Agent) -> u64 {
        self.job_memory(agent)
    }

    fn sees_host_files(&self) -> bool {
        false
    }

    fn credential(&self, fleet: &Fleet, agent: &Agent, login: Option<&Login>) -> Credential {
        Credential::choose(agent, true, &fleet.environment, login)
    }

    fn check_credential(
        &self,
        credential: &Credential,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<(), CredentialProblem> {
        match (credential, agent.billing) {
            (Credential::NoneFound, _) if agent.docker.has_own_api() => Err(CredentialProblem::NoneForOwnApi),
            (Credential::NoneFound, Billing::Api) => Err(CredentialProblem::NoApiKey),
            (Credential::NoneFound, Billing::Subscription) => Err(CredentialProblem::NoLogin),
            // The refresh token stays on the host, and drover never uses it.
            (Credential::Login(login), _) => credential::check_expiry(login, now),
            _ => Ok(()),
        }
    }

    /// Never fails: a container does not see the user's settings, and drover's outrank a repository's.
    fn check_settings(&self, _: &Fleet, _: &Agent, _: Option<&Path>, _: &Credential) -> Result<(), Failure> {
        Ok(())
    }

    fn describe(&self, fleet: &Fleet, agent: &Agent) -> SandboxFacts {
        let facts = SandboxFacts {
            warnings: agent.docker.escape_hatches().map(|(key, effect)| format!("{key}: {effect}")).collect(),
            memory_limit: Some(agent.docker.memory.0),
            ..SandboxFacts::default()
        };
        match ApiAccess::decide(agent, &fleet.environment) {
            Ok(access) => SandboxFacts { auth: Some(access.auth), auth_reason: access.reason, ..facts },
            Err(failure) => SandboxFacts { obstacle: Some(failure), ..facts },
        }
    }

    async fn reconcile(&self, fleet: &Fleet, state: &StateDir, _: &HashSet<String>) {
        let reconciled = tokio::time::timeout(RECONCILE_DEADLINE, inventory::reconcile(fleet, state)).await;
        if let Err(why) = reconciled.unwrap_or_else(|_| Err("Docker does not answer".into()))
            && !has_only_cluster(fleet)
        {
            tracing::warn!("could not look for leftover containers: {why}");
        }
    }
}

/// Such a fleet needs no engine on this machine.
fn has_only_cluster(fleet: &Fleet) -> bool {
    let mut sandboxes = fleet.agents.values().filter_map(|agent| agent.sandbox());
    fleet.settings.cluster.is_some() && sandboxes.all(|docker| docker.is_on_cluster())
}
