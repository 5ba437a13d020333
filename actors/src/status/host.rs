//! How an agent's next job would fare on this machine.

use drover_config::{Agent, Credential, Fleet, Login};

use super::warnings;
use crate::job::Place;
use crate::launcher::{SandboxFacts, backends};
use crate::support::clock::now;
use crate::workspace::Workspace;

/// What bears on every agent's status, and lies outside the fleet's files.
#[derive(Clone)]
pub(crate) struct Host {
    no_sandbox: bool,
    login: Option<Login>,
}

pub(super) struct Prospect {
    pub place: Place,
    pub sandbox: SandboxFacts,
    pub credential: Credential,
    /// Why the job would fail.
    pub obstacle: Option<String>,
}

impl Host {
    pub fn read(fleet: &Fleet, no_sandbox: bool) -> Self {
        Self { no_sandbox, login: Login::read(&fleet.environment) }
    }

    /// It reads the settings files that the job would load.
    pub(super) fn prospect(&self, fleet: &Fleet, agent: &Agent) -> Prospect {
        let backend = backends::for_agent(agent, self.no_sandbox);
        let sandbox = backend.describe(fleet, agent);
        let credential = backend.credential(fleet, agent, self.login.as_ref());
        let check = || {
            backend.check_credential(&credential, agent, now())?;
            backend.check_settings(fleet, agent, Workspace::of(agent).shared_folder(), &credential)
        };
        let obstacle = check().err().or(sandbox.obstacle.clone()).map(|failure| failure.message);
        Prospect { place: backend.place(), sandbox, credential, obstacle }
    }

    pub(super) fn standing_warnings(&self, fleet: &Fleet, agent: &Agent) -> Vec<String> {
        let Prospect { sandbox, obstacle, .. } = self.prospect(fleet, agent);
        warnings::standing(&sandbox.warnings, obstacle, sandbox.auth_reason.as_deref())
    }
}
