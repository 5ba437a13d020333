//! The host, as a place for jobs.

use std::collections::HashSet;
use std::path::Path;

use async_trait::async_trait;
use drover_config::{Agent, Billing, Credential, Fleet, Login};
use jiff::Timestamp;

use super::settings;
use crate::job::{CredentialProblem, ExitReason, Failure, Place};
use crate::launcher::backend::{Backend, SandboxFacts};
use crate::launcher::credential;
use crate::launcher::locate::find_claude;
use crate::process::sweep;
use crate::store::StateDir;

/// About what an idle `claude` and its MCP servers take.
const STANDBY_MEMORY: u64 = 256 << 20;

pub(crate) struct HostBackend;

#[async_trait]
impl Backend for HostBackend {
    fn place(&self) -> Place {
        Place::Host
    }

    fn job_memory(&self, _: &Agent) -> u64 {
        0
    }

    fn standby_memory(&self, _: &Agent) -> u64 {
        STANDBY_MEMORY
    }

    fn sees_host_files(&self) -> bool {
        true
    }

    fn credential(&self, fleet: &Fleet, agent: &Agent, login: Option<&Login>) -> Credential {
        Credential::choose(agent, false, &fleet.environment, login)
    }

    fn check_credential(
        &self,
        credential: &Credential,
        agent: &Agent,
        now: Timestamp,
    ) -> Result<(), CredentialProblem> {
        match credential {
            Credential::NoneFound if agent.billing == Billing::Api => Err(CredentialProblem::NoApiKey),
            // With a refresh token, `claude` renews the login itself.
            Credential::Login(login) if login.refresh_token.is_none() => credential::check_expiry(login, now),
            _ => Ok(()),
        }
    }

    fn check_settings(
        &self,
        fleet: &Fleet,
        agent: &Agent,
        workspace: Option<&Path>,
        credential: &Credential,
    ) -> Result<(), Failure> {
        settings::check(fleet, agent, workspace, credential)
    }

    fn describe(&self, fleet: &Fleet, agent: &Agent) -> SandboxFacts {
        let obstacle = find_claude(&fleet.environment).err().map(|why| ExitReason::Error.because(why));
        let facts = SandboxFacts { obstacle, ..SandboxFacts::default() };
        let Some(docker) = agent.sandbox() else { return facts };
        SandboxFacts {
            warnings: vec!["--no-sandbox or DROVER_NO_SANDBOX has switched it off".into()],
            memory_limit: Some(docker.memory.0),
            ..facts
        }
    }

    async fn reconcile(&self, _: &Fleet, _: &StateDir, abandoned: &HashSet<String>) {
        if !abandoned.is_empty() {
            sweep::end_abandoned(abandoned.clone()).await;
        }
    }
}
