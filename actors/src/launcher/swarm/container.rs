//! One job's container on a cluster, from the time that it is ready to its removal.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_worker::Counters;
use drover_worker::link::LinkEnd;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::arrival::Stage;
use super::placing::{Placed, place};
use super::remote::Remote;
use super::sandbox::ClusterSandbox;
use super::service::Lookup;
use super::sessions::Sessions;
use crate::job::{ExitReason, Failure, Progress};
use crate::launcher::container::interface::{Condition, Container, Interior, Sandbox, StartError};
use crate::launcher::container::{ContainerOwner, limits};
use crate::launcher::context::LaunchContext;
use crate::launcher::guard::JobGuard;
use crate::policy::containers::{Defect, Disposal};

/// How long the manager gets to explain a container's end.
const DIAGNOSIS_DEADLINE: Duration = Duration::from_secs(3);
const DIAGNOSIS_PAUSE: Duration = Duration::from_millis(200);

struct ClusterContainer {
    remote: Remote,
    node: String,
    interior: Interior,
    sessions: Arc<Sessions>,
}

pub(crate) fn create(context: &LaunchContext) -> BoxFuture<'_, Result<Box<dyn Container>, StartError>> {
    let start = async {
        let Placed { remote, node, interior, sessions } = place(context).await.map_err(StartError::Failed)?;
        Ok(Box::new(ClusterContainer { remote, node, interior, sessions: sessions.into() })
            as Box<dyn Container>)
    };
    start.boxed()
}

#[async_trait]
impl Container for ClusterContainer {
    fn id(&self) -> &str {
        &self.remote.id
    }

    fn set_guard(&mut self, guard: Option<JobGuard>) {
        self.remote.service.set_guard(guard);
    }

    /// A service is for one job.
    async fn defect(&self, _: &LaunchContext) -> Result<Option<Defect>, StartError> {
        Ok(Some(Defect::Outdated))
    }

    fn begin_job(&mut self, context: &LaunchContext) -> (Interior, Arc<dyn Sandbox>) {
        context.job.record(Progress::Container(self.id().into()));
        context.job.record(Progress::Node(self.node.clone()));
        context.job.notice(format!("running on {}", self.node));
        let (owner, line, sessions) =
            (ContainerOwner::from(context), self.remote.line.clone(), self.sessions.clone());
        (self.interior.clone(), Arc::new(ClusterSandbox { owner, line, sessions, objects: None.into() }))
    }

    async fn end_job(&mut self, context: &LaunchContext, reason: ExitReason) -> Condition {
        let line = &self.remote.line;
        let ended =
            line.in_time(async { Ok((line.worker.end_job().await?, self.sessions.flush().await)) }).await;
        let Ok((cleanup, flushed)) = ended else {
            line.hang_up();
            let end = line.end().await;
            if reason == ExitReason::Success {
                context.job.warn(format!(
                    "{} was lost after the job's answer, so its session may lack the end",
                    self.node
                ));
            }
            let cause = if reason == ExitReason::Error { Some(self.diagnose(end).await) } else { None };
            return Condition { is_clean: false, cause };
        };
        if let Err(why) = flushed {
            let folder = ContainerOwner::from(context).sessions();
            context.job.warn(format!("the session is not saved whole: {why}; see {}", folder.display()));
        }
        limits::record_peak(context, cleanup.counters.peak_memory);
        limits::assess(cleanup, &Counters::default(), context, reason)
    }

    async fn dispose(self: Box<Self>, _: Disposal) {
        self.remote.close().await;
    }
}

impl ClusterContainer {
    /// Says why the worker is gone.
    async fn diagnose(&self, end: LinkEnd) -> Failure {
        let node = &self.node;
        if end == LinkEnd::Expired {
            let lease = humantime::format_duration(self.remote.line.lease);
            return ExitReason::Interrupted.because(format!(
                "the link to {node} was down for the whole lease of {lease}, so the job has stopped there"
            ));
        }
        let ask_swarm = async {
            loop {
                match self.remote.service.task().await {
                    Ok(Lookup::NoService) => return "its service was removed".into(),
                    Ok(Lookup::Found(task)) => match Stage::of(&task) {
                        Stage::Unwanted | Stage::Stopped => {
                            return "Swarm stopped it, as it does on a node that is drained or was out of reach".into();
                        }
                        Stage::Exited(code, _) => return format!("it exited with {code}"),
                        _ => {}
                    },
                    Ok(Lookup::NoTask) | Err(_) => {}
                }
                tokio::time::sleep(DIAGNOSIS_PAUSE).await;
            }
        };
        let why = tokio::time::timeout(DIAGNOSIS_DEADLINE, ask_swarm)
            .await
            .unwrap_or("Swarm does not say why".into());
        ExitReason::Interrupted
            .because(format!("the container on {node} ended while the job was running: {why}"))
    }
}
