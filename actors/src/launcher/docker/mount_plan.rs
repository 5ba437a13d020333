//! Decides which mounts a container gets, and prepares their side on the host.

use std::path::Path;

use drover_config::{Access, ContainerPath, User, VolumeSource, sensitive_mount};

use super::mounts::{HostPath, Mounts, Source};
use super::ownership::{hand_over, make_mount_point, unusable};
use super::protect::protect_fleet_files;
use super::user::JobUser;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::ContainerOwner;
use crate::launcher::container::accounts;
use crate::launcher::container::labels::PROGRAM_PREFIX;
use crate::launcher::container::paths::{HOMES, JOB_FILES, MIRROR, SESSIONS, WORKSPACE, at};
use crate::launcher::container::probe::ImageFacts;
use crate::store::CacheEntry;

pub(super) fn mounts(
    owner: &ContainerOwner,
    user: &JobUser,
    engine_socket: &Path,
) -> Result<Mounts, Failure> {
    let mut mounts = configured(owner, user.inside, engine_socket)?;
    protect_fleet_files(&mut mounts, owner)?;

    let sessions = owner.sessions();
    hand_over(&sessions, user.on_host).map_err(|error| unusable(&sessions, &error))?;
    mounts.0.insert(at(SESSIONS), Source::Bind(HostPath::new(&sessions)?, Access::ReadWrite));
    if let Some(repo) = owner.workspace.repo() {
        let objects = owner
            .state
            .create_mirror_objects(repo)
            .map_err(|error| unusable(&owner.state.mirror(repo), &error))?;
        mounts.0.insert(at(MIRROR), Source::Bind(HostPath::new(&objects)?, Access::ReadOnly));
    }
    mounts.0.insert(at(JOB_FILES), Source::Tmpfs(String::new()));
    Ok(mounts)
}

/// Mounts the files that give the job's user an account.
pub(super) fn add_accounts(
    mounts: &mut Mounts,
    owner: &ContainerOwner,
    user: User,
    facts: &ImageFacts,
) -> Result<(), Failure> {
    for (name, content) in accounts::files(&owner.agent.docker, user, facts) {
        let target = at("/etc").join(name);
        if mounts.covering(&target).is_none() {
            let file = CacheEntry::file(&owner.state, name, &content).map_err(|error| {
                ExitReason::Sandbox.because(format!("cannot write the container's {target}: {error}"))
            })?;
            mounts.0.insert(target, Source::Bind(HostPath::new(&file)?, Access::ReadOnly));
        }
    }
    Ok(())
}

/// Makes the mount points that lie in folders of the host's.
pub(super) fn make_mount_points(mounts: &Mounts) {
    for (target, source) in &mounts.0 {
        if let Some((Source::Bind(root, _), rest)) = mounts.around(target) {
            let is_file = matches!(source, Source::Bind(path, _) if !path.as_path().is_dir());
            make_mount_point(root.as_path(), rest, is_file);
        }
    }
}

/// What the agent's config asks for.
fn configured(owner: &ContainerOwner, user: User, engine_socket: &Path) -> Result<Mounts, Failure> {
    let docker = &owner.agent.docker;
    let mut mounts = Mounts([(at(HOMES), Source::Anonymous), (at("/tmp"), Source::Anonymous)].into());
    let share = |path: &Path, target: &ContainerPath, access| match sensitive_mount(path, Some(engine_socket))
    {
        // Checked for every job, since a link can change after the load.
        Some(exposed) if !docker.unsafe_mounts => Err(ExitReason::Sandbox.because(format!(
            "mounting {} at {target} would expose {exposed}; mount something narrower, \
                 or set `docker.unsafe_mounts: true` in the fleet file",
            path.display()
        ))),
        _ => Ok(Source::Bind(HostPath::new(path)?, access)),
    };
    if owner.workspace.repo().is_some() {
        // A clone is in no folder of the host's, so nothing there can run what the job writes.
        mounts.0.insert(at(WORKSPACE), Source::Anonymous);
    } else {
        let workspace = owner.workspace.real_path()?;
        mounts.0.insert(at(WORKSPACE), share(&workspace, &at(WORKSPACE), docker.workspace_mode)?);
    }
    for volume in &docker.volumes {
        let source = match &volume.source {
            VolumeSource::Host(path) => share(path, &volume.target, volume.access)?,
            VolumeSource::Named(name) if name.starts_with(PROGRAM_PREFIX) => {
                return Err(ExitReason::Sandbox.because(format!(
                    "the volume {name} has a name that is reserved for the programs of all containers; choose another"
                )));
            }
            VolumeSource::Named(name) => Source::Volume(name.clone(), volume.access),
        };
        mounts.0.insert(volume.target.clone(), source);
    }
    for tmpfs in &docker.tmpfs {
        // One that fills the memory limit kills the container, where a full one only fails a write.
        let defaults = format!("exec,uid={},gid={},size={}", user.uid, user.gid, docker.memory.0 / 4);
        let options = format!("{defaults},{}", tmpfs.options).trim_end_matches(',').to_owned();
        mounts.0.insert(tmpfs.target.clone(), Source::Tmpfs(options));
    }
    if owner.workspace.repo().is_none() {
        mounts.0.extend(docker.shadow.iter().map(|folder| (at(WORKSPACE).join(folder), Source::Anonymous)));
    }
    Ok(mounts)
}
