//! Keeps a `claude` started ahead for each agent that has `standby`.
//!
//! A job is only ever offered to its standby. If that ends without having accepted it, for whatever
//! reason, the job has not begun, and is started cold.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_config::{Agent, AgentName};
use tokio::sync::oneshot;

use super::active::Start;
use super::launch::{self, LaunchError};
use super::table::JobTable;
use super::work::Work;
use crate::actor::{Deadline, Reporter};
use crate::agent::AgentMsg;
use crate::fleet::budgets;
use crate::fleet::context::Context;
use crate::fleet::supervision::Agents;
use crate::job::{ExitReason, JobId, Place, QueuedJob, SessionChoice, SessionPlan};
use crate::launcher::JobEvent;
use crate::policy::admission::{Admission, Claim, IdleMemory};
use crate::policy::budget::{self, Allowance};
use crate::runtime::{Offer, PromptSource, RunSpec};
use crate::store::JobLog;
use crate::workspace::Workspace;

pub(crate) struct Standbys {
    /// Told when one has been idle for too long.
    wake: Reporter<()>,
    all: HashMap<AgentName, Standby>,
    /// The agents that are to get one. A standby that ends unused is not replaced before the next job.
    wanted: HashSet<AgentName>,
    /// The kind of session that each agent's last job chose. Its next is expected to choose the same.
    last_choices: HashMap<AgentName, SessionChoice>,
}

struct Standby {
    /// The id on its guard.
    guard_id: JobId,
    phase: Phase,
    /// What it has reported, which counts once it has a job.
    reported: Vec<JobEvent>,
    place: Place,
    session: SessionPlan,
    allowance: Option<Allowance>,
    memory: u64,
}

enum Phase {
    Waiting {
        offers: oneshot::Sender<Offer>,
        idle_timeout: Deadline,
    },
    /// It ends by itself, now that it can get no offer.
    Dismissed,
}

