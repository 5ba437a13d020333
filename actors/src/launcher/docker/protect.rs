//! Keeps the control plane out of a container's reach: nothing done inside may change what the next
//! reload loads, or what the next job mounts.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use drover_config::{Access, ContainerPath, VolumeSource};

use super::mounts::{Appearance, HostPath, Mounts, Source};
use super::ownership::{give_to_owner_of, unusable};
use crate::job::{ExitReason, Failure};
use crate::launcher::container::ContainerOwner;

/// As many links as Linux follows in one path.
const MAX_LINKS: u32 = 40;

/// Hides the state directory, `.env` and the other secret files, and makes the fleet's files read-only.
pub(super) fn protect_fleet_files(mounts: &mut Mounts, owner: &ContainerOwner) -> Result<(), Failure> {
    let dotenv = owner.fleet.dotenv();
    let sources = owner.agent.docker.volumes.iter().filter_map(|volume| match &volume.source {
        VolumeSource::Host(path) => Some(path),
        VolumeSource::Named(_) => None,
    });
    let paths = owner.fleet.files.iter().chain([&dotenv]).chain(sources).map(PathBuf::as_path);
    for path in paths.chain(owner.workspace.shared_folder()) {
        refuse_links(mounts, path, MAX_LINKS)?;
    }

    let create = |path: &Path| {
        OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)
            .map_err(|error| unusable(path, &error))
    };
    // Only what exists can be mounted over, and otherwise the agent could write a `.env` of its own.
    if is_writable(mounts, &dotenv) && !dotenv.exists() {
        create(&dotenv)?;
        give_to_owner_of(&dotenv.with_file_name(""), &dotenv);
    }
    let empty = owner.state.path().join("empty");
    create(&empty)?;
    let _ = fs::set_permissions(&empty, PermissionsExt::from_mode(0o644));
    let empty = HostPath::new(&empty)?;

    let hide = |found: &HostPath| {
        if found.as_path().is_dir() { Source::Blank } else { Source::Bind(empty.clone(), Access::ReadOnly) }
    };
    owner.secret_files().try_for_each(|path| cover(mounts, owner, &path, hide))?;
    owner
        .fleet
        .files
        .iter()
        .try_for_each(|file| cover(mounts, owner, file, |file| Source::Bind(file.clone(), Access::ReadOnly)))
}

fn is_writable(mounts: &Mounts, path: &Path) -> bool {
    mounts.appearances(path).iter().any(|found| found.access == Access::ReadWrite)
}

/// Refuses a path through a link that the container could point elsewhere, since a link cannot be mounted over.
fn refuse_links(mounts: &Mounts, path: &Path, links_left: u32) -> Result<(), Failure> {
    for step in path.ancestors() {
        let Ok(target) = fs::read_link(step) else { continue };
        let Some((folder, name)) =
            step.parent().and_then(|folder| folder.canonicalize().ok()).zip(step.file_name())
        else {
            continue;
        };
        if is_writable(mounts, &folder.join(name)) || links_left == 0 {
            return Err(ExitReason::Sandbox.because(format!(
                "{} is a link that the container could point elsewhere; name its target in the config, \
                 or move it out of the folders that the container can write to",
                step.display()
            )));
        }
        refuse_links(mounts, &folder.join(target), links_left - 1)?;
    }
    Ok(())
}

/// Refuses a file that has other spellings in the mount of `root`, as on a file system that ignores case. A mount
/// over it covers only one of them.
fn refuse_other_spellings(path: &Path, root: &Path) -> Result<(), Failure> {
    let inode = |path: &Path| path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()));
    let has_another = |step: &Path| {
        let name = step.file_name().unwrap_or_default().to_string_lossy();
        let mut others =
            [name.to_uppercase(), name.to_lowercase()].into_iter().filter(|other| *other != name);
        others.any(|other| inode(&step.with_file_name(other)) == inode(step))
    };
    if !path.ancestors().take_while(|step| *step != root).any(has_another) {
        return Ok(());
    }
    Err(ExitReason::Sandbox.because(format!(
        "{} cannot be protected in the mount of {}, whose file system ignores case; give the agent a \
         `working_directory` and `docker.volumes` that do not hold it, or set `docker.unsafe_mounts: true` in the \
         fleet file",
        path.display(),
        root.display()
    )))
}

fn cover(
    mounts: &mut Mounts,
    owner: &ContainerOwner,
    path: &Path,
    with: impl Fn(&HostPath) -> Source,
) -> Result<(), Failure> {
    let Ok(path) = HostPath::new(path) else { return Ok(()) };
    for Appearance { inside, root, access } in mounts.appearances(path.as_path()) {
        let cover = with(&path);
        let is_only_read = access == Access::ReadOnly && cover == Source::Bind(path.clone(), access);
        if !is_only_read && !owner.agent.docker.unsafe_mounts {
            refuse_other_spellings(path.as_path(), root.as_path())?;
        }
        // A mount point cannot be renamed, so each folder on the way is mounted onto itself.
        let (root, mut target) = (root.as_path(), PathBuf::from(inside.to_string()));
        for folder in path
            .as_path()
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(root) && *folder != root)
        {
            target.pop();
            mounts.0.insert(ContainerPath::from_root(&target), Source::Bind(HostPath::new(folder)?, access));
        }
        mounts.0.insert(inside, cover);
    }
    Ok(())
}
