//! Everything that is decided about a container before it is created.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType, PortBinding, PortMap,
};
use drover_config::{Access, Agent, ContainerPath, Docker, Network, User};
use rustix::process::{getegid, geteuid};

use super::access::ApiAccess;
use super::engine::Engine;
use super::image::{self, ProgressSink};
use super::labels::{AGENT_LABEL, CREATED_LABEL, FLEET_LABEL, SPEC_LABEL};
use super::mounts::{HOME, HOMES, Mounts, Source, WORKSPACE};
use super::owner::ContainerOwner;
use super::{archive, mount_plan, network, relay};
use crate::job::{ExitReason, Failure};
use crate::support::text::digest;
use crate::workspace::Workspace;

/// The user of the main process. It is not the job's, so a job can neither end that process nor keep it alive.
const IDLE_USER: &str = "65533:65533";

/// The main process, unless the relay takes its place. Either waits on the stdin that drover has attached, so the
/// container stops when drover dies.
const IDLE_COMMAND: &str = "while read -r _; do :; done";

pub(super) struct ContainerPlan {
    pub owner: ContainerOwner,
    pub api: bollard::Docker,
    pub user: User,
    pub mounts: Mounts,
    pub access: ApiAccess,
    /// Its socket to the gateway, if it uses that.
    pub socket_name: Option<String>,
    pub request: ContainerCreateBody,
    /// A digest that is equal for two plans only if one container can stand in for the other.
    pub fingerprint: String,
    /// A promise that this engine does not keep.
    pub warning: Option<&'static str>,
}

impl ContainerPlan {
    /// Makes the plan, and fetches the image if need be.
    pub async fn new(
        owner: ContainerOwner,
        Engine { api, socket, shares_kernel }: Engine,
        progress: ProgressSink<'_>,
    ) -> Result<Self, Failure> {
        let (docker, user) = (&owner.agent.docker, user(&owner.agent, &owner.workspace));
        let access = ApiAccess::decide(&owner.agent, &owner.fleet.environment, shares_kernel)?;
        let socket_name = access.through_gateway.then(relay::socket_name);
        let mounts = mount_plan::mounts(&owner, user, &socket, access.through_gateway)?;
        let (image, image_id) =
            image::ensure(&api, &owner.fleet.environment, docker.image.as_ref(), progress).await?;
        let bridge =
            if docker.network == Network::Bridge { Some(network::ensure(&api).await?) } else { None };
        let exposed = bridge.as_ref().is_some_and(|bridge| !bridge.keeps_agents_apart);
        let warning = exposed.then_some("this engine lets agents on the bridge network reach each other");
        let network = bridge.map_or_else(|| docker.network.to_string(), |bridge| bridge.id);
        let fingerprint = digest(format!(
            "{docker:?} {user} {image_id} {network} {:?}",
            (&access, &mounts.0, mounts.identity())
        ));
        let own_labels = [
            (FLEET_LABEL, owner.state.id()),
            (AGENT_LABEL, owner.agent.name.to_string()),
            (SPEC_LABEL, format!("{fingerprint:.16}")),
            (CREATED_LABEL, jiff::Timestamp::now().to_string()),
        ];
        let labels =
            docker.labels.clone().into_iter().chain(own_labels.map(|(name, value)| (name.to_owned(), value)));
        let request = ContainerCreateBody {
            image: Some(image),
            user: Some(IDLE_USER.into()),
            entrypoint: Some(
                socket_name
                    .as_deref()
                    .map_or_else(|| ["bash", "-c", IDLE_COMMAND].map(Into::into).into(), relay::command),
            ),
            working_dir: Some("/".into()),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            labels: Some(labels.collect()),
            exposed_ports: Some(docker.ports.iter().map(|port| port.container.clone()).collect()),
            host_config: Some(overridden(host_config(docker, network, &mounts), docker)?),
            ..Default::default()
        };
        Ok(Self { owner, api, user, mounts, access, socket_name, request, fingerprint, warning })
    }

    /// What to unpack in [`HOMES`], so that the user owns a home although the image does not know it.
    ///
    /// Unpacking sets the owner, so nothing is listed that lies in a mount of the user's.
    pub fn home(&self) -> std::io::Result<Option<Vec<u8>>> {
        let (homes, home) = (ContainerPath::from_root(HOMES), ContainerPath::from_root(HOME));
        // At the lowest rank, so that a repository's or a mounted config wins.
        let git = format!(
            "[user]\nname = {0}\nemail = {0}@drover.invalid\n[safe]\ndirectory = *\n",
            self.owner.agent.name
        );
        // What drover hides looks like an empty `.env`, which is not to be committed.
        let files = BTreeMap::from([
            (home.join(".config/git/config"), git.as_str()),
            (home.join(".config/git/ignore"), "/.env\n"),
        ]);
        let mut entries: BTreeMap<PathBuf, Option<&str>> = BTreeMap::new();
        for path in self.mounts.0.keys().chain(files.keys()).filter(|path| path.below(&home).is_some()) {
            let on_the_way = path
                .below(&homes)
                .into_iter()
                .flat_map(Path::ancestors)
                .filter(|step| step.file_name().is_some());
            for step in on_the_way.filter(|step| self.mounts.covering(&homes.join(step)) == Some(&homes)) {
                entries.insert(step.to_owned(), files.get(&homes.join(step)).copied());
            }
        }
        let is_ours = self.mounts.0.get(&homes) == Some(&Source::Anonymous) && !entries.is_empty();
        is_ours
            .then(|| {
                archive::tar(entries.iter().map(|(path, content)| (path.as_path(), *content)), self.user)
            })
            .transpose()
    }

