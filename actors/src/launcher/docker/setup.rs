//! What the worker is to do in a new container, so that its user has a home and can write to its volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use drover_config::{Access, ContainerPath};
use drover_worker::Setup;

use super::mounts::{Mounts, Source};
use super::plan::ContainerPlan;
use crate::launcher::container::paths::{HOME, HOMES, WORKSPACE, at};
use crate::launcher::container::{home, setup};

pub(super) fn of(plan: &ContainerPlan) -> Setup {
    let (agent, mounts) = (&plan.owner.agent, &plan.mounts);
    let mut files = home::files(agent);

    let mut folders = home_folders(mounts, files.keys());
    folders.retain(|folder| !files.contains_key(folder));
    match plan.owner.workspace.repo() {
        Some(_) => folders.extend([at(WORKSPACE)]),
        None => folders.extend(agent.docker.shadow.iter().map(|folder| at(WORKSPACE).join(folder))),
    }
    files.retain(|path, _| is_in_own_home(mounts, path));
    Setup {
        volumes: volumes(mounts).into_iter().map(|(folder, always)| (folder.to_string(), always)).collect(),
        granted: plan.request.granted.clone(),
        ..setup::common(plan.user.inside, &plan.profile.access, &folders, files)
    }
}

/// The home folder, and those on the way from there to a mount or to one of `files`.
fn home_folders<'a>(
    mounts: &'a Mounts,
    files: impl Iterator<Item = &'a ContainerPath>,
) -> BTreeSet<ContainerPath> {
    let home = at(HOME);
    let inside = mounts.0.keys().chain(files).filter_map(|path| path.below(&home));
    inside
        .flat_map(Path::ancestors)
        .map(|step| home.join(step))
        .filter(|step| is_in_own_home(mounts, step))
        .collect()
}

/// Whether it lies in the container's own volume. What the config mounts there keeps its owner.
fn is_in_own_home(mounts: &Mounts, path: &ContainerPath) -> bool {
    let homes = at(HOMES);
    mounts.covering(path) == Some(&homes) && mounts.0.get(&homes) == Some(&Source::Anonymous)
}

/// The writable named volumes, the folders that the engine makes in them for other mounts, and /tmp, which a bare
/// image lacks. Each comes with whether it is opened even if it is not empty.
fn volumes(mounts: &Mounts) -> BTreeMap<ContainerPath, bool> {
    let is_wanted = |source: &Source| matches!(source, Source::Volume(_, Access::ReadWrite));
    let mut folders = BTreeMap::new();
    for (target, source) in &mounts.0 {
        if is_wanted(source) || *target == at("/tmp") && *source == Source::Anonymous {
            folders.entry(target.clone()).or_insert(false);
        }
        let depth = mounts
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
