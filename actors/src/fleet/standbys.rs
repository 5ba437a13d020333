//! Keeps a `claude` started ahead for each agent that has `standby`.
//!
//! A job is only ever offered to its standby. If that ends without having accepted it, for whatever
//! reason, the job has not begun, and is started cold.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use drover_config::{Agent, AgentName};
use tokio::sync::oneshot;

use super::launch::Work;
use super::{FleetMsg, State};
use crate::actor::Task;
use crate::agent::AgentMsg;
use crate::job::{ExitReason, JobId, Place, SessionChoice, SessionPlan};
use crate::launcher::{Backend, JobEvent};
use crate::policy::admission::{Admission, Claim, IdleMemory};
use crate::policy::budget::{self, Allowance};
use crate::runtime::{Offer, PromptSource, UsedBeforeWait};
use crate::store::{JobLog, StoreError};
use crate::workspace::Workspace;

#[derive(Default)]
pub(super) struct Standbys {
    all: HashMap<AgentName, Standby>,
    /// The agents that are to get one. A standby that ends unused is not replaced before the next job.
    wanted: HashSet<AgentName>,
    /// Each agent's next job is expected to want what its last did.
    last_choices: HashMap<AgentName, SessionChoice>,
}

pub(super) struct Standby {
    /// The id on its ticket.
    pub run: JobId,

    /// What it has reported, which counts once it has a job.
    pub reported: Vec<JobEvent>,
    /// `None` once it is dismissed.
    offers: Option<oneshot::Sender<Offer>>,
    started_for: (Place, SessionPlan, Option<Allowance>),
    memory: u64,
    idle_timeout: Option<(Instant, Task)>,
}

impl Standbys {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has(&self, agent: &str) -> bool {
        self.all.contains_key(agent)
    }

    pub fn spares(&self) -> impl Iterator<Item = IdleMemory> {
        self.all.iter().map(|(agent, standby)| IdleMemory {
            agent: agent.clone(),
            id: standby.run.to_string(),
            memory: standby.memory,
            is_available: standby.offers.is_some(),
        })
    }

    pub fn evict(&mut self, spare: &IdleMemory) {
        self.all
            .get_mut(&spare.agent)
            .filter(|standby| standby.run.as_str() == spare.id)
            .map(|standby| standby.offers.take());
    }

    /// Offers the job to the agent's standby, or dismisses one that was started for something else.
    /// Either way the job then waits for it, since it may hold the agent's container.
    pub fn offer(
        &mut self,
        agent: &AgentName,
        job: &JobId,
        choice: SessionChoice,
        work: &Work,
    ) -> Option<Standby> {
        self.last_choices.insert(
            agent.clone(),
            if matches!(choice, SessionChoice::Fresh) { SessionChoice::Fresh } else { SessionChoice::Latest },
        );
        let PromptSource::Given(prompt) = &work.prompt_source else { return None };
        self.all.get(agent).filter(|standby| standby.started_for.0 == work.backend.place())?;
        let mut standby = self.all.remove(agent)?;
        let (_, plan, allowance) = standby.started_for;
        let same_session = plan == work.session
            || matches!((plan, work.session), (SessionPlan::Continue(one), SessionPlan::Resume(other)) if one == other);
        if let Some(offers) = standby
            .offers
            .take()
            .filter(|_| same_session && allowance == work.allowance && work.earlier.turns == 0)
        {
            let _ = offers.send(Offer { job: job.clone(), log: work.log.clone(), prompt: prompt.clone() });
        }
        Some(standby)
    }
}

impl State {
    pub(super) fn want_standby(&mut self, agent: &AgentName) {
        if self.context.is_supervisor()
            && self.context.config().agents.get(agent).is_some_and(|agent| agent.standby)
        {
            self.standbys.wanted.insert(agent.clone());
        }
    }

    /// After a load. A standby has the whole fleet's secrets and variables, so none outlasts it.
    pub(super) fn renew_standbys(&mut self) {
        self.standbys.all.values_mut().for_each(|standby| standby.offers = None);
        self.context.config().clone().agents.keys().for_each(|agent| self.want_standby(agent));
    }

