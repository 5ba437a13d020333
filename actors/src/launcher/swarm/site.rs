//! What all the services that are made for one job have in common.

use std::sync::Arc;

use drover_config::Cluster;
use drover_worker::Binary;

use super::image::{self, Image};
use super::manager::{Manager, patiently};
use crate::job::{ExitReason, Failure};
use crate::launcher::context::LaunchContext;

/// An agent's image on a cluster.
pub(super) struct Site<'a> {
    pub context: &'a LaunchContext,
    pub cluster: &'a Cluster,
    pub manager: Arc<Manager>,
    pub image: Image,
    /// Only nodes of this architecture are used.
    pub architecture: String,
    pub worker: &'static Binary,
}

impl<'a> Site<'a> {
    pub async fn of(context: &'a LaunchContext) -> Result<Self, Failure> {
        let LaunchContext { fleet, agent, job, .. } = context;
        let configured = fleet.settings.cluster.as_ref().zip(agent.docker.image.as_ref());
        let (cluster, image) =
            configured.ok_or_else(|| ExitReason::Sandbox.because("set `cluster` and `docker.image`"))?;
        let manager = patiently(cluster, job, || Manager::connect(cluster)).await?;
        let with_worker = |name: &str| Some((name.to_owned(), Binary::for_architecture(name)?));
        let found = [&manager.architecture, "amd64", "arm64"].into_iter().find_map(with_worker);
        let (architecture, worker) = found.ok_or_else(|| {
            ExitReason::Sandbox
                .because("this build of drover has no worker; see the build's warnings and docs/docker.md")
        })?;
        let image = image::resolve(&manager, &fleet.environment, image).await;
        Ok(Self { context, cluster, manager, image, architecture, worker })
    }
}
