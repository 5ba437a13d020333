//! Tries the places that a container's `claude` can come from, cheapest first. Each is tried in the image itself.

use std::path::Path;

use async_trait::async_trait;

use super::choice::{Choice, Origin, about_own, choose};
use super::host_file::HostFile;
use super::wrapper;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::owner::ContainerOwner;
use crate::launcher::container::probe::{Answer, ImageFacts};
use crate::launcher::locate::find_claude;
use crate::launcher::version::ClaudeVersion;

const CHOSEN: &str = "DROVER_LINUX_CLAUDE";

/// Gets programs to the containers of one image.
#[async_trait]
pub(in crate::launcher) trait Lender: Sync {
    /// A `claude` that is offered to a container.
    type Lent: Send + Sync;

    fn image(&self) -> &str;

    async fn lend_file(&self, file: HostFile) -> Result<Self::Lent, Failure>;

    async fn lend_release(&self) -> Result<Self::Lent, Failure>;

    async fn try_out(&self, lent: Option<&Self::Lent>) -> Result<ImageFacts, Failure>;
}

type Found<L> = (ImageFacts, Result<Option<<L as Lender>::Lent>, Failure>);

/// Returns the facts of the image, and the `claude` to lend it, which is `None` if its own is to run. A shell can do
/// without either, so that failure is kept apart.
pub(in crate::launcher) async fn search<L: Lender>(
    site: &L,
    owner: &ContainerOwner,
) -> Result<Found<L>, Failure> {
    let environment = &owner.fleet.environment;
    if let Some(path) = environment.get(CHOSEN) {
        let Some(file) = HostFile::at(Path::new(path)) else {
            let why = format!("{CHOSEN} names {path}, which is not a Linux program; correct it, or unset it");
            return Ok((site.try_out(None).await?, Err(ExitReason::Sandbox.because(why))));
        };
        let lent = site.lend_file(file).await?;
        let origin = Origin { name: format!("{path} ({CHOSEN})"), fix: "point that at a newer one" };
        return Ok(settle(site, site.try_out(Some(&lent)).await?, Some(lent), &origin));
    }

    let on_host = |path: &Path| Origin {
        name: path.display().to_string(),
        fix: "run `claude update`, or set DROVER_LINUX_CLAUDE to a newer one",
    };
    let found = find_claude(environment);
    let mut about_host = match environment.get("DROVER_CLAUDE").filter(|_| found.is_err()) {
        Some(name) => format!("the host has no program {name} (DROVER_CLAUDE)"),
        None => "the host has none for Linux".to_owned(),
    };
    if let Ok(path) = found
        && let Some(file) = HostFile::at(&path)
    {
        let lent = site.lend_file(file).await?;
        let mut facts = site.try_out(Some(&lent)).await?;
        if facts.lent.runs() {
            return Ok(settle(site, facts, Some(lent), &on_host(&path)));
        }
        about_host = format!("{} does not run in the image ({})", path.display(), facts.lent.complaint());
        let version = wrapper::version_behind(&path, owner).await;
        if let Some(old) = version.filter(|version| *version < ClaudeVersion::OLDEST) {
            facts.lent = Answer::Version(old);
            return Ok(settle(site, facts, None, &on_host(&path)));
        }
        if let Some(version) = version
            && let Some(real) = wrapper::program_behind(&path, version, owner).await
            && let Some(file) = HostFile::at(&real)
            && let lent = site.lend_file(file).await?
            && let facts = site.try_out(Some(&lent)).await?
            && facts.lent.version().is_some()
        {
            return Ok(settle(site, facts, Some(lent), &on_host(&path)));
        }
    }

    let facts = site.try_out(None).await?;
    let origin =
        Origin { name: format!("Claude Code {}", ClaudeVersion::TESTED), fix: "set DROVER_LINUX_CLAUDE" };
    if facts.own.is_supported() {
        return Ok(settle(site, facts, None, &origin));
    }
    match site.lend_release().await {
        Ok(lent) => Ok(settle(site, site.try_out(Some(&lent)).await?, Some(lent), &origin)),
        Err(Failure { message, .. }) => {
            let why = format!(
                "the container has no claude: {about_host}{}, and {message}; set {CHOSEN} to the \
                 path of a Linux build, or use an image that has one",
                about_own(&facts.own)
            );
            Ok((facts, Err(ExitReason::Sandbox.because(why))))
        }
    }
}

fn settle<L: Lender>(site: &L, facts: ImageFacts, lent: Option<L::Lent>, origin: &Origin) -> Found<L> {
    let choice = choose(&facts.own, &facts.lent, origin, site.image());
    (facts, choice.map(|choice| lent.filter(|_| choice == Choice::Lent)))
}
