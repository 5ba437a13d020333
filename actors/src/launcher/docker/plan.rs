//! Everything that is decided about a container before it is created.

use drover_config::Network;

use super::engine::Engine;
use super::lend::LocalLender;
use super::mounts::{LENT_FOLDER, Mounts};
use super::request::{self, Request};
use super::site::Site;
use super::user::JobUser;
use super::{image, mount_plan, network, programs};
use crate::job::Failure;
use crate::launcher::container::access::ApiAccess;
use crate::launcher::container::interface::Profile;
use crate::launcher::container::labels::SPEC_LABEL;
use crate::launcher::container::paths::at;
use crate::launcher::container::{ContainerOwner, ProgressSink, certificates, claude};
use crate::launcher::guard::JobGuard;
use crate::support::text::digest;

pub(super) struct ContainerPlan {
    pub owner: ContainerOwner,
    pub engine: Engine,
    pub user: JobUser,
    pub mounts: Mounts,
    pub profile: Profile,
    pub request: Request,
    /// A digest that is equal for two plans only if one container can stand in for the other.
    pub fingerprint: String,
    /// A promise that this engine does not keep.
    pub warning: Option<&'static str>,
}

impl ContainerPlan {
    /// Makes the plan, and gets the engine whatever it lacks for that: the image, the worker and `claude`.
    pub async fn new(
        owner: ContainerOwner,
        engine: Engine,
        guard: Option<JobGuard>,
        progress: ProgressSink<'_>,
    ) -> Result<Self, Failure> {
        let (docker, environment) = (&owner.agent.docker, &owner.fleet.environment);
        let user = JobUser::new(&owner.agent, &owner.workspace, engine.traits.users);
        let access = ApiAccess::decide(&owner.agent, environment)?;
        let mut mounts = mount_plan::mounts(&owner, &user, &engine.socket)?;
        let bridge = async {
            if docker.network == Network::Bridge {
                network::ensure(&engine.api).await.map(Some)
            } else {
                Ok(None)
            }
        };
        let (image, bridge) = tokio::try_join!(
            image::ensure(&engine.api, environment, docker.image.as_ref(), progress),
            bridge
        )?;

        let site = Site { owner: &owner, engine: &engine, image, user, guard, progress };
        let worker = programs::worker(&site).await?;
        let (facts, claude) =
            claude::search(&LocalLender { site: &site, worker: &worker, mounts: &mounts }, &owner).await?;
        let lent = claude.as_ref().ok().and_then(Option::as_ref);
        mounts.0.extend(worker.0.into_iter().chain(lent.iter().flat_map(|lent| lent.mounts.0.clone())));
        mount_plan::add_accounts(&mut mounts, &owner, user.inside, &facts)?;
        mount_plan::make_mount_points(&mounts);

        let exposed = bridge.as_ref().is_some_and(|bridge| !bridge.keeps_agents_apart);
        let warning = exposed.then_some("this engine lets agents on the bridge network reach each other");
        let network = bridge.map_or_else(|| docker.network.to_string(), |bridge| bridge.id);
        let parts = (docker, user, &site.image.id, &network, &access, &mounts.0, mounts.identity());
        let fingerprint = digest(format!("{parts:?}"));
        let mut request = request::for_jobs(&site, &mounts, network)?;
        request.body.labels.get_or_insert_default().insert(SPEC_LABEL.into(), format!("{fingerprint:.16}"));
        let has_certificates = certificates::FOLDERS.iter().any(|folder| mounts.touches(&at(folder)));
        let profile = Profile {
            user: user.inside,
            is_mapped_root: user.is_mapped_root(),
            upstream: access.upstream_from_host(engine.traits.shares_kernel),
            access,
            claude: claude.map(|lent| lent.map(|_| LENT_FOLDER.into())),
            has_time_zones: facts.has_time_zones,
            certificates: certificates::variables(docker, has_certificates, facts.bundle_is_whole),
        };
        Ok(Self { owner, engine, user, mounts, profile, request, fingerprint, warning })
    }
}
