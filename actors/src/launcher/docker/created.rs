//! A container that exists, and the channel to its worker.

use std::sync::{Arc, Mutex, PoisonError};

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use drover_worker::{Client, Ready, Setup};
use futures_util::{TryStreamExt, future};
use tokio_util::io::StreamReader;

use super::engine::{Engine, failed_to};
use super::inventory;
use crate::actor::Task;
use crate::job::{ExitReason, Failure};
use crate::launcher::guard::JobGuard;
use crate::launcher::worker::in_time;
use crate::policy::containers::Disposal;
use crate::process::Tail;

/// A container that is removed on drop.
pub(super) struct Created {
    pub id: String,
    /// What the engine has said about settings that it cannot honour.
    pub warnings: Vec<String>,
    /// The job that it serves, which does not end before the container is clean or gone.
    pub guard: Option<JobGuard>,
    api: Docker,
    /// Carries the channel's traffic, once the container runs.
    channel: Option<Task>,
    disposed: bool,
}

impl Created {
    pub async fn new(
        engine: &Engine,
        agent: &str,
        request: ContainerCreateBody,
        guard: Option<JobGuard>,
    ) -> Result<Self, Failure> {
        let (api, name) =
            (engine.api.clone(), format!("drover-{agent}-{:.8}", uuid::Uuid::new_v4().to_string()));
        // Detached, because the engine finishes a creation that nobody waits for, and then nobody would know the id.
        let creation = tokio::spawn(async move {
            let options = CreateContainerOptions { name: Some(name), ..Default::default() };
            let made = api.create_container(Some(options), request).await?;
            Ok(Self { id: made.id, warnings: made.warnings, guard, api, channel: None, disposed: false })
        });
        let created = creation.await.map_err(|error| ExitReason::Interrupted.because(error.to_string()))?;
        created.map_err(|error| explain(error, engine))
    }

    /// Starts the container, and has its worker set it up.
    pub async fn start(&mut self, setup: Setup) -> Result<(Client, Ready), Failure> {
        let options = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stderr: true,
            stream: true,
            ..Default::default()
        };
        let attached = self.api.attach_container(&self.id, Some(options)).await;
        let attached = attached.map_err(failed_to("attach to the container"))?;
        self.api.start_container(&self.id, None).await.map_err(failed_to("start the container"))?;

        let stderr = Arc::new(Mutex::new(Tail::default()));
        let complaints = stderr.clone();
        let stdout = attached.output.map_err(std::io::Error::other).try_filter_map(move |frame| {
            if let LogOutput::StdErr { message } = &frame {
                complaints.lock().unwrap_or_else(PoisonError::into_inner).push(message);
                return future::ok(None);
            }
            future::ok(Some(frame.into_bytes()))
        });
        let connect = async {
            let (worker, traffic) =
                Client::connect(tokio::io::join(StreamReader::new(stdout), attached.input)).await?;
            self.channel = Some(Task::spawn(traffic));
            let ready = worker.prepare(setup).await?;
            Ok((worker, ready))
        };
        in_time(connect).await.map_err(|error| {
            let said = stderr.lock().unwrap_or_else(PoisonError::into_inner).text();
            let why = if said.is_empty() { error.to_string() } else { said };
            ExitReason::Sandbox.because(format!(
                "drover's worker did not start in the container ({why:.500}); check `docker.user`, `docker.volumes` \
                 and `docker.host_config`, and the engine's own settings"
            ))
        })
    }

    pub async fn dispose(mut self, disposal: Disposal) {
        match disposal {
            Disposal::Keep => inventory::stop(&self.api, &self.id).await,
            Disposal::Remove => inventory::remove(&self.api, &self.id).await,
        }
        self.disposed = true;
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.disposed) {
            let (api, id, guard) = (self.api.clone(), self.id.clone(), self.guard.take());
            runtime.spawn(async move {
                inventory::remove(&api, &id).await;
                drop(guard);
            });
        }
    }
}

/// The failure of a creation. An engine that sees only some of the host's folders refuses the others as a bad request.
fn explain(error: Error, Engine { traits, .. }: &Engine) -> Failure {
    let is_refused = matches!(error, Error::DockerResponseServerError { status_code: 400, .. });
    let mut failure = failed_to("create the container")(error);
    let visible = match (traits.is_snap, traits.shares_kernel) {
        (true, _) => "your home folder, since Docker's snap sees little else",
        (false, false) => "folders that are shared with the engine's VM",
        _ if !traits.shares_host_name => {
            "folders that drover's container has under the same path as the host"
        }
        (false, true) => return failure,
    };
    if is_refused {
        failure.message +=
            &format!("; keep the workspace, `docker.volumes` and the state directory in {visible}");
    }
    failure
}
