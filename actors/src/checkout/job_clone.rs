//! One clone, from its checkout to the commit that leaves it.

use std::sync::Arc;

use bytesize::ByteSize;
use drover_config::{Checkout, Skip};
use tokio::fs::File;

use super::script::{Call, CallError, Report, Script, pattern_for};
use super::start::{EarlierWork, Start};
use super::{cache, save};
use crate::git::{Branch, Commit, Mirror, Remote};
use crate::hooks::Metadata;
use crate::job::{ExitReason, Failure, JobChanges, JobId, Progress};
use crate::launcher::{LaunchContext, Launcher, credential};
use crate::support::files;

/// The largest bundle that is taken from a job, unless `publish.max_size` is larger.
const MAX_BUNDLE_BYTES: u64 = 256 << 20;

pub(crate) struct JobClone {
    context: Arc<LaunchContext>,
    spec: Checkout,
    script: Script,
    branch: Branch,
    /// The commit that was last checked out or saved.
    head: Option<Commit>,
    /// The id of a tree with the files that `setup` has made, or nothing.
    made_by_setup: String,
    /// The work that is yet to be brought back: the job that saved it, and its commit.
    own_work: Option<(JobId, Commit)>,
}

/// A commit that the host has saved.
pub(crate) struct Committed {
    pub changes: JobChanges,
    /// Whether the job has dropped or rewritten commits that it started from.
    pub rewrote_history: bool,
}

impl JobClone {
    /// Fetches the repository, and fills the launcher's empty workspace.
    pub async fn check_out(
        context: Arc<LaunchContext>,
        launcher: &dyn Launcher,
        spec: &Checkout,
        earlier: Option<&EarlierWork>,
    ) -> Result<Self, Failure> {
        let cannot = |why: String| ExitReason::Setup.because(why);
        let mirror = Mirror::of(Remote::new(&context, spec));
        let (refs, ()) = tokio::join!(mirror.fetch(), cache::restore(&context, launcher, spec));
        let refs = refs?;
        let in_repository = Start::in_repository(&context, spec, &mirror, &refs).await.map_err(cannot)?;
        let never_committed = spec.cache.iter().filter_map(|folder| folder.to_str()).map(Into::into);
        let script = Script {
            branch: in_repository.branch.name.clone(),
            objects: share_objects(&context, launcher, spec).await?,
            packed_refs: refs.packed_for_clone(),
            excludes: never_committed
                .chain(metadata_file(&context))
                .map(|path: String| pattern_for(&path))
                .collect(),
        };
        let (branch, spec) = (in_repository.branch.clone(), spec.clone());
        let mut clone =
            Self { script, branch, head: None, made_by_setup: String::new(), own_work: None, spec, context };

        if let Some((earlier, mut start)) =
            earlier.and_then(|work| Some(work).zip(in_repository.after(work, &clone.context)))
        {
            let saved = if earlier.is_own {
                std::mem::replace(&mut start.head, start.branch.start.clone())
            } else {
                None
            };
            match clone.begin_at(launcher, start).await {
                Err(why) if earlier.job != *clone.context.job.id() => clone
                    .context
                    .job
                    .warn(format!("the job starts without the change of {}: {why}", earlier.job)),
                other => {
                    clone.own_work = saved.map(|saved| (earlier.job.clone(), saved));
                    return other.map(|()| clone);
                }
            }
        }
        clone.begin_at(launcher, in_repository).await.map(|()| clone)
    }

    pub fn branch(&self) -> &Branch {
        &self.branch
    }

    /// Keeps what `setup` has left out of the job's change.
    pub async fn note_setup(&mut self, launcher: &dyn Launcher) -> Result<(), Failure> {
        let report = self.call(launcher, &["note_setup"]).report().await;
        let report =
            report.map_err(|error| error.failure(ExitReason::Setup, "list what `setup` has left"))?;
        self.script.excludes.extend(report.all("pattern").map(Into::into));
        self.made_by_setup = report.list("made").unwrap_or_default();
        if let Some(files) = report.list("modified") {
            self.context
                .job
                .warn(format!("`checkout.setup` has changed {files}, which counts as the job's change"));
        }
        Ok(())
    }

    /// Brings back the job's own earlier work, if it has any. That follows `setup`, as it did the first time.
    pub async fn resume(&mut self, launcher: &dyn Launcher) -> Result<(), Failure> {
        let Some((job, saved)) = self.own_work.take() else { return Ok(()) };
        let report = self.call(launcher, &["resume", saved.as_str(), &mark_of(&job)]).report().await;
        report.map_err(|error| error.failure(ExitReason::Setup, "restore the job's earlier work"))?;
        self.context.job.notice(format!("restored the work of {job}"));
        Ok(())
    }

