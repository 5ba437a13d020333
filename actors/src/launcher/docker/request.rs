//! The request with which the engine creates a container.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType, MountVolumeOptions,
    PortBinding, PortMap,
};
use drover_config::{Access, ContainerPath, Docker};
use drover_worker::SETUP_CAPABILITIES;
use serde_json::Value;

use super::mounts::{Mounts, Source, WORKER};
use super::site::Site;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::labels::{AGENT_LABEL, CREATED_LABEL, FLEET_LABEL};
use crate::launcher::container::paths::{JOB_FILES, WORKSPACE};

pub(super) struct Request {
    pub body: ContainerCreateBody,
    /// Those of the worker's capabilities that the config gives to jobs too.
    pub granted: Vec<String>,
    /// A helper that is to set up the container's volumes, if its own worker is not root.
    pub preparer: Option<ContainerCreateBody>,
}

/// A container for the agent's jobs.
pub(super) fn for_jobs(site: &Site, mounts: &Mounts, network: String) -> Result<Request, Failure> {
    let docker = &site.owner.agent.docker;
    let number = |value: Option<std::num::NonZeroU32>| value.map(|value| value.get().into());
    let mut ports = PortMap::new();
    for port in &docker.ports {
        let binding =
            PortBinding { host_ip: Some(port.address.to_string()), host_port: Some(port.host.to_string()) };
        ports.entry(port.container.clone()).or_default().get_or_insert_default().push(binding);
    }
    let host = HostConfig {
        cap_drop: (!docker.privileged).then(|| vec!["ALL".into()]),
        readonly_rootfs: Some(docker.read_only),
        privileged: Some(docker.privileged),
        nano_cpus: docker.cpus.map(|cpus| (cpus * 1e9) as i64),
        cpu_shares: number(docker.cpu_shares),
        cpu_period: number(docker.cpu_period),
        cpu_quota: number(docker.cpu_quota),
        network_mode: Some(network),
        port_bindings: Some(ports),
        ..hardened(site, mounts)
    };
    let mut request = with_worker(site, overridden(host, docker)?);
    request.body.exposed_ports = Some(docker.ports.iter().map(|port| port.container.clone()).collect());
    // Root in a privileged container gets every capability, which an engine that is itself confined cannot give.
    let user = site.user.inside;
    if let Some(host) =
        request.body.host_config.as_mut().filter(|host| host.privileged == Some(true) && user.uid != 0)
    {
        add_tmpfs(host, &ContainerPath::from_root(JOB_FILES), "mode=777");
        request.body.user = Some(user.to_string());
        request.preparer = Some(for_helper(site, &Mounts::default()));
    }
    Ok(request)
}

/// A short-lived container, which has no network and none of the escape hatches.
pub(super) fn for_helper(site: &Site, mounts: &Mounts) -> ContainerCreateBody {
    let mut host = hardened(site, mounts);
    if let Some(mode) = site.owner.agent.docker.host_config.get("UsernsMode") {
        host.userns_mode = mode.as_str().map(Into::into);
    }
    with_worker(site, host).body
}

