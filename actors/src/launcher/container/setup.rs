//! What the worker is to do in any new container.

use std::collections::{BTreeMap, BTreeSet};

use drover_config::{ContainerPath, User};
use drover_worker::{File, Identity, Setup};

use super::access::ApiAccess;
use super::gateway;
use super::paths::JOB_FILES;

/// Makes `folders` and `files` for the job's user, and opens the gateway if the job needs that.
pub(in crate::launcher) fn common(
    User { uid, gid }: User,
    access: &ApiAccess,
    folders: &BTreeSet<ContainerPath>,
    files: BTreeMap<ContainerPath, String>,
) -> Setup {
    let files =
        files.into_iter().map(|(path, content)| File { path: path.to_string(), content: content.into() });
    Setup {
        user: Some(Identity { uid, gid }),
        folders: folders.iter().map(ToString::to_string).collect(),
        files: files.collect(),
        job_folder: JOB_FILES.into(),
        gateway: access.through_gateway.then_some(gateway::ADDRESS),
        ..Setup::default()
    }
}