    /// Commits what the job has left, under `title`, and saves the change on the host.
    pub async fn commit(&mut self, launcher: &dyn Launcher, title: &str) -> Result<Committed, Failure> {
        let mark = mark_of(self.context.job.id());
        let call = self.call(launcher, &["commit", text(&self.branch.start), &mark, &self.made_by_setup]);
        let report = call.report_for(format!("{title}\n\n{mark}").as_bytes()).await;
        let report = report.map_err(|error| error.failure(ExitReason::Publish, "commit the job's work"))?;
        let is_elsewhere = report.list("elsewhere").is_some();
        let stranded = report.list("stranded");
        let left_out = [
            report.list("nested").map(|folders| format!("{folders}, which is another repository's folder")),
            report.list("edited").map(|files| format!("the edits to {files}, which `setup` made")),
            stranded.as_ref().filter(|_| !is_elsewhere).map(|names| format!("the commits of {names}")),
        ];
        for what in left_out.into_iter().flatten() {
            self.context.job.warn(format!("the change leaves out {what}"));
        }
        let elsewhere =
            stranded.filter(|_| is_elsewhere).map(|names| format!("its work in {names}, and not at HEAD"));
        let unfinished = report.list("unfinished").map(|what| format!("{what} unresolved")).or(elsewhere);
        Ok(Committed {
            changes: self.save(launcher, &report, unfinished).await?,
            rewrote_history: report.list("rewritten").is_some(),
        })
    }

    /// Removes what the commit does not hold, so that a check cannot pass because of it. Returns some of the paths.
    pub async fn remove_ignored(&self, launcher: &dyn Launcher) -> Result<Option<String>, Failure> {
        let report = self.call(launcher, &["remove_ignored"]).report().await;
        let report =
            report.map_err(|error| error.failure(ExitReason::Verify, "remove the files that git ignores"))?;
        Ok(report.list("removed"))
    }

    /// Undoes what a check has done to the files.
    pub async fn restore(&self, launcher: &dyn Launcher) -> Result<(), Failure> {
        let report = self.call(launcher, &["restore", text(&self.head)]).report().await;
        report.map(drop).map_err(|error| error.failure(ExitReason::Verify, "go back to the job's commit"))
    }

    /// Merges what has been pushed to the branch since the job began, and saves the result. `None` if nothing has.
    pub async fn catch_up(&mut self, launcher: &dyn Launcher) -> Result<Option<JobChanges>, Failure> {
        let mirror = Mirror::of(Remote::new(&self.context, &self.spec));
        // If the repository cannot be reached, the push tries for longer, and is refused if the branch has moved.
        let Ok(refs) = mirror.fetch().await else { return Ok(None) };
        let Some(tip) = refs.tip(&self.branch.name).filter(|tip| self.branch.remote.as_ref() != Some(tip))
        else {
            return Ok(None);
        };
        let cannot = |why: String| {
            let name = &self.branch.name;
            ExitReason::Publish.because(format!(
                "someone has {why} while the job ran, and {name} stays as they left it; run the job again"
            ))
        };
        let unread =
            |error| ExitReason::Publish.because(format!("cannot read what was pushed meanwhile: {error}"));
        if let Some(earlier) = &self.branch.remote
            && !mirror.is_ancestor(earlier, tip).await.map_err(unread)?
        {
            return Err(cannot("rewritten the branch".into()));
        }
        share_objects(&self.context, launcher, &self.spec).await?;
        let report = self.call(launcher, &["merge", text(&self.head), tip.as_str()]).report().await;
        let report =
            report.map_err(|error| error.failure(ExitReason::Publish, "merge what was pushed meanwhile"))?;
        let Some(merged) = report.all("head").next().and_then(Commit::parse) else {
            return Err(cannot(format!(
                "pushed other changes to {}",
                report.list("conflict").unwrap_or("it".into())
            )));
        };
        self.branch.remote = Some(tip.clone());
        if self.head == Some(merged) {
            return Ok(None);
        }
        self.context.job.notice(format!("merged {:.12}, which was pushed while the job ran", tip.as_str()));
        self.branch.start = Some(tip.clone());
        self.save(launcher, &report, None).await.map(Some)
    }

    pub async fn store_cache(&self, launcher: &dyn Launcher) {
        cache::store(&self.context, launcher, &self.spec).await;
    }

    /// The content of `metadata_file`, if the agent's hooks want it and the clone has it.
    pub async fn read_metadata(&self, launcher: &dyn Launcher) -> Option<String> {
        let (path, limit, mut content) = (metadata_file(&self.context)?, Metadata::MAX_BYTES + 1, Vec::new());
        let call = self.call(launcher, &["read_file", &path, &limit.to_string()]);
        call.stream(tokio::io::empty(), &mut content, limit).await.ok()?;
        (!content.is_empty()).then(|| String::from_utf8_lossy(&content).into_owned())
    }

