//! drover's copy of a repository. Clones borrow its objects, so none is ever removed from it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::branch::{Branch, Commit};
use super::command::{Git, GitError};
use super::remote::{Remote, is_denial};
use crate::job::{ExitReason, Failure};
use crate::support::turns;

const RETRIES: u32 = 4;
const MAX_PACKS: usize = 50;
const LOCK_POLL: Duration = Duration::from_millis(100);

pub(crate) struct Mirror<'a> {
    remote: Remote<'a>,
    path: PathBuf,
}

/// A repository's branches and tags at one moment.
#[derive(Default)]
pub(crate) struct Refs {
    /// The branch that its HEAD names.
    default: Option<String>,
    ids: BTreeMap<String, Commit>,
}

impl<'a> Mirror<'a> {
    pub fn of(remote: Remote<'a>) -> Self {
        Self { path: remote.context.state.mirror(&remote.spec.repo), remote }
    }

    /// Brings the mirror up to date, and returns what it then holds.
    pub async fn fetch(&self) -> Result<Refs, Failure> {
        let mut pauses = self.remote.pauses(RETRIES);
        loop {
            let error = match self.fetch_once().await {
                Ok(refs) => return Ok(refs),
                Err(error) => error,
            };
            let Some(pause) = pauses.next().filter(|_| !is_denial(&error)) else {
                let why = format!("cannot fetch {}: {}", self.remote.spec.repo, self.remote.explain(&error));
                return Err(ExitReason::Setup
                    .because(why)
                    .transient_if(!self.remote.is_local() && !is_denial(&error)));
            };
            self.remote.context.job.notice(format!("fetching again, after: {error}"));
            tokio::time::sleep(pause).await;
        }
    }

    /// What the repository holds, without fetching it.
    pub async fn list_remote(&self) -> Result<Refs, String> {
        let listed = async {
            let _lock = self.create_and_lock().await?;
            self.ask_remote().await
        };
        listed.await.map_err(|error| {
            format!("cannot read {}: {}", self.remote.spec.repo, self.remote.explain(&error))
        })
    }

    pub async fn is_ancestor(&self, older: &Commit, newer: &Commit) -> Result<bool, GitError> {
        self.git().check_ancestor(older, newer).await
    }

    /// Whether merging the two would leave a conflict. It fails under a git before 2.38.
    pub async fn would_conflict(&self, one: &Commit, other: &Commit) -> Result<bool, GitError> {
        let git =
            self.git().args(["merge-tree", "--write-tree", "--name-only", one.as_str(), other.as_str()]);
        Ok(git.answer_for("").await?.is_none())
    }

    /// If the base has got the branch's change by a squash or a rebase, a merge of the two with the base's files. Work
    /// on that can be pushed without force, and does not repeat the change.
    pub async fn rejoin(&self, tip: &Commit, base: &Commit) -> Option<Commit> {
        let (tip, base) = (tip.as_str(), base.as_str());
        let fork = self.git().args(["merge-base", tip, base]).text().await.ok()?;
        if fork.trim() == base {
            return None;
        }
        let squashed =
            self.git().commit(&format!("{tip}^{{tree}}"), &[fork.trim()], "Squashed").await.ok()?;
        for commits in [squashed.as_str(), tip] {
            let compared = self.git().args(["cherry", base, commits]).text().await.ok()?;
            if !compared.is_empty() && compared.lines().all(|line| line.starts_with('-')) {
                let message = "Start again from the base, which has this branch's change";
                return self.git().commit(&format!("{base}^{{tree}}"), &[tip, base], message).await.ok();
            }
        }
        None
    }

    async fn fetch_once(&self) -> Result<Refs, GitError> {
        let _turn = turns::take(&self.path.to_string_lossy(), || ()).await;
        let _lock = self.create_and_lock().await?;
        let (wanted, held) = tokio::try_join!(self.ask_remote(), self.list())?;
        if wanted.ids == held.ids {
            return Ok(wanted);
        }
        remove_stale_locks(&self.path);
        (self.remote.git(&self.path))
            .args([
                "-c",
                "fetch.unpackLimit=1",
                "fetch",
                "--quiet",
                "--prune",
                "--no-tags",
                "--no-recurse-submodules",
            ])
            .args(["--no-write-fetch-head", "--", &self.remote.spec.repo])
            .args(["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])
            .text()
            .await?;
        self.tidy().await;
        let held = self.list().await?;
        if held.ids.is_empty() && !wanted.ids.is_empty() {
            return Err(
                io::Error::other("git gave none of its branches, as it does for a shallow clone").into()
            );
        }
        Ok(Refs { default: wanted.default, ..held })
    }

    /// Keeps reads fast. A mirror that is not tidy works too.
    async fn tidy(&self) {
        let _ = self.git().args(["pack-refs", "--all"]).text().await;
        let files = fs::read_dir(self.path.join("objects/pack")).into_iter().flatten().flatten();
        if files.filter(|file| file.path().extension().is_some_and(|kind| kind == "pack")).count() > MAX_PACKS
        {
            let _ = self
                .git()
                .args(["repack", "-adq", "--keep-unreachable", "--no-write-bitmap-index"])
                .text()
                .await;
        }
    }

    /// The lock keeps out other processes, such as `drover shell`.
    async fn create_and_lock(&self) -> Result<File, GitError> {
        self.remote.context.state.create_mirror_objects(&self.remote.spec.repo)?;
        let lock = File::open(&self.path)?;
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            tokio::time::sleep(LOCK_POLL).await;
        }
        if !self.path.join("created").exists() {
            remove_stale_locks(&self.path);
            // A container's user has to read it, whatever drover's umask is.
            self.git().args(["init", "--quiet", "--bare", "--template=", "--shared=0644"]).text().await?;
            File::create(self.path.join("created"))?;
        }
        Ok(lock)
    }

    async fn ask_remote(&self) -> Result<Refs, GitError> {
        // Only the whole list has HEAD, and on a forge it also has a line for every pull request.
        let kinds: &[_] =
            if self.remote.spec.base.is_some() { &["--heads", "--tags"] } else { &["--symref"] };
        let git =
            self.remote.git(&self.path).args(["ls-remote"]).args(kinds).args(["--", &self.remote.spec.repo]);
        Refs::parse(&git.text().await?)
    }

    async fn list(&self) -> Result<Refs, GitError> {
        Refs::parse(&self.git().args(["for-each-ref", "--format=%(objectname)\t%(refname)"]).text().await?)
    }

    fn git(&self) -> Git {
        Git::local(self.remote.context, &self.path)
    }
}

impl Refs {
    fn parse(listing: &str) -> Result<Self, GitError> {
        let mut refs = Self::default();
        for (value, name) in listing.lines().filter_map(|line| line.split_once('\t')) {
            if let Some(target) = value.strip_prefix("ref: ") {
                let default = target.strip_prefix("refs/heads/").filter(|_| name == "HEAD");
                refs.default = refs.default.or(default.map(Into::into));
            } else if (name.starts_with("refs/heads/") || name.starts_with("refs/tags/"))
                && !name.ends_with("^{}")
            {
                let id = Commit::parse(value)
                    .ok_or(io::Error::other("only repositories with SHA-1 ids are supported"))?;
                refs.ids.insert(name.into(), id);
            }
        }
        Ok(refs)
    }

