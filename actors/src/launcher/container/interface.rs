//! What a ContainerActor and a lease need of a container, wherever that is.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_config::User;
use drover_worker::Client;
use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::access::ApiAccess;
use super::gateway::GatewayPort;
use crate::job::{ExitReason, Failure};
use crate::launcher::backend::Backend;
use crate::launcher::context::LaunchContext;
use crate::launcher::guard::JobGuard;
use crate::policy::containers::{Defect, Disposal};
use crate::process::Exit;

/// Makes a container that is ready for this job.
pub(crate) type Create =
    for<'a> fn(&'a LaunchContext) -> BoxFuture<'a, Result<Box<dyn Container>, StartError>>;

pub(crate) enum StartError {
    /// The engine cannot be reached. This is the one case in which `docker.fallback` applies.
    NoEngine(Failure),
    Failed(Failure),
}

/// A running container. It is removed on drop.
#[async_trait]
pub(crate) trait Container: Send + Sync {
    fn id(&self) -> &str;

    /// Sets the job that it serves, which does not end before the container is clean or gone.
    fn set_guard(&mut self, guard: Option<JobGuard>);

    /// What keeps it from serving this job, after it has served another.
    async fn defect(&self, context: &LaunchContext) -> Result<Option<Defect>, StartError>;

    fn begin_job(&mut self, context: &LaunchContext) -> (Interior, Arc<dyn Sandbox>);

    /// Ends what a job that ended for `reason` has left running, and records what it used.
    async fn end_job(&mut self, context: &LaunchContext, reason: ExitReason) -> Condition;

    async fn dispose(self: Box<Self>, disposal: Disposal);
}

/// The state that a job has left its container in.
pub(crate) struct Condition {
    /// Whether the job's processes are known to be gone, and it broke no limit.
    pub is_clean: bool,
    /// What went wrong with the container, in case that is why the job failed.
    pub cause: Option<Failure>,
}

/// What a job finds in its container.
#[derive(Clone)]
pub(crate) struct Profile {
    pub user: User,
    /// Whether that is root only in name: on the host it is an ordinary user.
    pub is_mapped_root: bool,
    pub access: ApiAccess,
    /// The API's address, as the broker calls it.
    pub upstream: String,
    /// The folder of the `claude` that is lent, or `None` for the image's own. Only a shell can do without either.
    pub claude: Result<Option<String>, Failure>,
    pub has_time_zones: bool,
    /// The variables that tell `claude` where its certificates are.
    pub certificates: &'static [(&'static str, &'static str)],
}

/// A running container, as its job's processes see it.
#[derive(Clone)]
pub(crate) struct Interior {
    pub profile: Profile,
    pub worker: Client,
    pub gateway: Option<GatewayPort>,
}

/// The part of a [`Launcher`](crate::launcher::Launcher) that depends on where the container is. The methods of the
/// same name are described there.
#[async_trait]
pub(crate) trait Sandbox: Send + Sync {
    fn backend(&self) -> &'static dyn Backend;

    /// How long the channel can be broken, and still come back.
    fn longest_break(&self) -> Duration {
        Duration::ZERO
    }

    fn is_cut_off(&self) -> bool {
        false
    }

    fn locate(&self, path: &Path) -> Result<String, Failure>;

    async fn share_objects(&self, objects: &Path) -> Result<String, Failure> {
        self.locate(objects)
    }

    async fn bring_session(&self, _session: Uuid) -> Result<(), Failure> {
        Ok(())
    }

    async fn metadata(&self) -> Option<String> {
        None
    }

    /// A process's exit, after which the host can read all that it has written to the session files.
    fn with_sessions(&self, exit: BoxFuture<'static, Exit>) -> BoxFuture<'static, Exit>;

    async fn can_answer(&self) -> bool;

    async fn is_current(&self, context: &LaunchContext) -> bool;

    /// Ends the container, even if its worker does not answer.
    async fn kill(&self);
}
