//! What a container sees of the host, and where.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use drover_config::{Access, ContainerPath};

use super::ownership::unusable;
use crate::job::Failure;

pub(super) const WORKER_FOLDER: &str = "/opt/drover/worker";
pub(super) const WORKER: &str = "/opt/drover/worker/drover-worker";
/// The folder of the `claude` that drover lends.
pub(super) const LENT_FOLDER: &str = "/opt/drover/bin";
pub(super) const LENT_CLAUDE: &str = "/opt/drover/bin/claude";

/// A path on the host, with its links resolved.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct HostPath(PathBuf);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Source {
    Bind(HostPath, Access),
    Volume(String, Access),
    /// A volume that goes with the container. Unlike a tmpfs, it does not count against the memory limit.
    Anonymous,
    /// A tmpfs, with its options.
    Tmpfs(String),
    /// An empty folder laid over one that must not be seen.
    Blank,
}

/// A container's mounts, by target, so a folder comes before what is mounted inside it.
#[derive(Clone, Default)]
pub(super) struct Mounts(pub BTreeMap<ContainerPath, Source>);

/// A path at which a host path shows in the container.
pub(super) struct Appearance {
    pub inside: ContainerPath,
    /// The source of the mount that it shows through.
    pub root: HostPath,
    pub access: Access,
}

impl HostPath {
    pub fn new(path: &Path) -> Result<Self, Failure> {
        path.canonicalize().map(Self).map_err(|error| unusable(path, &error))
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }
}

impl Mounts {
    /// Where the container finds `path`, if it does.
    pub fn locate(&self, path: &Path) -> Option<ContainerPath> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        self.appearances(&real).into_iter().next().map(|found| found.inside)
    }

    /// Every path at which `path`, which must have no links in its folders, shows in the container.
    pub fn appearances(&self, path: &Path) -> Vec<Appearance> {
        let appearance = |(target, source): (&ContainerPath, &Source)| {
            let Source::Bind(root, access) = source else { return None };
            let inside = target.join(path.strip_prefix(&root.0).ok()?);
            (self.covering(&inside) == Some(target)).then(|| Appearance {
                inside,
                root: root.clone(),
                access: *access,
            })
        };
        self.0.iter().filter_map(appearance).collect()
    }

    /// The target of the innermost mount that holds the path `inside`.
    pub fn covering(&self, inside: &ContainerPath) -> Option<&ContainerPath> {
        self.0.range(..=inside).rev().map(|(target, _)| target).find(|target| inside.below(target).is_some())
    }

    /// Whether anything is mounted in, at or above `folder`.
    pub fn touches(&self, folder: &ContainerPath) -> bool {
        self.covering(folder).is_some() || self.0.keys().any(|target| target.below(folder).is_some())
    }

    /// The mount that `target` is mounted in, and the way from there.
    pub fn around<'a>(&self, target: &'a ContainerPath) -> Option<(&Source, &'a Path)> {
        self.0.range(..target).rev().find_map(|(outer, source)| Some((source, target.below(outer)?)))
    }

    /// The device and inode of each bind mount. They change when a file is replaced, which a running container
    /// would not notice.
    pub fn identity(&self) -> Vec<Option<(u64, u64)>> {
        let identity = |source: &Source| match source {
            Source::Bind(path, _) => path.0.metadata().ok().map(|file| (file.dev(), file.ino())),
            _ => None,
        };
        self.0.values().map(identity).collect()
    }
}
