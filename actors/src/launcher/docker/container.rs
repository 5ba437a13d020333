//! One container, from its creation to its removal.

use std::path::Path;
use std::sync::Arc;

use bollard::body_full;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions, UploadToContainerOptions};

use super::cgroup::Cgroup;
use super::engine::{describe, failed_to, is_not_found};
use super::inspect::{Counters, Inspection, Sampler, kill_leftovers_and_read_counters, sees_only_itself};
use super::mounts::HOMES;
use super::plan::ContainerPlan;
use super::prestarted::PrestartedExec;
use super::relay::Relay;
use super::{archive, exec, inventory};
use crate::actor::Task;
use crate::job::{ExitReason, Failure, Progress};
use crate::launcher::context::LaunchContext;
use crate::launcher::guard::JobGuard;
use crate::policy::containers::{Defect, Disposal};

/// A script that opens folders which are root's, as a new volume is. Its arguments are pairs of a folder and
/// whether that may have content. Being the owner is enough for this.
const OPEN_VOLUMES: &str = r#"shopt -s nullglob dotglob
while (($#)); do
    entries=("$1"/*)
    if [[ -O $1 && ($2 = true || ${#entries[@]} = 0) ]]; then chmod 1777 "$1"; fi
    shift 2
done"#;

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
    pub(super) id: String,
    /// The job that it serves, which does not end before the container is clean or gone.
    pub(super) guard: Option<JobGuard>,
    pub(super) relay: Option<Relay>,
    /// An exec that waits for the next job.
    pub(super) prestarted: Option<PrestartedExec>,
    cgroup: Option<Cgroup>,
    counters: Counters,
    sampler: Option<Sampler>,
    /// Holds its stdin open. The container stops when that closes.
    stdin: Option<Task>,
    disposed: bool,
}

impl Container {
    pub(super) async fn start(plan: ContainerPlan, guard: Option<JobGuard>) -> Result<Self, Failure> {
        // Detached, because the engine finishes a creation that nobody waits for, and then nobody
        // would know the id.
        let creation = tokio::spawn(Self::create(Arc::new(plan), guard));
        let mut container =
            creation.await.map_err(|error| ExitReason::Interrupted.because(error.to_string()))??;
        let (plan, id) = (container.plan.clone(), container.id.clone());
        let api = &plan.api;

        let unpack = async |path: String, archive: Vec<u8>| {
            let options = UploadToContainerOptions { path, ..Default::default() };
            api.upload_to_container(&id, Some(options), body_full(archive.into())).await
        };
        let unpackable = |error: std::io::Error| ExitReason::Sandbox.because(error.to_string());
        if let Some(home) = plan.home().map_err(unpackable)? {
            unpack(HOMES.into(), home).await.map_err(failed_to("make a home folder"))?;
        }
        // The engine can give a volume away wherever it lies, but not in a read-only workspace.
        let mut to_open = plan.named_volumes();
        for shadow in plan.shadows() {
            let text = shadow.to_string();
            let (folder, name) = text.rsplit_once('/').unwrap_or_default();
            let entry = archive::tar([(Path::new(name), None)], plan.user).map_err(unpackable)?;
            if unpack(folder.into(), entry).await.is_err() {
                to_open.insert(shadow, true);
            }
        }
        let attach = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stderr: true,
            stream: true,
            ..Default::default()
        };
        let mut attached =
            api.attach_container(&id, Some(attach)).await.map_err(failed_to("attach to the container"))?;
        api.start_container(&id, None).await.map_err(failed_to("start the container"))?;
        if let Some(socket_name) = &plan.socket_name {
            container.relay = Some(Relay::started(&plan.owner, socket_name, &mut attached).await?);
        }
        container.stdin = Some(Task::spawn(async move {
            let _held_open = attached;
            std::future::pending().await
        }));
        // A privileged job can leave its cgroup, and another runtime's processes are not in it.
        let docker = &plan.owner.agent.docker;
        if container.relay.is_some()
            && docker.oci_runtime.is_none()
            && !docker.privileged
            && docker.host_config.is_empty()
        {
            container.cgroup = container.state().await.ok().and_then(|state| Cgroup::find(&id, state.pid?));
        }
        if !to_open.is_empty() {
            let pairs = to_open
                .iter()
                .flat_map(|(folder, has_content)| [folder.to_string(), has_content.to_string()]);
            exec::script(api, &id, format!("0:{}", plan.user.gid), OPEN_VOLUMES, pairs.collect()).await;
        }
        Ok(container)
    }

    async fn create(plan: Arc<ContainerPlan>, guard: Option<JobGuard>) -> Result<Self, Failure> {
        let name = Some(format!("drover-{}-{:.8}", plan.owner.agent.name, uuid::Uuid::new_v4().to_string()));
        let options = CreateContainerOptions { name, ..Default::default() };
        let created = plan.api.create_container(Some(options), plan.request.clone()).await;
        let id = created.map_err(failed_to("create the container"))?.id;
        Ok(Self {
            plan,
            id,
            guard,
            relay: None,
            prestarted: None,
            cgroup: None,
            counters: Counters::default(),
            sampler: None,
            stdin: None,
            disposed: false,
        })
    }

    /// Why this idle container cannot serve where `wanted` is asked for.
    pub(super) async fn defect(&self, wanted: &ContainerPlan) -> Option<Defect> {
        if self.plan.fingerprint != wanted.fingerprint {
            return Some(Defect::Outdated);
        }
        let is_running =
            self.state().await.is_ok_and(|state| state.running == Some(true) && state.paused != Some(true));
        (!is_running).then_some(Defect::Stopped)
    }

    pub(super) fn begin_job(&mut self, context: &LaunchContext) {
        self.sampler = Some(Sampler::start(self.plan.api.clone(), self.id.clone()));
        context.job.record(Progress::Container(self.id.clone()));
    }

    /// Ends what a job that ended for `reason` has left running, and records what it used.
    pub(super) async fn end_job(&mut self, context: &LaunchContext, reason: ExitReason) -> Condition {
        let spec = &context.agent.docker;
        let inspection = match self.cgroup.as_ref().and_then(Cgroup::counters_if_clean) {
            Some(counters) => Some(Inspection { counters, leftovers: None }),
            None => {
                kill_leftovers_and_read_counters(&self.plan.api, &self.id, self.plan.user.to_string(), spec)
                    .await
            }
        };
        let counters = inspection.as_ref().map(|inspection| inspection.counters);
        if let Some(warning) = inspection.and_then(|inspection| inspection.leftovers?.warning(reason)) {
            context.job.warn(warning);
        }
        let sampled = self.sampler.take().and_then(Sampler::highest);
        let exact = counters.and_then(|counters| counters.peak_since(&self.counters));
        if let Some(peak) = exact.or(sampled).or(self.counters.peak_memory) {
            context.job.record(Progress::PeakMemory(peak));
        }
        let cause = match counters {
            Some(counters) => self.check_limits(counters, context),
            None if reason == ExitReason::Error => Some(self.diagnose().await),
            None => None,
        };
        Condition { is_clean: counters.is_some() && cause.is_none() && sees_only_itself(spec), cause }
    }

    /// Lets its job end, and gets ready for the next.
    pub(super) fn set_idle(&mut self) {
        self.guard = None;
        if !self.plan.owner.agent.docker.ephemeral {
            self.prestarted = PrestartedExec::start(&self.plan, &self.id);
        }
    }

    pub(super) async fn dispose(mut self, disposal: Disposal) {
        match disposal {
            Disposal::Keep => inventory::stop(&self.plan.api, &self.id).await,
            Disposal::Remove => inventory::remove(&self.plan.api, &self.id).await,
        }
        self.disposed = true;
    }

    /// Records the limits that the job met, and returns the one that may have broken it.
    fn check_limits(&mut self, counters: Counters, context: &LaunchContext) -> Option<Failure> {
        let (before, spec) = (std::mem::replace(&mut self.counters, counters), &context.agent.docker);

        counters.limits_met(&before, spec).into_iter().for_each(|words| context.job.warn(words));
        if counters.oom_kills > before.oom_kills {
            return Some(self.out_of_memory());
        }
        let message = format!(
            "the container reached its limit of {} processes; raise `docker.pids_limit`",
            spec.pids_limit
        );
        (counters.refused_forks > before.refused_forks).then(|| ExitReason::Sandbox.because(message))
    }

    async fn diagnose(&self) -> Failure {
        let what = match self.state().await {
            Ok(state) if state.oom_killed == Some(true) => return self.out_of_memory(),
            Ok(state)
                if state.exit_code == Some(127) || state.running == Some(true) && !self.has_bash().await =>
            {
                "cannot run: its image needs bash".to_owned()
            }
            Ok(_) => "stopped while the job was running".to_owned(),
            Err(error) if is_not_found(&error) => "was removed while the job was running".to_owned(),
            Err(error) => format!("was lost with the Docker engine ({})", describe(error)),
        };
        ExitReason::Sandbox.because(format!("container {:.12} {what}", self.id))
    }

    async fn has_bash(&self) -> bool {
        exec::script(&self.plan.api, &self.id, self.plan.user.to_string(), ":", Vec::new()).await.is_some()
    }

    fn out_of_memory(&self) -> Failure {
        let limit = self.plan.owner.agent.docker.memory;
        ExitReason::OutOfMemory.because(format!(
            "the container ran out of memory at its limit of {limit}; raise `docker.memory`"
        ))
    }

    async fn state(&self) -> Result<bollard::models::ContainerState, bollard::errors::Error> {
        self.plan.api.inspect_container(&self.id, None).await.map(|found| found.state.unwrap_or_default())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !self.disposed) {
            let (api, id, guard) = (self.plan.api.clone(), self.id.clone(), self.guard.take());
            runtime.spawn(async move {
                inventory::remove(&api, &id).await;
                drop(guard);
            });
        }
    }
}
