//! The one place that picks a job's runtime and its launcher.

use std::sync::Arc;

use drover_config::{Fallback, RuntimeKind};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::job::{ExitReason, Place};
use crate::launcher::LaunchContext;
use crate::launcher::container::{Create, Lease, LeaseRequest, StartError};
use crate::launcher::host::HostLauncher;
use crate::launcher::{docker, swarm};
use crate::runtime::claude::{Cli, Runtime, Sdk};
use crate::runtime::{Assignment, JobSpec, Prepared};

/// The assignment for a job's RuntimeActor. If the job needs a container, its launcher waits for the answer to
/// the request.
pub(super) fn assignment(JobSpec { context, backend, run }: JobSpec) -> (Assignment, Option<LeaseRequest>) {
    let (launcher, request) = match backend.place() {
        _ if run.only_publishes() => (std::future::pending().boxed(), None),
        Place::Host => (on_host(context.clone()).boxed(), None),
        Place::Docker => {
            let (reply, lease) = oneshot::channel();
            let create: Create =
                if context.agent.docker.is_on_cluster() { swarm::create } else { docker::create };
            (
                in_container(context.clone(), lease).boxed(),
                Some(LeaseRequest { context: context.clone(), create, reply }),
            )
        }
    };
    (Assignment { runtime: runtime(context.agent.runtime), launcher, context, run }, request)
}

fn runtime(kind: RuntimeKind) -> &'static dyn Runtime {
    match kind {
        RuntimeKind::Sdk => &Sdk,
        RuntimeKind::Cli => &Cli,
    }
}

async fn on_host(context: Arc<LaunchContext>) -> Prepared {
    if context.agent.docker.enabled {
        context.job.warn("running WITHOUT A SANDBOX, as --no-sandbox or DROVER_NO_SANDBOX asks".into());
    }
    Ok(Arc::new(HostLauncher::new(context).await?))
}

async fn in_container(
    context: Arc<LaunchContext>,
    lease: oneshot::Receiver<Result<Lease, StartError>>,
) -> Prepared {
    match lease.await {
        Ok(Ok(lease)) => Ok(Arc::new(lease)),
        Ok(Err(StartError::NoEngine(why))) if context.agent.docker.fallback == Fallback::Host => {
            context.job.warn(format!("running WITHOUT A SANDBOX, as `docker.fallback` allows: {why}"));
            Ok(Arc::new(HostLauncher::new(context).await?))
        }
        Ok(Err(StartError::NoEngine(failure) | StartError::Failed(failure))) => Err(failure),
        Err(_) => {
            context.job.guard.leave_to_supervisor();
            Err(ExitReason::Sandbox.because("the container's actor crashed while starting it"))
        }
    }
}

#[cfg(test)]
mod tests;
