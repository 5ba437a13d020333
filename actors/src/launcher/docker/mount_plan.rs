//! Decides which mounts a container gets, and prepares their side on the host.

use std::path::{Path, PathBuf};

use drover_config::{Access, ContainerPath, User, VolumeSource, sensitive_mount};

use super::mounts::{HOMES, HOST_PROGRAMS, HostPath, Mounts, SCRATCH, SESSIONS, Source, WORKSPACE};
use super::owner::ContainerOwner;
use super::ownership::{check_access, hand_over, make_mount_point, unusable};
use super::protect::protect_fleet_files;
use super::relay;
use crate::job::{ExitReason, Failure};
use crate::launcher::locate::find_claude;
use crate::launcher::scratch::Scratch;

pub(super) fn sessions(owner: &ContainerOwner) -> PathBuf {
    owner.state.docker_sessions().join(&*owner.agent.name)
}

pub(super) fn mounts(
    owner: &ContainerOwner,
    user: User,
    engine_socket: &Path,
    with_relay: bool,
) -> Result<Mounts, Failure> {
    let mut mounts = configured(owner, user, engine_socket)?;
    protect_fleet_files(&mut mounts, owner)?;

    let sessions = sessions(owner);
    hand_over(&sessions, user).map_err(|error| unusable(&sessions, &error))?;
    let claude = find_claude(&owner.fleet.environment).ok().filter(|_| cfg!(target_os = "linux"));
    let mut own = vec![
        (sessions, at(SESSIONS), Access::ReadWrite),
        (Scratch::of_agent(&owner.state, &owner.agent.name)?, at(SCRATCH), Access::ReadOnly),
    ];
    let relay =
        with_relay.then(relay::files).into_iter().flatten().map(|(path, target)| (path.to_owned(), target));
    let programs = claude.map(|path| (path, at(HOST_PROGRAMS).join("claude"))).into_iter().chain(relay);
    own.extend(programs.map(|(path, target)| (path, target, Access::ReadOnly)));
    for (path, target, access) in own {
        mounts.0.insert(target, Source::Bind(HostPath::new(&path)?, access));
    }
    for (target, source) in &mounts.0 {
        if let Some((Source::Bind(root, _), rest)) = mounts.around(target) {
            let is_file = matches!(source, Source::Bind(path, _) if !path.as_path().is_dir());
            make_mount_point(root.as_path(), rest, is_file);
        }
    }
    Ok(mounts)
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
    let workspace = owner.workspace.real_path()?;
    mounts.0.insert(at(WORKSPACE), share(&workspace, &at(WORKSPACE), docker.workspace_mode)?);
    check_access(&workspace, user, docker.workspace_mode)?;
    for volume in &docker.volumes {
        let source = match &volume.source {
            VolumeSource::Host(path) => share(path, &volume.target, volume.access)?,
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
    mounts.0.extend(docker.shadow.iter().map(|folder| (at(WORKSPACE).join(folder), Source::Anonymous)));
    Ok(mounts)
}

fn at(path: &str) -> ContainerPath {
    ContainerPath::from_root(path)
}
