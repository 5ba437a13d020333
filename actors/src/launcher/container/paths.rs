//! Where things are in a job's container.

use drover_config::ContainerPath;

pub(in crate::launcher) const WORKSPACE: &str = "/workspace";
pub(in crate::launcher) const HOMES: &str = "/home";
pub(in crate::launcher) const HOME: &str = "/home/claude";
/// The name of claude's folder for the workspace's sessions.
pub(in crate::launcher) const PROJECT: &str = "-workspace";
pub(in crate::launcher) const SESSIONS: &str = "/home/claude/.claude/projects/-workspace";
pub(in crate::launcher) const JOB_FILES: &str = "/run/drover";
/// The objects of the mirror, which a job's clone borrows.
pub(in crate::launcher) const MIRROR: &str = "/opt/drover/objects";

pub(in crate::launcher) fn at(path: &str) -> ContainerPath {
    ContainerPath::from_root(path)
}
