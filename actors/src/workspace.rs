//! The folder that a job works in.

use std::path::{Path, PathBuf};

use drover_config::Agent;

use crate::job::{ExitReason, Failure, Place, SessionScope, WorkspaceId};

/// A job's workspace. It is resolved once, at the launch, and all that acts for the job is handed it.
///
/// It is the agent's `working_directory`, which all the agent's jobs share, or else a clone of the job's own. For that
/// its launcher provides an empty folder.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Workspace {
    path: PathBuf,
    /// The repository, if it is a clone.
    repo: Option<String>,
}

impl Workspace {
    /// The workspace that a job of `agent` gets. No file is looked at.
    pub fn of(agent: &Agent) -> Self {
        let repo = agent.checkout.as_ref().map(|checkout| checkout.repo.clone());
        Self { path: agent.working_directory.clone(), repo }
    }

    pub fn id(&self) -> WorkspaceId {
        WorkspaceId(self.repo.as_ref().map_or_else(|| self.path.clone(), Into::into))
    }

    pub fn repo(&self) -> Option<&str> {
        self.repo.as_deref()
    }

    /// The folder that the agent's jobs share, unless each has a clone.
    pub fn shared_folder(&self) -> Option<&Path> {
        self.repo.is_none().then_some(&self.path)
    }

    /// The `working_directory`, as configured. Gates and hooks run there, also if the job has a clone.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its path with links resolved. A missing folder fails here, with a clearer error than `claude` or
    /// Docker would give. Blocks.
    pub fn real_path(&self) -> Result<PathBuf, Failure> {
        self.path.canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| {
            let path = self.path.display();
            ExitReason::Error.because(format!(
                "the working directory {path} does not exist; create it, or change `working_directory`"
            ))
        })
    }

    /// The scope of the sessions that `agent` runs in it, at `place`.
    pub fn session_scope(&self, agent: &Agent, place: Place) -> SessionScope {
        SessionScope { agent: agent.name.clone(), runtime: agent.runtime, place, workspace: self.id() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestFleet;

    #[test]
    fn a_missing_folder_fails_the_job_and_names_the_setting() {
        let test = TestFleet::new("", &[("a", "")]);
        let workspace = Workspace::of(&test.agent("a"));
        assert_eq!(workspace.real_path().unwrap(), test.folder.path().canonicalize().unwrap().join("a"));

        std::fs::remove_dir(workspace.path()).unwrap();
        let failure = workspace.real_path().unwrap_err();
        assert_eq!(failure.reason, ExitReason::Error);
        assert!(failure.message.contains("change `working_directory`"), "{failure}");
    }
}
