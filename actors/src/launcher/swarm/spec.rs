//! The request with which Swarm creates a service.

use std::collections::HashMap;

use bollard::models::{
    HealthConfig, Limit, Mount, MountTmpfsOptions, MountType, MountVolumeOptions, Platform, ResourceObject,
    ServiceSpec, ServiceSpecMode, ServiceSpecModeReplicated, TaskSpec, TaskSpecContainerSpec,
    TaskSpecPlacement, TaskSpecResources, TaskSpecRestartPolicy, TaskSpecRestartPolicyConditionEnum,
};
use drover_config::Docker;
use drover_worker::{DIAL, LOCK_CAPABILITY, SETUP_CAPABILITIES};

use super::site::Site;
use crate::launcher::container::labels::{
    AGENT_LABEL, FLEET_LABEL, JOB_LABEL, PROGRAM_LABEL, PROGRAM_PREFIX,
};
use crate::launcher::container::limits;
use crate::launcher::container::paths::{HOMES, JOB_FILES, MIRROR, WORKSPACE};
use crate::support::text::digest;

/// The node's volume with the worker and `claude`.
pub(super) const PROGRAMS: &str = "/opt/drover/programs";
pub(super) const TICKET: &str = "/run/secrets/drover-ticket";

/// Swarm fills these in.
const NODE_VARIABLES: [&str; 2] = ["DROVER_NODE={{.Node.Hostname}}", "DROVER_NODE_ID={{.Node.ID}}"];

/// The worker ends its job at once, so this is only for one that hangs.
const STOP_GRACE_NANOSECONDS: i64 = 5_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Job,
    /// Installs programs, and probes the image.
    Helper,
}

/// A service without its name and its secrets. `command` starts the worker, and `node` is the id of the only node that
/// will do.
pub(super) fn service(site: &Site, role: Role, command: Vec<String>, node: Option<&str>) -> ServiceSpec {
    let (context, docker) = (site.context, &site.context.agent.docker);
    let own: HashMap<_, _> = docker.labels.clone().into_iter().collect();
    let mut labels = own.clone();
    labels.extend([
        (FLEET_LABEL.into(), context.state.id()),
        (AGENT_LABEL.into(), context.agent.name.to_string()),
        (JOB_LABEL.into(), context.job.id().to_string()),
    ]);
    let container = TaskSpecContainerSpec {
        image: Some(site.image.pinned.clone()),
        // With drover's, a node that is also the local engine would take it for a container of its own.
        labels: Some(own),
        command: Some(command.into_iter().chain([DIAL, TICKET].map(Into::into)).collect()),
        env: Some(NODE_VARIABLES.map(Into::into).into()),
        dir: Some("/".into()),
        user: Some("0:0".into()),
        read_only: Some(docker.read_only || role == Role::Helper),
        mounts: Some(mounts(site, role)),
        // As the first process, the worker cannot be stopped by the job, and so keeps its lease.
        init: Some(false),
        stop_signal: Some("SIGTERM".into()),
        stop_grace_period: Some(STOP_GRACE_NANOSECONDS),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        capability_drop: Some(vec!["ALL".into()]),
        capability_add: Some(
            SETUP_CAPABILITIES.iter().chain([&LOCK_CAPABILITY]).map(|name| format!("CAP_{name}")).collect(),
        ),
        // The kernel's check of a sender's address would be refused by the network's lock.
        sysctls: Some(
            ["all", "default"].map(|to| (format!("net.ipv4.conf.{to}.rp_filter"), "0".into())).into(),
        ),
        ..Default::default()
    };
    let task = TaskSpec {
        container_spec: Some(container),
        resources: Some(resources(docker, role)),
        restart_policy: Some(TaskSpecRestartPolicy {
            condition: Some(TaskSpecRestartPolicyConditionEnum::NONE),
            ..Default::default()
        }),
        placement: Some(TaskSpecPlacement {
            constraints: Some(
                docker.constraints.iter().cloned().chain(node.map(|id| format!("node.id=={id}"))).collect(),
            ),
            platforms: Some(vec![Platform {
                architecture: Some(site.architecture.clone()),
                os: Some("linux".into()),
            }]),
            ..Default::default()
        }),
        ..Default::default()
    };
    // Not Swarm's job mode, which runs a failed task again when a manager restarts.
    let mode = ServiceSpecMode {
        replicated: Some(ServiceSpecModeReplicated { replicas: Some(1) }),
        ..Default::default()
    };
    ServiceSpec { labels: Some(labels), task_template: Some(task), mode: Some(mode), ..Default::default() }
}

fn resources(docker: &Docker, role: Role) -> TaskSpecResources {
    let memory_bytes = Some(i64::try_from(docker.memory.0).unwrap_or(i64::MAX));
    TaskSpecResources {
        limits: Some(Limit {
            nano_cpus: limits::cores(docker).map(|cpus| (cpus * 1e9) as i64),
            memory_bytes,
            pids: Some(docker.pids_limit.get().into()),
        }),
        // A helper must fit on a node that its job has filled.
        reservations: (role == Role::Job).then(|| ResourceObject { memory_bytes, ..Default::default() }),
        swap_bytes: Some(0),
        ..Default::default()
    }
}

fn mounts(site: &Site, role: Role) -> Vec<Mount> {
    let volume = |target: &str, is_empty: bool| Mount {
        typ: Some(MountType::VOLUME),
        target: Some(target.into()),
        volume_options: Some(MountVolumeOptions { no_copy: Some(is_empty), ..Default::default() }),
        ..Default::default()
    };
    // A helper runs the image's own programs, so each image has a volume that only it can spoil.
    let mut programs = Mount {
        source: Some(format!("{PROGRAM_PREFIX}{:.16}", digest(&site.image.name))),
        read_only: Some(role == Role::Job),
        ..volume(PROGRAMS, true)
    };
    programs.volume_options.get_or_insert_default().labels =
        Some([(PROGRAM_LABEL.into(), "cluster".into())].into());
    let job_files = Mount {
        typ: Some(MountType::TMPFS),
        target: Some(JOB_FILES.into()),
        tmpfs_options: Some(MountTmpfsOptions { mode: Some(0o755), ..Default::default() }),
        ..Default::default()
    };
    let mut mounts = vec![programs, job_files, volume("/tmp", false)];
    if role == Role::Job {
        mounts.extend([volume(HOMES, false), volume(WORKSPACE, true)]);
        mounts.extend(site.context.workspace.repo().map(|_| volume(MIRROR, true)));
    }
    mounts
}