    pub fn tip(&self, branch: &str) -> Option<&Commit> {
        self.ids.get(&format!("refs/heads/{branch}"))
    }

    /// The branch that jobs start from, with its tip. `None` if the repository has none but those of jobs.
    pub fn base(&self, configured: Option<&str>) -> Result<Option<(String, Commit)>, String> {
        let with_tip = |name: &str| Some((name.to_owned(), self.tip(name)?.clone()));
        let all = self.ids.keys().filter_map(|name| name.strip_prefix("refs/heads/"));
        let own: Vec<_> = all.filter(|name| !name.starts_with(Branch::PREFIX)).take(10).collect();
        // In a repository with a working tree it is the current branch, which may be a job's that is under review.
        let default = self.default.as_deref().filter(|name| !name.starts_with(Branch::PREFIX));
        match (configured.or(default).and_then(with_tip), configured, &own[..]) {
            (Some(base), ..) => Ok(Some(base)),
            (None, _, []) => Ok(None),
            (None, None, [only]) => Ok(with_tip(only)),
            (None, None, _) => Err(format!(
                "the repository names no default branch; set `checkout.base` to one of {}",
                own.join(", ")
            )),
            (None, Some(name), _) => Err(format!(
                "the repository has no branch `{name}`, but has {}; correct or remove `checkout.base`",
                own.join(", ")
            )),
        }
    }

    /// Fails if a branch is named like a folder of `name`, which git then cannot make.
    pub fn check_room_for(&self, name: &str) -> Result<(), String> {
        match name.match_indices('/').map(|(end, _)| &name[..end]).find(|folder| self.tip(folder).is_some()) {
            Some(taken) => {
                Err(format!("the repository's branch `{taken}` leaves no room for {name}; rename it"))
            }
            None => Ok(()),
        }
    }

    /// The `packed-refs` file of a clone.
    pub fn packed_for_clone(&self) -> String {
        let line = |(name, id): (&String, &Commit)| match name.strip_prefix("refs/heads/") {
            Some(branch) => format!("{id} refs/remotes/origin/{branch}\n"),
            None => format!("{id} {name}\n"),
        };
        self.ids.iter().map(line).collect()
    }
}

/// Removes what a git that was killed has left, and that would fail every later one.
fn remove_stale_locks(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_dir() {
            remove_stale_locks(&path);
        } else if name.ends_with(".lock") || folder.ends_with("objects/pack") && name.starts_with("tmp_") {
            let _ = fs::remove_file(&path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn base(head: &str, branches: &[&str], configured: Option<&str>) -> Result<Option<String>, String> {
        let lines = branches.iter().map(|name| format!("{}\trefs/heads/{name}\n", "a".repeat(40)));
        let listing = format!("ref: refs/heads/{head}\tHEAD\n{}", lines.collect::<String>());
        Refs::parse(&listing).unwrap().base(configured).map(|base| base.map(|(name, _)| name))
    }

    #[test]
    fn the_base_is_the_configured_the_default_or_the_only_branch() {
        assert_eq!(base("main", &["main", "next"], Some("next")), Ok(Some("next".into())));
        assert_eq!(base("main", &["main", "next"], None), Ok(Some("main".into())));
        assert_eq!(base("master", &["drover/a/1", "main"], None), Ok(Some("main".into())));
        assert_eq!(base("drover/a/1", &["drover/a/1", "main"], None), Ok(Some("main".into())));
        assert_eq!(base("master", &["drover/a/1"], Some("main")), Ok(None));
        assert!(base("master", &["main", "next"], None).unwrap_err().contains("one of main, next"));
        assert!(base("main", &["main"], Some("master")).unwrap_err().contains("no branch `master`"));
    }
}
