//! A job's branch, and where it starts.

use serde::{Deserialize, Serialize};

use crate::launcher::LaunchContext;
use crate::support::display_as_serialized;

/// The id of a commit. Whoever it came from, git cannot take it for an option.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Commit(String);

/// A job's branch, and the commits of the mirror that its work builds on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Branch {
    pub repo: String,
    pub name: String,
    /// The branch that it is meant for, with its tip. `None` in an empty repository.
    pub base: Option<(String, Commit)>,
    /// The tip of this branch in the repository, once the job's work includes that.
    pub remote: Option<Commit>,
    /// The commit against which the job's change is shown.
    pub start: Option<Commit>,
}

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Commit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("{text:?} is not the id of a commit"))
    }
}

display_as_serialized!(Commit);

impl Branch {
    /// What the names of all jobs' branches start with.
    pub const PREFIX: &str = "drover/";

    pub fn name_for(context: &LaunchContext) -> String {
        // A retry must find what an earlier attempt has pushed.
        let job = context.first_attempt.as_ref().unwrap_or(context.job.id());
        let last_part = context.subject.as_ref().map_or_else(|| job.to_string(), |subject| subject.slug());
        // No part of a ref's name may end in `.lock`.
        format!("{}{}/{last_part}", Self::PREFIX, context.agent.name).replace(".lock/", "-lock/")
    }

    pub fn reference(&self) -> String {
        format!("refs/heads/{}", self.name)
    }

    /// Whether the job began on commits that the repository has on this branch, and not in the base.
    pub fn was_ahead_of_base(&self) -> bool {
        let start = self.start.as_ref();
        start.is_some() && start == self.remote.as_ref() && start != self.base.as_ref().map(|(_, tip)| tip)
    }

    /// The commits that the repository already has, and so are no part of the job's change.
    pub fn known(&self) -> impl Iterator<Item = &Commit> {
        self.base.iter().map(|(_, tip)| tip).chain(&self.remote)
    }
}
