//! One container for jobs on the local engine, from its start to its removal.

use std::sync::Arc;

use async_trait::async_trait;
use drover_worker::{Client, Counters, Spawn};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::created::Created;
use super::engine::{Engine, describe, is_not_found};
use super::plan::ContainerPlan;
use super::sampler::Sampler;
use super::sandbox::LocalSandbox;
use super::{inventory, proof, setup};
use crate::job::{ExitReason, Failure, Progress};
use crate::launcher::container::gateway::GatewayPort;
use crate::launcher::container::interface::{Condition, Container, Interior, Sandbox, StartError};
use crate::launcher::container::paths::WORKSPACE;
use crate::launcher::container::{ContainerOwner, limits, progress};
use crate::launcher::context::LaunchContext;
use crate::launcher::guard::JobGuard;
use crate::launcher::worker::{self, in_time};
use crate::policy::containers::{Defect, Disposal};

pub(super) struct LocalContainer {
    pub plan: Arc<ContainerPlan>,
    pub worker: Client,
    gateway: Option<GatewayPort>,
    /// Its user's uid on the engine's host.
    outer_uid: Option<u32>,
    created: Created,
    counters: Counters,
    sampler: Option<Sampler>,
}

pub(crate) fn create(context: &LaunchContext) -> BoxFuture<'_, Result<Box<dyn Container>, StartError>> {
    let start = async {
        let container = LocalContainer::start(plan(context).await?, Some(context.job.guard.clone())).await;
        let container = container.map_err(failed)?;
        match proof::obstacle(&container.plan, &container.worker, container.outer_uid).await {
            Ok(None) => Ok(Box::new(container) as Box<dyn Container>),
            Ok(Some(obstacle)) => Err(failed(obstacle)),
            Err(error) => Err(failed(
                ExitReason::Sandbox.because(format!("the new container does not answer ({error})")),
            )),
        }
    };
    start.boxed()
}

async fn plan(context: &LaunchContext) -> Result<ContainerPlan, StartError> {
    let engine = Engine::connect(&context.fleet.environment).await;
    let engine = engine.inspect_err(|_| Engine::forget()).map_err(StartError::NoEngine)?;
    let (owner, guard) = (ContainerOwner::from(context), Some(context.job.guard.clone()));
    let plan = ContainerPlan::new(owner, engine, guard, &progress::of_job(context)).await.map_err(failed)?;
    plan.profile.claude.as_ref().map_err(|failure| failed(failure.clone()))?;
    if let Some(warning) = plan.warning {
        context.job.warn(warning.into());
    }
    Ok(plan)
}

/// The cause may be that the engine is no longer what it was.
fn failed(failure: Failure) -> StartError {
    Engine::forget();
    StartError::Failed(failure)
}

#[async_trait]
impl Container for LocalContainer {
    fn id(&self) -> &str {
        &self.created.id
    }

    fn set_guard(&mut self, guard: Option<JobGuard>) {
        self.created.guard = guard;
    }

    async fn defect(&self, context: &LaunchContext) -> Result<Option<Defect>, StartError> {
        if context.agent.docker.placement != self.plan.owner.agent.docker.placement {
            return Ok(Some(Defect::Outdated));
        }
        let (wanted, is_running) =
            tokio::join!(plan(context), inventory::is_running(&self.plan.engine.api, self.id()));
        if wanted?.fingerprint != self.plan.fingerprint {
            return Ok(Some(Defect::Outdated));
        }
        if !is_running {
            return Ok(Some(Defect::Stopped));
        }
        match proof::obstacle(&self.plan, &self.worker, self.outer_uid).await {
            Ok(None) => Ok(None),
            Ok(Some(obstacle)) => Err(failed(obstacle)),
            Err(_) => Ok(Some(Defect::Stopped)),
        }
    }

    fn begin_job(&mut self, context: &LaunchContext) -> (Interior, Arc<dyn Sandbox>) {
        self.sampler = Some(Sampler::start(self.plan.engine.api.clone(), self.id().into()));
        context.job.record(Progress::Container(self.id().into()));
        for warning in &self.created.warnings {
            context.job.warn(format!("the engine warns: {warning}"));
        }
        let (plan, worker) = (self.plan.clone(), self.worker.clone());
        let interior =
            Interior { profile: plan.profile.clone(), worker: worker.clone(), gateway: self.gateway };
        (interior, Arc::new(LocalSandbox { plan, container: self.id().into(), worker }))
    }

    async fn end_job(&mut self, context: &LaunchContext, reason: ExitReason) -> Condition {
        let cleanup = in_time(self.worker.end_job()).await.ok();
        let exact = cleanup.as_ref().and_then(|cleanup| limits::peak(&self.counters, &cleanup.counters));
        let sampled = self.sampler.take().and_then(Sampler::highest);
        limits::record_peak(context, exact.or(sampled).or(self.counters.peak_memory));
        let Some(cleanup) = cleanup else {
            let cause = if reason == ExitReason::Error { Some(self.diagnose().await) } else { None };
            return Condition { is_clean: false, cause };
        };
        let before = std::mem::replace(&mut self.counters, cleanup.counters);
        let mut condition = limits::assess(cleanup, &before, context, reason);
        if condition.is_clean && reason == ExitReason::Success && !context.agent.docker.ephemeral {
            condition.is_clean = context.workspace.repo().is_none() || self.remove_clone().await;
        }
        condition
    }

    async fn dispose(self: Box<Self>, disposal: Disposal) {
        self.created.dispose(disposal).await;
    }
}

impl LocalContainer {
    pub async fn start(plan: ContainerPlan, guard: Option<JobGuard>) -> Result<Self, Failure> {
        let create = |request| Created::new(&plan.engine, &plan.owner.agent.name, request, guard.clone());
        let (mut created, mut setup) = (create(plan.request.body.clone()).await?, setup::of(&plan));
        if let Some(mut request) = plan.request.preparer.clone() {
            request.host_config.get_or_insert_default().volumes_from = Some(vec![created.id.clone()]);
            let mut preparer = create(request).await?;
            preparer.start(setup.clone()).await?;
            preparer.dispose(Disposal::Remove).await;
            setup.user = None;
        }
        let (worker, ready) = created.start(setup).await?;
        Ok(Self {
            plan: Arc::new(plan),
            worker,
            gateway: ready.port.map(GatewayPort),
            outer_uid: ready.outer_uid,
            created,
            counters: Counters::default(),
            sampler: None,
        })
    }

    /// Empties the workspace for the next job. False if anything is left.
    async fn remove_clone(&self) -> bool {
        let script = r#"shopt -s dotglob nullglob; chmod u+rwx "$0" && { rm -rf "$0"/* || { chmod -R u+rwx "$0" && rm -rf "$0"/*; }; }"#;
        let command = ["bash", "-c", script, WORKSPACE].map(Into::into).into();
        worker::run(&self.worker, Spawn { command, ..Spawn::default() }).await.is_ok_and(|ran| ran.is_success)
    }

    /// Asks the engine why the worker is gone.
    async fn diagnose(&self) -> Failure {
        let what = match inventory::state(&self.plan.engine.api, self.id()).await {
            Ok(state) if state.oom_killed == Some(true) => {
                return limits::out_of_memory(&self.plan.owner.agent.docker);
            }
            Ok(_) => "stopped while the job was running".to_owned(),
            Err(error) if is_not_found(&error) => "was removed while the job was running".to_owned(),
            Err(error) => format!("was lost with the Docker engine ({})", describe(error)),
        };
        ExitReason::Sandbox.because(format!("container {:.12} {what}", self.id()))
    }
}
