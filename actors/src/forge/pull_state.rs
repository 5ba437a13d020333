//! How a pull request stands, and the removal of its branch.

use drover_config::Forge;
use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::client::{Client, segment};
use super::error::{ForgeError, found};
use crate::git::Commit;

#[derive(Deserialize)]
pub(crate) struct PullState {
    pub head: Tip,
    pub base: Tip,
    #[serde(default, rename = "merged")]
    pub is_merged: bool,
    #[serde(default, rename = "draft")]
    pub is_draft: bool,
    state: String,
    mergeable: Option<bool>,
}

#[derive(Deserialize)]
pub(crate) struct Tip {
    #[serde(rename = "ref")]
    pub branch: String,
    sha: String,
}

pub(crate) enum Mergeability {
    /// It has no conflict, or the forge is still finding out.
    Clear,
    Conflict,
    /// Gitea says the same of a conflict, of a draft, and of one that it has not looked at yet.
    Doubtful,
}

impl PullState {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }
}

impl Tip {
    /// `None` on Gitea once the branch is gone.
    pub fn commit(&self) -> Option<Commit> {
        Commit::parse(&self.sha)
    }
}

impl Client {
    /// `None` if it has been deleted.
    pub async fn pull_state(&self, number: u64) -> Result<Option<PullState>, ForgeError> {
        let pull = found(self.get(&format!("pulls/{number}")).await)?;
        // A token that may not see pull requests gets the same answer.
        if pull.is_none() {
            self.check_pulls().await?;
        }
        Ok(pull)
    }

    pub fn mergeability(&self, pull: &PullState) -> Mergeability {
        match (pull.mergeable, self.forge) {
            (Some(false), Forge::Github) => Mergeability::Conflict,
            (Some(false), _) => Mergeability::Doubtful,
            _ => Mergeability::Clear,
        }
    }

    /// Deletes a branch, unless it has moved on from `commit`.
    pub async fn delete_branch(&self, branch: &str, commit: &str) -> Result<(), ForgeError> {
        let name = branch.split('/').map(|part| segment(part).to_string()).collect::<Vec<_>>().join("/");
        let (id, folder) =
            if self.forge == Forge::Github { ("sha", "git/refs/heads") } else { ("id", "branches") };
        let stored: Option<Value> = found(self.get(&format!("branches/{name}")).await)?;
        if stored.is_some_and(|stored| stored["commit"][id] == commit) {
            found(self.in_repository::<IgnoredAny>(Method::DELETE, &format!("{folder}/{name}"), None).await)?;
        }
        Ok(())
    }
}
