//! What a lease asks of a container on the local engine.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_worker::{Chore, Client};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use super::backend::DockerBackend;
use super::engine::Engine;
use super::plan::ContainerPlan;
use super::{inventory, proof};
use crate::job::{ExitReason, Failure};
use crate::launcher::backend::Backend;
use crate::launcher::container::interface::Sandbox;
use crate::launcher::container::paths::{SESSIONS, WORKSPACE};
use crate::launcher::context::LaunchContext;
use crate::process::Exit;

/// How often the sessions of a user other than drover's are opened to it.
const SHARE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct LocalSandbox {
    pub plan: Arc<ContainerPlan>,
    pub container: String,
    pub worker: Client,
}

#[async_trait]
impl Sandbox for LocalSandbox {
    fn backend(&self) -> &'static dyn Backend {
        &DockerBackend
    }

    fn locate(&self, path: &Path) -> Result<String, Failure> {
        self.plan.mounts.locate(path).map(|found| found.to_string()).ok_or_else(|| {
            let move_it = self.plan.owner.workspace.shared_folder().map(|folder| {
                format!("move it into {}, which it sees as {WORKSPACE}, or ", folder.display())
            });
            let (path, move_it) = (path.display(), move_it.unwrap_or_default());
            ExitReason::Sandbox
                .because(format!("the container cannot see {path}; {move_it}mount it with `docker.volumes`"))
        })
    }

    fn with_sessions(&self, exit: BoxFuture<'static, Exit>) -> BoxFuture<'static, Exit> {
        if self.plan.user.is_foreign() { sharing_sessions(self.worker.clone(), exit) } else { exit }
    }

    async fn can_answer(&self) -> bool {
        inventory::is_running(&self.plan.engine.api, &self.container).await
    }

    async fn is_current(&self, context: &LaunchContext) -> bool {
        let Ok(engine) = Engine::connect(&context.fleet.environment).await else { return false };
        let guard = Some(context.job.guard.clone());
        let wanted = ContainerPlan::new(self.plan.owner.clone(), engine, guard, &|_| ()).await;
        wanted.is_ok_and(|wanted| wanted.fingerprint == self.plan.fingerprint)
    }

    async fn kill(&self) {
        let _ = self.plan.engine.api.kill_container(&self.container, None).await;
    }
}

/// The exit, after which drover can read and remove the session files. `claude` makes them private to its user.
fn sharing_sessions(worker: Client, mut exit: BoxFuture<'static, Exit>) -> BoxFuture<'static, Exit> {
    let share = async move {
        loop {
            let exited = tokio::time::timeout(SHARE_EVERY, &mut exit).await;
            let _ = proof::run(&worker, Chore::Share, SESSIONS).await;
            if let Ok(exit) = exited {
                return exit;
            }
        }
    };
    AbortOnDropHandle::new(tokio::spawn(share)).map(Result::unwrap_or_default).boxed()
}
