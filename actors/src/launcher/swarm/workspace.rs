//! The copy of a `working_directory` that a job on a cluster gets. It is read-only, since nothing of it comes back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use drover_config::{Agent, sensitive_mount};
use drover_worker::{Entry, Folder, Kind};

use crate::hooks::Metadata;
use crate::job::{ExitReason, Failure};
use crate::launcher::container::ContainerOwner;
use crate::launcher::container::paths::{WORKSPACE, at};
use crate::store::StateDir;
use crate::support::files;

const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 50_000;

/// The parts of the copy that are the job's own, relative to it. They start empty.
#[derive(Clone, Default)]
pub(super) struct Writable {
    pub folders: Vec<PathBuf>,
    pub metadata: Option<PathBuf>,
}

impl Writable {
    pub fn of(agent: &Agent) -> Self {
        let plain = |path: &str| {
            files::within(Path::new(path).strip_prefix(&agent.working_directory).unwrap_or(path.as_ref()))
        };
        let attachments = agent
            .bots()
            .filter(|bot| bot.attachments.enabled)
            .filter_map(|bot| plain(&bot.attachments.download_dir));
        Self {
            folders: agent.docker.shadow.iter().cloned().chain(attachments).collect(),
            metadata: plain(&agent.metadata_file).filter(|_| Metadata::is_wanted_by(agent)),
        }
    }

    /// The folders that lead to them, in the container.
    pub fn parents(&self) -> BTreeSet<String> {
        let parents = self.all().flat_map(|path| path.ancestors().skip(1));
        parents.map(|folder| at(WORKSPACE).join(folder).to_string()).chain([WORKSPACE.into()]).collect()
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.folders.iter().chain(&self.metadata)
    }
}

/// Lists what is to be copied. Fails if that is too much.
pub(super) async fn list(owner: ContainerOwner) -> Result<(Folder, Vec<Entry>), Failure> {
    let listed = tokio::task::spawn_blocking(move || list_now(&owner)).await;
    listed.map_err(|error| ExitReason::Interrupted.because(error.to_string()))?
}

fn list_now(owner: &ContainerOwner) -> Result<(Folder, Vec<Entry>), Failure> {
    let root = owner.workspace.real_path()?;
    let cannot = |why: String| {
        ExitReason::Sandbox.because(format!(
            "cannot copy the working directory {} to the cluster: {why}; choose a smaller one, leave folders out with \
             `docker.shadow`, or use `checkout`",
            root.display()
        ))
    };
    if let Some(exposed) = sensitive_mount(&root, None).filter(|_| !owner.agent.docker.unsafe_mounts) {
        return Err(cannot(format!("that would expose {exposed}")));
    }
    let inside = |path: PathBuf| Some(path.canonicalize().ok()?.strip_prefix(&root).ok()?.to_owned());
    let left_out: BTreeSet<_> =
        owner.secret_files().filter_map(inside).chain(Writable::of(&owner.agent).all().cloned()).collect();
    if left_out.contains(Path::new("")) {
        return Err(cannot("it is the state directory".into()));
    }
    let wanted = |path: &Path| !left_out.contains(path) && !path.ends_with(StateDir::USUAL_NAME);
    let folder = Folder::open(&root).map_err(|error| cannot(error.to_string()))?;
    let entries = folder.list(&wanted, MAX_FILES).map_err(|error| cannot(error.to_string()))?;
    let lengths = entries.iter().map(|entry| if let Kind::File(length) = entry.kind { length } else { 0 });
    match lengths.fold(0, u64::saturating_add) {
        ..=MAX_BYTES => Ok((folder, entries)),
        bytes => {
            Err(cannot(format!("it holds {}, and the limit is {}", ByteSize(bytes), ByteSize(MAX_BYTES))))
        }
    }
}
