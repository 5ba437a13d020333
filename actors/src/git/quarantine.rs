//! A repository that is made for one job's bundle, and is thrown away afterwards. Nothing is ever checked out of it.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, BufReader};

use super::branch::{Branch, Commit};
use super::command::{Git, GitError};
use super::remote::{PushError, Remote};
use crate::job::ChangedFile;

/// Git knows this tree without having it.
const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
const MAX_HEADER_BYTES: u64 = 1 << 20;
const DIFF: [&str; 5] = ["diff-tree", "-r", "--no-renames", "--no-ext-diff", "--ignore-submodules=none"];

pub(crate) struct Quarantine<'a> {
    remote: Remote<'a>,
    branch: &'a Branch,
    folder: TempDir,
}

/// One path of a diff.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub path: String,
    /// Its modes and ids, before and after.
    versions: String,
}

impl<'a> Quarantine<'a> {
    /// An empty one, which can read the mirror.
    pub async fn new(remote: Remote<'a>, branch: &'a Branch) -> Result<Self, GitError> {
        let state = &remote.context.state;
        let quarantine = Self {
            remote,
            branch,
            folder: TempDir::with_prefix_in("quarantine-", state.create_checkouts()?)?,
        };
        quarantine.git().args(["init", "--quiet", "--bare", "--template="]).text().await?;
        let objects = state.create_mirror_objects(&branch.repo)?;
        fs::write(
            quarantine.folder.path().join("objects/info/alternates"),
            objects.as_os_str().as_encoded_bytes(),
        )?;
        Ok(quarantine)
    }

    /// Takes in a bundle, which must be sound and give the branch as `head`.
    pub async fn receive(&self, bundle: &Path, head: &Commit) -> Result<(), GitError> {
        let mut file = BufReader::new(tokio::fs::File::open(bundle).await?);
        let mut header = Vec::new();
        while !header.ends_with(b"\n\n") {
            let room = MAX_HEADER_BYTES - header.len() as u64;
            if (&mut file).take(room).read_until(b'\n', &mut header).await? == 0 {
                return Err(io::Error::other("it is not a bundle").into());
            }
        }
        let header = String::from_utf8_lossy(&header);
        if !header.lines().any(|line| line == format!("{head} {}", self.branch.reference())) {
            return Err(io::Error::other("it does not hold the job's branch").into());
        }
        // Only a recent git checks the objects that it fetches from a bundle, and every git those of a pack.
        let index = self.git().args(["index-pack", "--stdin", "--fix-thin", "--strict"]);
        index.stream(file, &mut tokio::io::sink(), MAX_HEADER_BYTES).await?;
        self.git().args(["rev-list", "--objects", "--quiet"]).args(self.new_in(head)).text().await?;
        if self.git().args(["cat-file", "-t", head.as_str()]).text().await?.trim() != "commit" {
            return Err(io::Error::other("its branch is not a commit").into());
        }
        Ok(())
    }

    pub async fn changed_files(&self, head: &Commit) -> Result<Vec<ChangedFile>, GitError> {
        let listing =
            self.git().args(DIFF).args(["-z", "--numstat", self.start(), head.as_str()]).text().await?;
        let file = |line: &str| {
            let mut fields = line.splitn(3, '\t');
            let [added, removed] = [fields.next()?, fields.next()?].map(|count| count.parse().unwrap_or(0));
            Some(ChangedFile { path: fields.next()?.into(), added, removed })
        };
        Ok(listing.split('\0').filter_map(file).collect())
    }

    /// Writes the change as a patch that `git apply` takes.
    pub async fn write_diff(
        &self,
        head: &Commit,
        output: &mut (impl AsyncWrite + Unpin),
        limit: u64,
    ) -> Result<(), GitError> {
        let git = self.git().args(DIFF).args(["--patch", "--binary", self.start(), head.as_str()]);
        git.stream(tokio::io::empty(), output, limit).await
    }

    /// Writes the content of all that the repository does not have yet: files, folders and commits.
    pub async fn write_new_objects(
        &self,
        head: &Commit,
        output: &mut (impl AsyncWrite + Unpin),
        limit: u64,
    ) -> Result<(), GitError> {
        let list = self.git().args(["rev-list", "--objects", "--no-object-names"]).args(self.new_in(head));
        let ids = list.text().await?;
        self.git().args(["cat-file", "--batch="]).stream(ids.as_bytes(), output, limit).await
    }

    /// What each new commit changes, but for merges.
    pub async fn changed_by_commits(&self, head: &Commit) -> Result<BTreeSet<Entry>, GitError> {
        let commits = self.git().args(["rev-list", "--no-merges"]).args(self.new_in(head)).text().await?;
        let git = self.git().args(DIFF).args(["-z", "--stdin", "--root", "--no-commit-id"]);
        Ok(Entry::parse(&git.text_for(&commits).await?))
    }

    /// What a pull request from `tip` would change in the base.
    pub async fn proposed_by(&self, tip: &Commit) -> Result<BTreeSet<Entry>, GitError> {
        let fork = match &self.branch.base {
            Some((_, base)) => {
                self.git().args(["merge-base", base.as_str(), tip.as_str()]).answer_for("").await?
            }
            None => None,
        };
        let from = fork.as_deref().map_or(EMPTY_TREE, str::trim);
        Ok(Entry::parse(&self.git().args(DIFF).args(["-z", from, tip.as_str()]).text().await?))
    }

    pub async fn is_ancestor(&self, older: &Commit, newer: &Commit) -> Result<bool, GitError> {
        self.git().check_ancestor(older, newer).await
    }

    /// Whether a file that the repository already has holds this line of text.
    pub async fn repository_holds(&self, text: &str) -> Result<bool, GitError> {
        if text.contains('\n') || self.branch.known().next().is_none() {
            return Ok(false);
        }
        let git = self.git().args(["grep", "--quiet", "--fixed-strings", "-f", "-"]);
        Ok(git.args(self.branch.known().map(Commit::as_str)).answer_for(text).await?.is_some())
    }

    pub async fn push(&self, head: &Commit) -> Result<(), PushError> {
        self.remote.push(self.folder.path(), head, &self.branch.reference(), false).await
    }

    /// Finds out whether a push would be let in. Nothing is sent.
    pub async fn try_push(&self) -> Result<(), PushError> {
        let commit = self.git().commit(EMPTY_TREE, &[], "A trial").await;
        let commit = commit.map_err(|error| PushError::NoAnswer(error.to_string()))?;
        self.remote.push(self.folder.path(), &commit, &self.branch.reference(), true).await
    }

    /// The range of the commits that the repository does not have.
    fn new_in(&self, head: &Commit) -> Vec<String> {
        self.branch.known().map(|known| format!("^{known}")).chain([head.to_string()]).collect()
    }

    fn start(&self) -> &str {
        self.branch.start.as_ref().map_or(EMPTY_TREE, Commit::as_str)
    }

    fn git(&self) -> Git {
        Git::local(self.remote.context, self.folder.path())
    }
}

impl Entry {
    /// Whether it is a submodule afterwards, or the list of submodules.
    pub fn concerns_submodules(&self) -> bool {
        self.versions.split(' ').nth(1) == Some("160000") || self.path.eq_ignore_ascii_case(".gitmodules")
    }

    /// Reads git's raw format, in which a NUL ends each field.
    fn parse(raw: &str) -> BTreeSet<Self> {
        let fields: Vec<_> = raw.split('\0').collect();
        let (pairs, _) = fields.as_chunks();
        pairs.iter().map(|&[versions, path]| Self { path: path.into(), versions: versions.into() }).collect()
    }
}
