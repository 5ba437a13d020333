//! Gets a job a container on some node, and makes that ready.

use std::collections::BTreeSet;

use drover_config::{Network, User};
use drover_worker::{Destination, Limits, NetworkLock, Setup};
use tokio::time::Instant;

use super::miss::{Attempts, Miss};
use super::programs::{self, Node};
use super::remote::Remote;
use super::service::SecretFile;
use super::sessions::{MEMORY, Sessions};
use super::site::Site;
use super::spec::{self, Role};
use super::workspace::{self, Writable};
use crate::job::Failure;
use crate::launcher::container::access::ApiAccess;
use crate::launcher::container::claude::HostFile;
use crate::launcher::container::gateway::GatewayPort;
use crate::launcher::container::interface::{Interior, Profile};
use crate::launcher::container::paths::{HOME, MIRROR, SESSIONS, WORKSPACE, at};
use crate::launcher::container::{ContainerOwner, accounts, certificates, claude, home, setup};
use crate::launcher::context::LaunchContext;

/// A container that is ready for its job.
pub(super) struct Placed {
    pub remote: Remote,
    pub node: String,
    pub interior: Interior,
    pub sessions: Sessions,
}

/// What is decided before a node is.
struct Plan<'a> {
    site: Site<'a>,
    owner: ContainerOwner,
    profile: Profile,
    claude: Option<HostFile>,
    accounts: Vec<SecretFile>,
}

pub(super) async fn place(context: &LaunchContext) -> Result<Placed, Failure> {
    let plan = Box::pin(Plan::new(context)).await?;
    let (mut pinned, mut attempts) = (None, Attempts::default());
    loop {
        let since = Instant::now();
        let miss = match Box::pin(plan.place_once(pinned.take(), since)).await {
            Ok(placed) => return Ok(placed),
            Err(miss) => miss,
        };
        let lacking = if let Miss::NoStart(node, _) = &miss { Some(node.clone()) } else { None };
        attempts.allow_another(miss)?;
        let Some(node) = lacking else { continue };
        match Box::pin(programs::supply(&plan.site, &node, plan.claude.as_ref(), since)).await {
            // Otherwise Swarm might choose one node after another that lacks the programs.
            Ok(()) => pinned = Some(node),
            Err(Miss::Failed(failure)) => return Err(failure),
            Err(Miss::NoStart(..) | Miss::Withdrawn) => {}
        }
    }
}

impl<'a> Plan<'a> {
    async fn new(context: &'a LaunchContext) -> Result<Self, Failure> {
        let (owner, docker) = (ContainerOwner::from(context), &context.agent.docker);
        let access = ApiAccess::decide(&owner.agent, &owner.fleet.environment)?;
        // One that is too large is refused before any wait for a node.
        if owner.workspace.repo().is_none() {
            workspace::list(owner.clone()).await?;
        }
        let site = Site::of(context).await?;
        let (facts, claude) = claude::search(&site, &owner).await?;
        let (claude, user) = (claude?, docker.user.unwrap_or(User::UNPRIVILEGED));
        let account = |(name, content): (_, String)| SecretFile {
            path: format!("/etc/{name}"),
            content: content.into(),
            owner: 0,
            mode: 0o644,
        };
        let profile = Profile {
            user,
            is_mapped_root: false,
            upstream: access.upstream.clone(),
            access,
            claude: Ok(claude.as_ref().map(HostFile::folder)),
            has_time_zones: facts.has_time_zones,
            certificates: certificates::variables(docker, false, facts.bundle_is_whole),
        };
        Ok(Self {
            site,
            owner,
            profile,
            claude,
            accounts: accounts::files(docker, user, &facts).into_iter().map(account).collect(),
        })
    }

    async fn place_once(&self, pinned: Option<String>, since: Instant) -> Result<Placed, Miss> {
        let (site, worker) = (&self.site, programs::worker_path(&self.site));
        let spec = spec::service(site, Role::Job, vec![worker.clone()], pinned.as_deref());
        let remote = Remote::start(site, spec, self.accounts.clone(), pinned.is_some()).await?;
        let line = &remote.line;
        let ready = line
            .in_time(line.worker.prepare(self.setup()))
            .await
            .map_err(Miss::of_call("set up the container"))?;
        let (node, has_claude) =
            programs::look_around(line, &self.claude.as_ref().map_or(worker, HostFile::path)).await?;
        if !has_claude {
            Box::pin(programs::supply(site, &node.id, self.claude.as_ref(), since)).await?;
        }
        if self.owner.workspace.repo().is_none() {
            let (mut folder, entries) = workspace::list(self.owner.clone()).await?;
            let copied = line.worker.put(&mut folder, entries, Destination::Own(WORKSPACE.into())).await;
            copied.map_err(Miss::of_call("copy the working directory")).map_err(|miss| {
                miss.with_advice("check that drover can read it, that `docker.shadow` names folders, and that the image has no VOLUME in /workspace")
            })?;
        }
        let sessions = async {
            let sessions = Sessions::follow(&self.owner, line.worker.clone()).await?;
            sessions.bring(MEMORY).await.map(|()| sessions)
        };
        let sessions = sessions.await.map_err(Miss::of_call("copy the agent's memory"))?;
        self.warn_of_missing_limits(&node, ready.limits);
        let interior = Interior {
            profile: self.profile.clone(),
            worker: line.worker.clone(),
            gateway: ready.port.map(GatewayPort),
        };
        Ok(Placed { remote, node: node.name, interior, sessions })
    }

    fn setup(&self) -> Setup {
        let agent = &self.owner.agent;
        let in_workspace = |path| at(WORKSPACE).join(path);
        let (mut files, home) = (home::files(agent), at(HOME));
        let sessions = at(SESSIONS);
        let in_home =
            files.keys().filter_map(|file| file.below(&home)?.parent()).chain(sessions.below(&home));
        let mut folders: BTreeSet<_> =
            in_home.flat_map(|path| path.ancestors()).map(|step| home.join(step)).collect();
        let own_folders = if self.owner.workspace.repo().is_some() {
            folders.insert(at(WORKSPACE));
            vec![MIRROR.into()]
        } else {
            let writable = Writable::of(agent);
            folders.extend(writable.folders.iter().cloned().map(in_workspace));
            files.extend(writable.metadata.clone().map(|file| (in_workspace(file), String::new())));
            writable.parents().into_iter().collect()
        };
        Setup {
            volumes: vec![("/tmp".into(), false)],
            own_folders,
            followed: Some(SESSIONS.into()),
            network: Some(if agent.docker.network == Network::None {
                NetworkLock::Everything
            } else {
                NetworkLock::Neighbours
            }),
            ..setup::common(self.profile.user, &self.profile.access, &folders, files)
        }
    }

    /// Swarm and its nodes drop a limit that they cannot set, without a word.
    fn warn_of_missing_limits(&self, Node { name, .. }: &Node, limits: Limits) {
        let docker = &self.owner.agent.docker;
        let missing = [
            (limits.memory.is_none_or(|limit| limit > docker.memory.0), "memory"),
            (limits.pids.is_none_or(|limit| limit > docker.pids_limit.get().into()), "processes"),
            (limits.can_swap, "swap, as Swarm cannot before Docker 29"),
        ];
        for (_, what) in missing.into_iter().filter(|(is_missing, _)| *is_missing) {
            self.site
                .context
                .job
                .warn(format!("the engine warns: the node {name} does not limit the job's {what}"));
        }
    }
}
