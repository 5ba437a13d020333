//! What a job or a standby is started with.

use std::sync::Arc;

use drover_config::Agent;

use crate::actor::Reporter;
use crate::fleet::context::Context;
use crate::job::{ChatOrigin, JobId, Subject};
use crate::launcher::{Backend, Budget, JobEvent, JobGuard, JobReporter, LaunchContext};
use crate::policy::budget::Allowance;
use crate::runtime::{JobSpec, RunSpec};
use crate::store::JobLog;
use crate::usage::Meter;
use crate::workspace::Workspace;

/// A [`JobSpec`] without its guard, so it can be dropped without ending a job.
pub(super) struct Work {
    pub agent: Arc<Agent>,
    pub workspace: Workspace,
    pub subject: Option<Subject>,
    pub issue: Option<String>,
    pub chat: Option<Box<ChatOrigin>>,
    pub first_attempt: Option<JobId>,
    pub log: JobLog,
    pub backend: &'static dyn Backend,
    pub allowance: Option<Allowance>,
    pub run: RunSpec,
}

impl Work {
    /// Adds a guard with the id `guard_id`, which reports to `events`.
    pub fn into_spec(self, context: &Context, guard_id: JobId, events: Reporter<JobEvent>) -> JobSpec {
        let guard = JobGuard::new(guard_id, events.clone());
        let meter = Meter::new(Reporter::new(move |meter| events.report(JobEvent::Metered(meter))));
        let context = LaunchContext {
            fleet: context.config().clone(),
            state: context.store().state().clone(),
            job: JobReporter::new(guard, self.agent.name.clone(), self.log),
            budget: Budget { meter, allowance: self.allowance },
            agent: self.agent,
            workspace: self.workspace,
            subject: self.subject,
            issue: self.issue,
            chat: self.chat,
            first_attempt: self.first_attempt,
        };
        JobSpec { context: Arc::new(context), backend: self.backend, run: self.run }
    }
}
