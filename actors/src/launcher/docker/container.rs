//! One container for jobs, from its start to its removal.

use std::sync::Arc;

use drover_worker::{Cleanup, Client, Counters, Spawn};

use super::created::Created;
use super::engine::{describe, is_not_found};
use super::gateway::GatewayPort;
use super::limits::{self, Sampler};
use super::mounts::WORKSPACE;
use super::plan::ContainerPlan;
use super::{inventory, setup};
use crate::job::{ExitReason, Failure, Progress};
use crate::launcher::context::LaunchContext;
use crate::launcher::guard::JobGuard;
use crate::launcher::worker::{self, in_time};
use crate::policy::containers::Disposal;
use crate::process::Leftovers;

/// The state that a job has left its container in.
pub(super) struct Condition {
    /// Whether the job's processes are known to be gone, and it broke no limit.
    pub is_clean: bool,
    /// What went wrong with the container, in case that is why the job failed.
    pub cause: Option<Failure>,
}

/// A running container. It is removed on drop.
pub(crate) struct Container {
    pub(super) plan: Arc<ContainerPlan>,
    pub(super) worker: Client,
    pub(super) gateway: Option<GatewayPort>,
    /// Its user's uid on the engine's host.
    pub(super) outer_uid: Option<u32>,
    created: Created,
    counters: Counters,
    sampler: Option<Sampler>,
}

impl Container {
    pub(super) async fn start(plan: ContainerPlan, guard: Option<JobGuard>) -> Result<Self, Failure> {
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

    pub(super) fn id(&self) -> &str {
        &self.created.id
    }

    /// Sets the job that it serves, which does not end before the container is clean or gone.
    pub(super) fn set_guard(&mut self, guard: Option<JobGuard>) {
        self.created.guard = guard;
    }

    pub(super) async fn is_running(&self) -> bool {
        inventory::is_running(&self.plan.engine.api, self.id()).await
    }

    pub(super) fn begin_job(&mut self, context: &LaunchContext) {
        self.sampler = Some(Sampler::start(self.plan.engine.api.clone(), self.id().into()));
        context.job.record(Progress::Container(self.id().into()));
        for warning in &self.created.warnings {
            context.job.warn(format!("the engine warns: {warning}"));
        }
    }

    /// Ends what a job that ended for `reason` has left running, and records what it used.
    pub(super) async fn end_job(&mut self, context: &LaunchContext, reason: ExitReason) -> Condition {
        let cleanup = in_time(self.worker.end_job()).await.ok();
        let exact = cleanup.as_ref().and_then(|cleanup| limits::peak(&self.counters, &cleanup.counters));
        let sampled = self.sampler.take().and_then(Sampler::highest);
        if let Some(peak) = exact.or(sampled).or(self.counters.peak_memory) {
            context.job.record(Progress::PeakMemory(peak.min(i64::MAX.unsigned_abs())));
        }
        let Some(Cleanup { leftovers, is_complete, counters }) = cleanup else {
            let cause = if reason == ExitReason::Error { Some(self.diagnose().await) } else { None };
            return Condition { is_clean: false, cause };
        };
        if !leftovers.is_empty()
            && let Some(warning) = Leftovers::Ended(Leftovers::list(leftovers)).warning(reason)
        {
            context.job.warn(warning);
        }
        let cause = self.check_limits(counters, context);
        let mut is_clean = is_complete && cause.is_none();
        if is_clean && reason == ExitReason::Success && !context.agent.docker.ephemeral {
            is_clean = context.workspace.repo().is_none() || self.remove_clone().await;
        }
        Condition { is_clean, cause }
    }

    /// Empties the workspace for the next job. False if anything is left.
    async fn remove_clone(&self) -> bool {
        let script = r#"shopt -s dotglob nullglob; chmod u+rwx "$0" && { rm -rf "$0"/* || { chmod -R u+rwx "$0" && rm -rf "$0"/*; }; }"#;
        let command = ["bash", "-c", script, WORKSPACE].map(Into::into).into();
        worker::run(&self.worker, Spawn { command, ..Spawn::default() }).await.is_ok_and(|ran| ran.is_success)
    }

    pub(super) async fn dispose(self, disposal: Disposal) {
        self.created.dispose(disposal).await;
    }

    /// Records the limits that the job met, and returns the one that may have broken it.
    fn check_limits(&mut self, counters: Counters, context: &LaunchContext) -> Option<Failure> {
        let (before, spec) = (std::mem::replace(&mut self.counters, counters), &context.agent.docker);

        limits::met(&before, &counters, spec).into_iter().for_each(|words| context.job.warn(words));
        if counters.oom_kills > before.oom_kills {
            return Some(self.out_of_memory());
        }
        let message = format!(
            "the container reached its limit of {} processes; raise `docker.pids_limit`",
            spec.pids_limit
        );
        (counters.refused_forks > before.refused_forks).then(|| ExitReason::Sandbox.because(message))
    }

    /// Asks the engine why the worker is gone.
    async fn diagnose(&self) -> Failure {
        let what = match inventory::state(&self.plan.engine.api, self.id()).await {
            Ok(state) if state.oom_killed == Some(true) => return self.out_of_memory(),
            Ok(_) => "stopped while the job was running".to_owned(),
            Err(error) if is_not_found(&error) => "was removed while the job was running".to_owned(),
            Err(error) => format!("was lost with the Docker engine ({})", describe(error)),
        };
        ExitReason::Sandbox.because(format!("container {:.12} {what}", self.id()))
    }

    fn out_of_memory(&self) -> Failure {
        let limit = self.plan.owner.agent.docker.memory;
        ExitReason::OutOfMemory.because(format!(
            "the container ran out of memory at its limit of {limit}; raise `docker.memory`"
        ))
    }
}
