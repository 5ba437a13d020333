//! What a lease asks of a container on a cluster. It shares no disk with the host, so files are copied.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_worker::{Destination, Folder, Spawn};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::backend::SwarmBackend;
use super::remote::Line;
use super::sessions::Sessions;
use super::workspace::Writable;
use crate::hooks::Metadata;
use crate::job::{ExitReason, Failure};
use crate::launcher::backend::Backend;
use crate::launcher::container::ContainerOwner;
use crate::launcher::container::interface::Sandbox;
use crate::launcher::container::lease::cannot;
use crate::launcher::container::paths::{MIRROR, WORKSPACE, at};
use crate::launcher::context::LaunchContext;
use crate::launcher::worker;
use crate::process::Exit;

pub(super) struct ClusterSandbox {
    pub owner: ContainerOwner,
    pub line: Line,
    pub sessions: Arc<Sessions>,
    /// The mirror's objects, once some have been sent.
    pub objects: Mutex<Option<Folder>>,
}

#[async_trait]
impl Sandbox for ClusterSandbox {
    fn backend(&self) -> &'static dyn Backend {
        &SwarmBackend
    }

    fn longest_break(&self) -> Duration {
        self.line.lease
    }

    fn is_cut_off(&self) -> bool {
        self.line.is_broken()
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| PathBuf::from(path));
        let inside =
            |folder| Some(at(WORKSPACE).join(real(path).strip_prefix(real(folder)).ok()?).to_string());
        self.owner.workspace.shared_folder().and_then(inside).ok_or_else(|| {
            let advice = "put it in the image, or in the `working_directory` of an agent without `checkout`";
            ExitReason::Sandbox.because(format!("a job on a cluster cannot see {}; {advice}", path.display()))
        })
    }

    async fn share_objects(&self, objects: &Path) -> Result<String, Failure> {
        self.send_objects(objects).await.map_err(cannot("store the repository")).map(|()| MIRROR.into())
    }

    async fn bring_session(&self, session: Uuid) -> Result<(), Failure> {
        self.sessions.bring(&session.to_string()).await.map_err(cannot("restore the session"))
    }

    async fn metadata(&self) -> Option<String> {
        let file =
            Writable::of(&self.owner.agent).metadata.filter(|_| self.owner.workspace.repo().is_none())?;
        let (path, limit) = (at(WORKSPACE).join(file).to_string(), (Metadata::MAX_BYTES + 1).to_string());
        let command =
            ["bash", "-c", r#"LC_ALL=C read -rN "$1" text <"$0"; printf %s "$text""#, &path, &limit];
        let read = async {
            let spawn = Spawn { command: command.map(Into::into).into(), ..Spawn::default() };
            let (process, mut content) = (worker::spawn(&self.line.worker, spawn).await?, Vec::new());
            process.exchange(tokio::io::empty(), &mut content, Metadata::MAX_BYTES).await.map(|_| content)
        };
        let content = self.line.in_time(read).await.ok().filter(|content| !content.is_empty())?;
        Some(String::from_utf8_lossy(&content).into_owned())
    }

    fn with_sessions(&self, exit: BoxFuture<'static, Exit>) -> BoxFuture<'static, Exit> {
        let sessions = self.sessions.clone();
        // The job's end reports a failure.
        exit.then(|exit| async move { sessions.flush().map(|_| exit).await }).boxed()
    }

    async fn can_answer(&self) -> bool {
        true
    }

    async fn is_current(&self, _: &LaunchContext) -> bool {
        false
    }

    async fn kill(&self) {
        self.line.hang_up();
    }
}

impl ClusterSandbox {
    /// Sends the files that the container lacks. A repack can take some away meanwhile, and has then made others.
    async fn send_objects(&self, objects: &Path) -> io::Result<()> {
        let mut sent = self.objects.lock().await;
        let folder = match sent.take() {
            Some(folder) => sent.insert(folder),
            None => sent.insert(Folder::open(objects)?),
        };
        let is_whole =
            |path: &Path| path.file_name().is_some_and(|name| !name.to_string_lossy().contains("tmp"));
        loop {
            let entries = folder.list(&is_whole, usize::MAX)?;
            if self.line.worker.put(folder, entries, Destination::Own(MIRROR.into())).await? {
                return Ok(());
            }
        }
    }
}
