//! What a change must keep to, to be published.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Arc;

use drover_config::{Publish, Secrets};
use tokio::fs::File;

use crate::git::{Branch, Commit, Entry, GitError, Quarantine};
use crate::store::StateDir;

const WINDOW_BYTES: u64 = 4 << 20;
/// How much of each window is searched again with the next. It is more than a secret has.
const OVERLAP_BYTES: usize = 64 << 10;
const MAX_PATHS_NAMED: usize = 5;

/// A rule that a change breaks.
#[derive(Debug, thiserror::Error)]
pub(super) enum Breach {
    #[error("it drops or rewrites commits that the branch had, and drover never pushes by force")]
    Rewrites,
    #[error(
        "its commits add more than {0}, counting what a later one removes; raise `publish.max_size` if that is to be expected"
    )]
    TooLarge(drover_config::Size),
    #[error("it holds the secret {0}")]
    Secret(String),
    #[error("it changes {0}, which `publish.protected` covers")]
    Protected(String),
    #[error("it adds or changes a submodule, in {0}")]
    Submodule(String),
}

pub(super) struct Rules<'a> {
    pub spec: &'a Publish,
    pub secrets: Arc<Secrets>,
    pub state: &'a StateDir,
}

impl Rules<'_> {
    pub async fn first_breach(
        &self,
        quarantine: &Quarantine<'_>,
        branch: &Branch,
        head: &Commit,
    ) -> Result<Option<Breach>, GitError> {
        for earlier in branch.start.iter().chain(&branch.remote) {
            if !quarantine.is_ancestor(earlier, head).await? {
                return Ok(Some(Breach::Rewrites));
            }
        }
        if let Some(breach) = self.breach_in_content(quarantine, head).await? {
            return Ok(Some(breach));
        }

        // A merge may bring in what the base has changed. So beside each commit, it is the pull request's diff that
        // counts, as far as it differs from what people have already put on the branch.
        let before = match branch.remote.as_ref().and(branch.start.as_ref()) {
            Some(start) => quarantine.proposed_by(start).await?,
            None => BTreeSet::new(),
        };
        let (after, by_commits) =
            (quarantine.proposed_by(head).await?, quarantine.changed_by_commits(head).await?);
        let changed: Vec<_> = after.symmetric_difference(&before).chain(&by_commits).collect();
        let paths = |is_barred: &dyn Fn(&Entry) -> bool| {
            let paths: BTreeSet<_> =
                changed.iter().filter(|entry| is_barred(entry)).map(|entry| &*entry.path).collect();
            let more = if paths.len() > MAX_PATHS_NAMED { " and more" } else { "" };
            let named: Vec<_> = paths.into_iter().take(MAX_PATHS_NAMED).collect();
            (!named.is_empty()).then(|| named.join(", ") + more)
        };
        let protects = self.spec.protects();
        let protected = paths(&|entry| protects(&entry.path)).map(Breach::Protected);
        Ok(protected.or_else(|| paths(&Entry::concerns_submodules).map(Breach::Submodule)))
    }

    /// Looks at every commit, since one that a later commit undoes is published too.
    async fn breach_in_content(
        &self,
        quarantine: &Quarantine<'_>,
        head: &Commit,
    ) -> Result<Option<Breach>, GitError> {
        let (content, limit) = (self.state.draft()?, self.spec.max_size);
        match quarantine.write_new_objects(head, &mut File::from_std(content.reopen()?), limit.0).await {
            Err(GitError::TooMuchOutput) => return Ok(Some(Breach::TooLarge(limit))),
            other => other?,
        }
        let secrets = self.secrets.clone();
        let found = tokio::task::spawn_blocking(move || secrets_in(content.reopen()?, &secrets));
        for (name, value) in found.await.map_err(io::Error::from)?? {
            // Such as a test database's password, in a file that the job has changed for another reason.
            if !quarantine.repository_holds(&value).await? {
                return Ok(Some(Breach::Secret(name)));
            }
        }
        Ok(None)
    }
}

/// The name and the value of each secret in `content`.
fn secrets_in(mut content: impl Read, secrets: &Secrets) -> io::Result<BTreeSet<(String, String)>> {
    let (mut window, mut found) = (Vec::new(), BTreeSet::new());
    while (&mut content).take(WINDOW_BYTES).read_to_end(&mut window)? > 0 {
        let in_window = secrets.found_in(&String::from_utf8_lossy(&window));
        found.extend(in_window.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
        window.drain(..window.len().saturating_sub(OVERLAP_BYTES));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_between_two_windows_and_among_other_bytes() {
        let secrets = Secrets::default().with([("KEY".into(), "hunter2-hunter2".into())]).unwrap();
        let content = [&vec![b'x'; WINDOW_BYTES as usize - 6][..], b"\xffhunter2-hunter2\0"].concat();
        let found = secrets_in(&content[..], &secrets).unwrap();
        assert_eq!(found, [("KEY".into(), "hunter2-hunter2".into())].into());
        assert!(secrets_in(&content[..content.len() - 2], &secrets).unwrap().is_empty());
    }
}
