//! Finds a `claude` for the containers of a cluster, and tries it in a helper.

use async_trait::async_trait;

use super::miss::{Attempts, Miss};
use super::programs;
use super::site::Site;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::claude::{HostFile, Lender, Release};
use crate::launcher::container::probe::{self, ImageFacts};
use crate::launcher::container::{ContainerOwner, progress};
use crate::store::CacheEntry;
use crate::support::turns;

#[async_trait]
impl Lender for Site<'_> {
    type Lent = HostFile;

    fn image(&self) -> &str {
        &self.image.name
    }

    async fn lend_file(&self, file: HostFile) -> Result<HostFile, Failure> {
        Ok(file)
    }

    /// It is kept on the host, for the nodes that are yet to get it.
    async fn lend_release(&self) -> Result<HostFile, Failure> {
        let owner = ContainerOwner::from(self.context);
        let release = Release::new(&owner, &self.architecture);
        let (id, _turn) = (release.id(), turns::take(&release.id(), || ()).await);
        let file = CacheEntry::program(&owner.state, &id);
        if !file.exists() {
            let cannot =
                |error| ExitReason::Sandbox.because(format!("cannot write {}: {error}", file.display()));
            let draft = owner.state.draft().map_err(cannot)?;
            release.fetch(draft.reopen(), &progress::of_job(self.context)).await?;
            crate::store::keep(draft, file.clone()).await.map_err(cannot)?;
        }
        Ok(HostFile { id, path: file, is_script: false })
    }

    async fn try_out(&self, claude: Option<&HostFile>) -> Result<ImageFacts, Failure> {
        let probe = async {
            let mut attempts = Attempts::default();
            loop {
                match self.probe(claude).await {
                    Ok(facts) => return Ok(facts),
                    Err(miss) => attempts.allow_another(miss)?,
                }
            }
        };
        let key = (&self.image.id, &self.architecture, claude.map(|claude| &claude.id));
        let is_script = claude.is_some_and(|claude| claude.is_script);
        probe::cached(&ContainerOwner::from(self.context), key, is_script, Box::pin(probe)).await
    }
}

impl Site<'_> {
    async fn probe(&self, claude: Option<&HostFile>) -> Result<ImageFacts, Miss> {
        let (helper, path) = (programs::helper(self, None, claude).await?, claude.map(HostFile::path));
        let facts =
            probe::run(&helper.line.worker, &self.context.agent.docker, self.image(), path.as_deref()).await;
        // A node that is lost meanwhile says nothing about the image.
        programs::look_around(&helper.line, "/").await?;
        helper.close().await;
        Ok(facts?)
    }
}
