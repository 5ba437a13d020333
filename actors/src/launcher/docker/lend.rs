//! Lends a `claude` to the containers of a local engine, and tries it in one.

use std::os::unix::fs::MetadataExt;

use async_trait::async_trait;
use drover_config::Access;
use drover_worker::{Identity, Setup};

use super::created::Created;
use super::mounts::{HostPath, LENT_CLAUDE, LENT_FOLDER, Mounts, Source};
use super::ownership::unusable;
use super::programs::{self, Program};
use super::request;
use super::site::Site;
use crate::job::Failure;
use crate::launcher::container::claude::{HostFile, Lender, Release};
use crate::launcher::container::paths::{JOB_FILES, at};
use crate::launcher::container::probe::{self, Answer, ImageFacts};
use crate::policy::containers::Disposal;

/// A `claude` that is offered to a container.
pub(super) struct Lent {
    pub mounts: Mounts,
    /// Changes with its content.
    pub id: String,
    pub is_script: bool,
}

pub(super) struct LocalLender<'a> {
    pub site: &'a Site<'a>,
    /// The mounts that give a container the worker.
    pub worker: &'a Mounts,
    /// Those of the job's container, which may hide the image's `claude`.
    pub mounts: &'a Mounts,
}

#[async_trait]
impl Lender for LocalLender<'_> {
    type Lent = Lent;

    fn image(&self) -> &str {
        &self.site.image.name
    }

    /// Mounts the file, or else copies it to the engine.
    async fn lend_file(&self, HostFile { path, id, is_script }: HostFile) -> Result<Lent, Failure> {
        let (site, real) = (self.site, HostPath::new(&path)?);
        let is_for_all = path.metadata().is_ok_and(|file| file.mode() & 0o005 == 0o005);
        let mount = if is_for_all && site.engine.traits.reaches_any_file() {
            (at(LENT_CLAUDE), Source::Bind(real, Access::ReadOnly))
        } else {
            let content = async {
                (site.progress)(&format!("copying {} to the engine", path.display()));
                let file =
                    tokio::fs::File::open(real.as_path()).await.map_err(|error| unusable(&path, &error))?;
                Ok((file.metadata().await.map_err(|error| unusable(&path, &error))?.len(), file))
            };
            let program = Program { path: LENT_CLAUDE, id: id.clone(), source: path.display().to_string() };
            (at(LENT_FOLDER), programs::ensure(site, &program, content).await?)
        };
        Ok(Lent { mounts: Mounts([mount].into()), id, is_script })
    }

    async fn lend_release(&self) -> Result<Lent, Failure> {
        let Site { owner, image, progress, .. } = self.site;
        // An engine can emulate an image of another architecture than its own.
        let release = Release::new(owner, &image.architecture);
        let program = Program { path: LENT_CLAUDE, id: release.id(), source: release.source() };
        let content = async { release.fetch(tempfile::tempfile_in(owner.state.path()), progress).await };
        let volume = programs::ensure(self.site, &program, content).await?;
        Ok(Lent { mounts: Mounts([(at(LENT_FOLDER), volume)].into()), id: program.id, is_script: false })
    }

    async fn try_out(&self, lent: Option<&Lent>) -> Result<ImageFacts, Failure> {
        let key = (&self.site.image.id, self.site.user, lent.map(|lent| &lent.id));
        let is_script = lent.is_some_and(|lent| lent.is_script);
        let mut facts = probe::cached(self.site.owner, key, is_script, self.probe(lent)).await?;
        // Only such a volume starts as a copy of what it covers.
        let cover = self.mounts.covering(&at(&facts.own_path));
        if cover.is_some_and(|target| self.mounts.0[target] != Source::Anonymous) {
            facts.own = Answer::Missing;
        }
        Ok(facts)
    }
}

impl LocalLender<'_> {
    async fn probe(&self, lent: Option<&Lent>) -> Result<ImageFacts, Failure> {
        let (site, mut mounts) = (self.site, self.worker.clone());
        mounts.0.insert(at("/tmp"), Source::Tmpfs("exec,mode=1777".into()));
        mounts.0.extend(lent.iter().flat_map(|lent| lent.mounts.0.clone()));
        let request = request::for_helper(site, &mounts);
        let mut helper =
            Created::new(site.engine, &site.owner.agent.name, request, site.guard.clone()).await?;
        let user = Some(Identity { uid: site.user.inside.uid, gid: site.user.inside.gid });
        let (worker, _) =
            helper.start(Setup { user, job_folder: JOB_FILES.into(), ..Setup::default() }).await?;
        let facts =
            probe::run(&worker, &site.owner.agent.docker, self.image(), lent.map(|_| LENT_CLAUDE)).await;
        helper.dispose(Disposal::Remove).await;
        facts
    }
}