impl Standbys {
    pub fn new(wake: Reporter<()>) -> Self {
        Self { wake, all: HashMap::new(), wanted: HashSet::new(), last_choices: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has(&self, agent: &str) -> bool {
        self.all.contains_key(agent)
    }

    /// Replaces all standbys, after a load. Each has the whole fleet's secrets and variables, so none outlasts one.
    pub fn renew(&mut self, context: &Context) {
        for standby in self.all.values_mut() {
            standby.phase = Phase::Dismissed;
        }
        for agent in context.config().agents.keys() {
            self.want(context, agent);
        }
    }

    pub fn stop_all(&mut self, agents: &Agents) {
        for (agent, standby) in &mut self.all {
            standby.phase = Phase::Dismissed;
            let why = ExitReason::Cancelled.because("drover is stopping");
            agents.tell(agent, AgentMsg::Stop { job: standby.guard_id.clone(), why, force: false });
        }
    }

    pub(super) fn want(&mut self, context: &Context, agent: &AgentName) {
        if context.is_supervisor() && context.config().agents.get(agent).is_some_and(|agent| agent.standby) {
            self.wanted.insert(agent.clone());
        }
    }

    pub(super) fn idle_memory(&self) -> impl Iterator<Item = IdleMemory> {
        self.all.iter().map(|(agent, standby)| IdleMemory {
            agent: agent.clone(),
            id: standby.guard_id.to_string(),
            memory: standby.memory,
            is_available: matches!(standby.phase, Phase::Waiting { .. }),
        })
    }

    /// Dismisses the standby that holds this memory, if one does.
    pub(super) fn evict(&mut self, idle: &IdleMemory) {
        if let Some(standby) = self.all.get_mut(&idle.agent)
            && standby.guard_id.as_str() == idle.id
        {
            standby.phase = Phase::Dismissed;
        }
    }

    pub(super) fn dismiss_timed_out(&mut self) {
        for standby in self.all.values_mut() {
            if matches!(&standby.phase, Phase::Waiting { idle_timeout, .. } if idle_timeout.has_passed()) {
                standby.phase = Phase::Dismissed;
            }
        }
    }

    /// Offers the job to the agent's standby, or dismisses one that was started for something else.
    /// Either way the job then waits for it, since it may hold the agent's container.
    pub(super) fn offer(&mut self, job: &QueuedJob, work: Box<Work>) -> Start {
        let choice = match job.options.session {
            SessionChoice::Fresh => SessionChoice::Fresh,
            _ => SessionChoice::Latest,
        };
        self.last_choices.insert(job.agent.clone(), choice);
        let standby = match self.all.entry(job.agent.clone()) {
            Entry::Occupied(entry) if entry.get().place == work.backend.place() => entry.remove(),
            _ => return Start::Cold(work),
        };
        if standby.suits(&work)
            && let Phase::Waiting { offers, .. } = standby.phase
            && let PromptSource::Given(prompt) = &work.run.prompt
        {
            let _ = offers.send(Offer { job: job.id.clone(), log: work.log.clone(), prompt: prompt.clone() });
        }
        Start::Offered { standby: standby.guard_id, reported: standby.reported, cold_start: work }
    }

    pub(super) fn on_event(&mut self, context: &Context, guard_id: &JobId, event: JobEvent) {
        let Some((agent, standby)) = self.all.iter_mut().find(|(_, standby)| standby.guard_id == *guard_id)
        else {
            return;
        };
        let outcome = match event {
            JobEvent::Ended(outcome) => outcome,
            // It would be stale by the time that the standby has a job.
            JobEvent::Login(_) => return,
            event => return standby.reported.push(event),
        };
        if let Phase::Waiting { .. } = standby.phase
            && let Some(failure) = outcome.and_then(|outcome| outcome.failure)
        {
            tracing::warn!(%agent, "no standby: {}", context.config().secrets.redact(&failure.message));
        }
        self.all.retain(|_, standby| standby.guard_id != *guard_id);
    }

    /// The next agent that wants a standby, `is_idle`, and fits into what `admission` has left over.
    pub(super) fn next_due(
        &mut self,
        context: &Context,
        admission: &mut Admission,
        is_idle: impl Fn(&AgentName) -> bool,
    ) -> Option<Arc<Agent>> {
        let agents = &context.config().agents;
        self.wanted.retain(|name| agents.get(name).is_some_and(|agent| agent.standby));
        let is_due = |agent: &&Arc<Agent>| {
            let memory = context.backend(agent, false).standby_memory(agent);
            let claim = Claim { agent: agent.name.clone(), memory, session: None };
            !self.all.contains_key(&agent.name)
                && is_idle(&agent.name)
                && admission.reserve_for_standby(&claim)
        };
        let agent = self.wanted.iter().filter_map(|name| agents.get(name)).find(is_due)?;
        self.wanted.remove(&agent.name);
        Some(agent.clone())
    }

    /// Adds a standby for `agent`. Returns its id and its work, which the caller must start.
    pub(super) async fn add(
        &mut self,
        context: &Context,
        jobs: &JobTable,
        agent: Arc<Agent>,
    ) -> Result<(JobId, Work), LaunchError> {
        let allowance = budget::for_job(budgets::left_today(context, &agent).await?, &agent, 0.0);
        launch::check_allowance(allowance)?;
        let (backend, workspace) = (context.backend(&agent, false), Workspace::of(&agent));
        let scope = workspace.session_scope(&agent, backend.place());
        let (session, _) =
            launch::plan_session(context, jobs, self.expected_choice(&agent), None, &agent, scope).await?;

        let guard_id = JobId::mint();
        let (offers, receiver) = oneshot::channel();
        let idle_timeout = Deadline::after(&self.wake, agent.docker.idle_timeout.0, ());
        let standby = Standby {
            guard_id: guard_id.clone(),
            phase: Phase::Waiting { offers, idle_timeout },
            reported: Vec::new(),
            place: backend.place(),
            session,
            allowance,
            memory: backend.standby_memory(&agent),
        };
        self.all.insert(agent.name.clone(), standby);
        let log = JobLog::buffered(context.config().secrets.clone());
        let spec = RunSpec::new(session, PromptSource::Standby(receiver));
        Ok((
            guard_id,
            Work {
                agent,
                workspace,
                subject: None,
                issue: None,
                chat: None,
                first_attempt: None,
                log,
                backend,
                allowance,
                run: spec,
            },
        ))
    }

    fn expected_choice(&self, agent: &Agent) -> SessionChoice {
        let by_schedule = agent.schedules.values().find(|schedule| schedule.enabled).map(SessionChoice::of);
        self.last_choices.get(&agent.name).copied().or(by_schedule).unwrap_or(SessionChoice::Latest)
    }
}

impl Standby {
    /// Whether it was started as `work` would be.
    fn suits(&self, work: &Work) -> bool {
        let is_same_session = match (self.session, work.run.session) {
            (SessionPlan::Continue(own), SessionPlan::Resume(wanted)) => own == wanted,
            (own, wanted) => own == wanted,
        };
        is_same_session
            && work.subject.is_none()
            && work.run.messages.is_empty()
            && self.allowance == work.allowance
            && work.run.used.turns == 0
    }
}