    async fn begin_at(
        &mut self,
        launcher: &dyn Launcher,
        Start { branch, head, bundle }: Start,
    ) -> Result<(), Failure> {
        let report = match bundle {
            None => self.call(launcher, &["check_out", text(&head)]).report().await,
            Some(path) => match File::open(path).await {
                Ok(file) => self.call(launcher, &["check_out", text(&head), "bundle"]).report_for(file).await,
                Err(error) => Err(CallError::Failed(format!("its bundle cannot be read ({error})"))),
            },
        };
        let report = report.map_err(|error| error.failure(ExitReason::Setup, "check out the repository"))?;
        for (skip, keyword, what) in
            [(Skip::Submodules, "submodule", "submodules"), (Skip::Lfs, "lfs", "files in Git LFS")]
        {
            if let Some(example) = report.list(keyword).filter(|_| !self.spec.skip.contains(&skip)) {
                return Err(ExitReason::Setup.because(format!(
                    "the repository has {what}, such as {example}, which drover does not fetch; \
                     add `{skip}` to `checkout.skip` to work without them"
                )));
            }
        }
        self.context.job.notice(match &head {
            Some(head) => format!("checked out {:.12} as {}", head.as_str(), branch.name),
            None => format!("the repository is empty; began {}", branch.name),
        });
        (self.branch, self.head) = (branch, head);
        Ok(())
    }

    /// Takes the commit that `report` names out of the job's place, and puts it on the job's record.
    async fn save(
        &mut self,
        launcher: &dyn Launcher,
        report: &Report,
        unfinished: Option<String>,
    ) -> Result<JobChanges, Failure> {
        let (context, branch) = (&*self.context, &self.branch);
        let cannot =
            |why: String| ExitReason::Publish.because(format!("cannot save the job's change: {why}"));
        let head = report
            .all("head")
            .next()
            .map(Commit::parse)
            .ok_or_else(|| cannot("git named no commit".into()))?;
        let changes = match head.as_ref().filter(|_| head != branch.start) {
            None => save::unchanged(branch),
            Some(head) => {
                let largest = context.agent.publish.as_ref().map_or(0, |publish| publish.max_size.0);
                let limit = context.state.room_for(MAX_BUNDLE_BYTES.max(largest));
                let bundle = context.state.draft().map_err(|error| cannot(error.to_string()))?;
                let mut file = File::from_std(bundle.reopen().map_err(|error| cannot(error.to_string()))?);
                let args: Vec<_> = ["bundle"].into_iter().chain(branch.known().map(Commit::as_str)).collect();
                match self.call(launcher, &args).stream(tokio::io::empty(), &mut file, limit).await {
                    Err(CallError::TooMuchOutput) => {
                        return Err(cannot(format!("it is over {}", ByteSize(limit))));
                    }
                    other => other
                        .map_err(|error| error.failure(ExitReason::Publish, "bundle the job's change"))?,
                }
                let (remote, secrets) = (Remote::new(context, &self.spec), credential::all_secrets(context));
                let saved = save::save(context, remote, branch, head, bundle, secrets).await;
                saved.map_err(|error| cannot(format!("its bundle is damaged or too large ({error})")))?
            }
        };
        let unfinished = unfinished.map(|what| format!("{:.1000}", context.job.log.secrets.redact(&what)));
        let changes = JobChanges { unfinished, ..changes };
        context.job.record(Progress::Changes(changes.clone()));
        self.head = head;
        Ok(changes)
    }

    fn call<'a>(&'a self, launcher: &'a dyn Launcher, args: &[&str]) -> Call<'a> {
        self.script.call(&self.context, launcher, args)
    }
}

/// Lets the job read all that the mirror has now. Returns the folder of its objects, as the job sees it.
async fn share_objects(
    context: &LaunchContext,
    launcher: &dyn Launcher,
    spec: &Checkout,
) -> Result<String, Failure> {
    let objects = context.state.create_mirror_objects(&spec.repo);
    launcher.share_objects(&objects.map_err(|error| ExitReason::Setup.because(error.to_string()))?).await
}

/// The last line of a commit that drover makes for `job`.
fn mark_of(job: &JobId) -> String {
    format!("Drover-Job: {job}")
}

/// A commit as the script takes it.
fn text(commit: &Option<Commit>) -> &str {
    commit.as_ref().map_or("", Commit::as_str)
}

/// The agent's `metadata_file`, if its hooks want that and it lies in the clone.
fn metadata_file(context: &LaunchContext) -> Option<String> {
    let path = files::within(context.agent.metadata_file.as_ref())
        .filter(|_| Metadata::is_wanted_by(&context.agent))?;
    Some(path.to_string_lossy().into_owned())
}