    /// The `shadow` volumes, which the engine makes for root.
    pub fn shadows(&self) -> impl Iterator<Item = ContainerPath> {
        self.owner.agent.docker.shadow.iter().map(|folder| ContainerPath::from_root(WORKSPACE).join(folder))
    }

    /// The writable named volumes, and the folders that the engine makes in them for other mounts.
    /// Each comes with whether it holds a mount, and so is never empty.
    pub fn named_volumes(&self) -> BTreeMap<ContainerPath, bool> {
        let is_wanted = |source: &Source| matches!(source, Source::Volume(_, Access::ReadWrite));
        let mut folders = BTreeMap::new();
        for (target, source) in &self.mounts.0 {
            if is_wanted(source) {
                folders.entry(target.clone()).or_insert(false);
            }
            let depth = self
                .mounts
                .around(target)
                .filter(|(outer, _)| is_wanted(outer))
                .map_or(0, |(_, rest)| rest.iter().count());
            let target = PathBuf::from(target.to_string());
            folders.extend(
                target.ancestors().skip(1).take(depth).map(|folder| (ContainerPath::from_root(folder), true)),
            );
        }
        folders
    }
}

/// The user that jobs run as. It is root only if the config says so.
pub(super) fn user(agent: &Agent, workspace: &Workspace) -> User {
    let supervisor = User { uid: geteuid().as_raw(), gid: getegid().as_raw() };
    let owner = workspace.path().metadata().ok().map(|folder| User { uid: folder.uid(), gid: folder.gid() });
    let default = [Some(supervisor), owner].into_iter().flatten().find(|user| user.uid != 0);
    agent.docker.user.or(default).unwrap_or(User::UNPRIVILEGED)
}

fn host_config(docker: &Docker, network: String, mounts: &Mounts) -> HostConfig {
    let memory = i64::try_from(docker.memory.0).unwrap_or(i64::MAX);
    let number = |value: Option<std::num::NonZeroU32>| value.map(|value| value.get().into());
    let mut ports = PortMap::new();
    for port in &docker.ports {
        let binding =
            PortBinding { host_ip: Some(port.address.to_string()), host_port: Some(port.host.to_string()) };
        ports.entry(port.container.clone()).or_default().get_or_insert_default().push(binding);
    }
    let tmpfs = |(target, source): (&ContainerPath, &Source)| match source {
        Source::Tmpfs(options) => Some((target.to_string(), options.clone())),
        Source::Blank => Some((target.to_string(), "ro,mode=555".to_owned())),
        _ => None,
    };
    HostConfig {
        init: Some(true),
        cap_drop: (!docker.privileged).then(|| vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(docker.read_only),
        privileged: Some(docker.privileged),
        runtime: docker.oci_runtime.clone(),
        memory: Some(memory),
        // The total of memory and swap.
        memory_swap: Some(memory),
        pids_limit: number(Some(docker.pids_limit)),
        nano_cpus: docker.cpus.map(|cpus| (cpus * 1e9) as i64),
        cpu_shares: number(docker.cpu_shares),
        cpu_period: number(docker.cpu_period),
        cpu_quota: number(docker.cpu_quota),
        network_mode: Some(network),
        port_bindings: Some(ports),
        tmpfs: Some(mounts.0.iter().filter_map(tmpfs).collect()),
        mounts: Some(mounts.0.iter().filter_map(mount).collect()),
        ..Default::default()
    }
}

fn mount((target, source): (&ContainerPath, &Source)) -> Option<Mount> {
    let (kind, source, access) = match source {
        Source::Bind(path, access) => {
            (MountType::BIND, Some(path.as_path().to_string_lossy().into_owned()), *access)
        }
        Source::Volume(name, access) => (MountType::VOLUME, Some(name.clone()), *access),
        Source::Anonymous => (MountType::VOLUME, None, Access::ReadWrite),
        Source::Tmpfs(_) | Source::Blank => return None,
    };
    let (target, read_only) = (Some(target.to_string()), Some(access == Access::ReadOnly));
    Some(Mount { typ: Some(kind), source, target, read_only, ..Default::default() })
}

/// Lays `docker.host_config` over the top level.
fn overridden(base: HostConfig, docker: &Docker) -> Result<HostConfig, Failure> {
    let bad = |why: String| {
        ExitReason::Sandbox.because(format!("`docker.host_config` is not a Docker HostConfig: {why}"))
    };
    let mut merged = serde_json::to_value(base).map_err(|error| bad(error.to_string()))?;
    docker.host_config.iter().for_each(|(key, value)| merged[key] = value.clone());
    let config: HostConfig = serde_json::from_value(merged).map_err(|error| bad(error.to_string()))?;
    let understood = serde_json::to_value(&config).unwrap_or_default();
    match docker.host_config.keys().find(|key| understood.get(key).is_none()) {
        Some(key) => Err(bad(format!("it has no key `{key}`"))),
        None => Ok(config),
    }
}
