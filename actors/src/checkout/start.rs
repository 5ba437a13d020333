//! Chooses the commit that a job starts from.

use std::path::PathBuf;

use drover_config::Checkout;

use crate::git::{Branch, Commit, Mirror, Refs};
use crate::job::{JobChanges, JobId};
use crate::launcher::LaunchContext;

/// What a job finds of the work before it.
#[derive(Clone, Default)]
pub(crate) struct Earlier {
    pub work: Option<EarlierWork>,
    /// The subject's last job, if its change is not built on. The session still tells of that change.
    pub dropped: Option<JobId>,
}

/// A change that a job may have to build on: that of its subject's last job, or its own from before a usage limit
/// or a retry.
#[derive(Clone)]
pub(crate) struct EarlierWork {
    pub job: JobId,
    pub changes: JobChanges,
    /// Whether it counts as a part of the job's own change.
    pub is_own: bool,
}

pub(super) struct Start {
    pub branch: Branch,
    /// The commit to check out.
    pub head: Option<Commit>,
    /// The bundle that holds it, if the mirror does not.
    pub bundle: Option<PathBuf>,
}

impl Start {
    /// The job's branch as the repository has it, or else the base.
    pub async fn in_repository(
        context: &LaunchContext,
        spec: &Checkout,
        mirror: &Mirror<'_>,
        refs: &Refs,
    ) -> Result<Self, String> {
        let name = Branch::name_for(context);
        if context.agent.publish.is_some() {
            refs.check_room_for(&name)?;
        }
        let (base, remote) = (refs.base(spec.base.as_deref())?, refs.tip(&name).cloned());
        let head = match (&remote, &base) {
            (Some(tip), Some((_, base))) if mirror.is_ancestor(tip, base).await.unwrap_or(false) => {
                Some(base.clone())
            }
            (Some(tip), Some((_, base))) => mirror.rejoin(tip, base).await.or(remote.clone()),
            _ => remote.clone().or(base.clone().map(|(_, tip)| tip)),
        };
        let branch = Branch { repo: spec.repo.clone(), name, base, remote, start: head.clone() };
        Ok(Self { branch, head, bundle: None })
    }

    /// The start from work that was never pushed. `None` if there is none.
    pub fn after(&self, earlier: &EarlierWork, context: &LaunchContext) -> Option<Self> {
        let EarlierWork { job, changes, is_own } = earlier;
        let head = changes
            .head_commit
            .as_deref()
            .and_then(Commit::parse)
            .filter(|_| !changes.published && !changes.is_empty())?;
        let start = match is_own {
            true => changes.base_commit.as_deref().and_then(Commit::parse),
            false => Some(head.clone()),
        };
        let branch = Branch { remote: None, start, ..self.branch.clone() };
        Some(Self { branch, head: Some(head), bundle: Some(context.state.change_files(job).bundle) })
    }
}
