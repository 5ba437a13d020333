//! The one place that picks a job's runtime and its launcher.

use std::sync::Arc;

use drover_config::{Fallback, RuntimeKind};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::actor::Reporter;
use crate::job::{ExitReason, Place};
use crate::launcher::LaunchContext;
use crate::launcher::docker::{LeaseRequest, StartError};
use crate::launcher::host::HostLauncher;
use crate::runtime::claude::{Cli, Runtime, Sdk};
use crate::runtime::{Assignment, JobSpec, Prepared};

pub(super) fn assignment(
    JobSpec { context, backend, run }: JobSpec,
    containers: Reporter<LeaseRequest>,
) -> Assignment {
    let runtime: &dyn Runtime = match context.agent.runtime {
        RuntimeKind::Sdk => &Sdk,
        RuntimeKind::Cli => &Cli,
    };
    Assignment {
        runtime,
        launcher: launcher(context.clone(), backend.place(), containers).boxed(),
        context,
        run,
    }
}

async fn launcher(context: Arc<LaunchContext>, place: Place, containers: Reporter<LeaseRequest>) -> Prepared {
    match (place, context.agent.sandbox()) {
        (Place::Docker, Some(docker)) => {
            docker
                .escape_hatches()
                .for_each(|(key, effect)| context.job.warn(format!("`docker.{key}` is set: {effect}")));
            let (reply, lease) = oneshot::channel();
            containers.report(LeaseRequest { context: context.clone(), reply });
            match lease
                .await
                .map_err(|_| ExitReason::Sandbox.because("the container's actor crashed while starting it"))?
            {
                Ok(lease) => return Ok(Arc::new(lease)),
                Err(StartError::NoEngine(why)) if docker.fallback == Fallback::Host => {
                    context
                        .job
                        .warn(format!("running WITHOUT A SANDBOX, as `docker.fallback` allows: {why}"));
                }
                Err(StartError::NoEngine(failure) | StartError::Failed(failure)) => return Err(failure),
            }
        }
        (Place::Host, Some(_)) => {
            context.job.warn("running WITHOUT A SANDBOX, as --no-sandbox or DROVER_NO_SANDBOX asks".into())
        }
        (_, None) => {}
    }
    Ok(Arc::new(HostLauncher::new(context)?))
}