fn hardened(site: &Site, mounts: &Mounts) -> HostConfig {
    let (docker, traits) = (&site.owner.agent.docker, &site.engine.traits);
    let memory = i64::try_from(docker.memory.0).unwrap_or(i64::MAX);
    let mut host = HostConfig {
        cap_drop: Some(vec!["ALL".into()]),
        // The snap cannot start a container with this. The worker sets it on every engine.
        security_opt: (!traits.is_snap).then(|| vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(true),
        runtime: docker.oci_runtime.clone(),
        userns_mode: site.user.keeps_id.then(|| "keep-id".into()),
        memory: Some(memory),
        // The total of memory and swap.
        memory_swap: Some(memory),
        pids_limit: Some(docker.pids_limit.get().into()),
        network_mode: Some("none".into()),
        ..Default::default()
    };
    for (target, source) in &mounts.0 {
        let (typ, source, access) = match source {
            // Only this older form can have a folder labelled for containers. The user's own are never relabelled.
            Source::Bind(path, access)
                if traits.has_selinux && path.as_path().starts_with(site.owner.state.path()) =>
            {
                let bind = format!("{}:{target}:{access},z", path.as_path().display());
                host.binds.get_or_insert_default().push(bind);
                continue;
            }
            Source::Bind(path, access) => {
                (MountType::BIND, Some(path.as_path().to_string_lossy().into()), *access)
            }
            Source::Volume(name, access) => (MountType::VOLUME, Some(name.clone()), *access),
            Source::Anonymous => (MountType::VOLUME, None, Access::ReadWrite),
            Source::Tmpfs(options) => {
                add_tmpfs(&mut host, target, options);
                continue;
            }
            Source::Blank => {
                add_tmpfs(&mut host, target, "ro,mode=555");
                continue;
            }
        };
        // A clone needs an empty folder, whatever the image has there.
        let volume_options = (source.is_none() && target.to_string() == WORKSPACE)
            .then(|| MountVolumeOptions { no_copy: Some(true), ..Default::default() });
        let (target, read_only) = (Some(target.to_string()), Some(access == Access::ReadOnly));
        let mount = Mount { typ: Some(typ), source, target, read_only, volume_options, ..Default::default() };
        host.mounts.get_or_insert_default().push(mount);
    }
    host
}

fn add_tmpfs(host: &mut HostConfig, target: &ContainerPath, options: &str) {
    host.tmpfs.get_or_insert_default().insert(target.to_string(), options.into());
}

/// Adds what the worker needs, which `docker.host_config` cannot take away.
fn with_worker(site: &Site, mut host: HostConfig) -> Request {
    let granted =
        SETUP_CAPABILITIES.into_iter().filter(|name| has_capability(&host, name)).map(Into::into).collect();
    host.cap_add.get_or_insert_default().extend(SETUP_CAPABILITIES.map(Into::into));
    // As the first process, it inherits the job's orphans, and its end is that of all others.
    host.init = Some(false);
    // Its stdout is the channel, which carries prompts, answers and all that goes through the proxy.
    host.log_config = Some(HostConfigLogConfig { typ: Some("none".into()), config: None });
    add_tmpfs(&mut host, &ContainerPath::from_root(JOB_FILES), "mode=755");

    let mut labels: HashMap<_, _> = site.owner.agent.docker.labels.clone().into_iter().collect();
    labels.extend([
        (FLEET_LABEL.into(), site.owner.state.id()),
        (AGENT_LABEL.into(), site.owner.agent.name.to_string()),
        (CREATED_LABEL.into(), jiff::Timestamp::now().to_string()),
    ]);
    let body = ContainerCreateBody {
        image: Some(site.image.name.clone()),
        user: Some("0:0".into()),
        entrypoint: Some(vec![WORKER.into()]),
        working_dir: Some("/".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        attach_stdin: Some(true),
        open_stdin: Some(true),
        // Its stdin closes, and so the container stops, however drover ends.
        stdin_once: Some(true),
        labels: Some(labels),
        host_config: Some(host),
        ..Default::default()
    };
    Request { body, granted, preparer: None }
}

/// Whether these settings give a container the capability, which is one of Docker's defaults.
fn has_capability(host: &HostConfig, name: &str) -> bool {
    let lists = |list: &Option<Vec<String>>| {
        list.iter()
            .flatten()
            .any(|entry| [name, "ALL"].contains(&entry.to_uppercase().trim_start_matches("CAP_")))
    };
    host.privileged == Some(true) || lists(&host.cap_add) || !lists(&host.cap_drop)
}

/// Lays `docker.host_config` over the top level. Its mounts are added, since no container works without drover's.
fn overridden(base: HostConfig, docker: &Docker) -> Result<HostConfig, Failure> {
    let bad = |why: String| {
        ExitReason::Sandbox.because(format!("`docker.host_config` is not a Docker HostConfig: {why}"))
    };
    let mut merged = serde_json::to_value(base).map_err(|error| bad(error.to_string()))?;
    for (key, value) in &docker.host_config {
        match (key.as_str(), &mut merged[key], value.clone()) {
            ("Mounts" | "Binds", Value::Array(own), Value::Array(more)) => own.extend(more),
            ("Tmpfs", Value::Object(own), Value::Object(more)) => own.extend(more),
            (_, own, value) => *own = value,
        }
    }
    let config: HostConfig = serde_json::from_value(merged).map_err(|error| bad(error.to_string()))?;
    let understood = serde_json::to_value(&config).unwrap_or_default();
    match docker.host_config.keys().find(|key| understood.get(key).is_none()) {
        Some(key) => Err(bad(format!("it has no key `{key}`"))),
        None => Ok(config),
    }
}