    pub(super) fn stop_standbys(&mut self) {
        self.standbys.wanted.clear();
        for (agent, standby) in &mut self.standbys.all {
            standby.offers = None;
            let why = ExitReason::Cancelled.because("drover is stopping");
            self.agents.tell(agent, AgentMsg::Stop { job: standby.run.clone(), why, force: false });
        }
    }

    pub(super) fn on_standby_event(&mut self, run: &JobId, event: JobEvent) {
        let Some((agent, standby)) = self.standbys.all.iter_mut().find(|(_, standby)| standby.run == *run)
        else {
            return;
        };
        match event {
            JobEvent::Ended(outcome) => {
                if let Some(failure) =
                    outcome.and_then(|outcome| outcome.failure).filter(|_| standby.offers.is_some())
                {
                    tracing::warn!(%agent, "no standby: {}", self.context.config().secrets.redact(&failure.message));
                }
                self.standbys.all.retain(|_, standby| standby.run != *run);
            }
            other => standby.reported.push(other),
        }
    }

    /// Uses what `admission` has left over.
    pub(super) async fn tend_standbys(&mut self, admission: &mut Admission) -> Result<(), StoreError> {
        for standby in self.standbys.all.values_mut() {
            if standby.idle_timeout.take_if(|(end, _)| *end <= Instant::now()).is_some() {
                standby.offers = None;
            }
        }
        for name in self.standbys.wanted.clone() {
            let Some(agent) = self
                .context
                .config()
                .agents
                .get(&name)
                .filter(|agent| agent.standby && !self.shutdown.has_begun())
                .cloned()
            else {
                self.standbys.wanted.remove(&name);
                continue;
            };
            let backend = self.context.backend(&agent, false);
            let memory = backend.standby_memory(&agent);
            let is_free =
                !self.standbys.has(&name) && self.running.values().all(|job| job.claim.agent != name);
            if is_free
                && self.agents.is_up(&name)
                && admission.reserve_for_standby(&Claim { agent: name.clone(), memory, session: None })
            {
                self.standbys.wanted.remove(&name);
                self.start_standby(agent, backend, memory).await?;
            }
        }
        Ok(())
    }

    async fn start_standby(
        &mut self,
        agent: Arc<Agent>,
        backend: &'static dyn Backend,
        memory: u64,
    ) -> Result<(), StoreError> {
        let by_schedule = agent.schedules.values().find(|schedule| schedule.enabled).map(SessionChoice::of);
        let choice = self
            .standbys
            .last_choices
            .get(&agent.name)
            .copied()
            .or(by_schedule)
            .unwrap_or(SessionChoice::Latest);
        let allowance = budget::for_job(self.left_today(&agent).await?, &agent, 0.0);
        let workspace = Workspace::of(&agent);
        let Ok((session, _)) = self.plan_session(choice, &agent, &workspace, backend).await? else {
            return Ok(());
        };
        if allowance.is_some_and(|allowance| allowance.is_spent()) {
            return Ok(());
        }
        let ((offers, to_come), run, idle) = (oneshot::channel(), JobId::mint(), agent.docker.idle_timeout.0);
        let log = JobLog::buffered(self.context.config().secrets.clone());
        let work = Work {
            agent: agent.clone(),
            workspace,
            log,
            backend,
            session,
            prompt_source: PromptSource::Standby(to_come),
            allowance,
            earlier: UsedBeforeWait::default(),
        };
        self.send_to_agent(run.clone(), work);
        let standby = Standby {
            reported: Vec::new(),
            offers: Some(offers),
            started_for: (backend.place(), session, allowance),
            idle_timeout: Some((Instant::now() + idle, Task::timer(&self.me, idle, FleetMsg::Review))),
            run,
            memory,
        };
        self.standbys.all.insert(agent.name.clone(), standby);
        Ok(())
    }
}
