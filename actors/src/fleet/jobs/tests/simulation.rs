//! Plays everything around a table: the dispatcher, the store, and the jobs' processes.

use std::collections::HashSet;
use std::sync::Arc;

use drover_config::{Agent, AgentName};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::fixtures::{ended, id, launch, queued, work};
use crate::fleet::jobs::active::Start;
use crate::fleet::jobs::effect::Effect;
use crate::fleet::jobs::round::{Readiness, Round, Step};
use crate::fleet::jobs::table::JobTable;
use crate::job::{ExitReason, JobId, QueuedJob, SessionChoice, SessionOfJob};
use crate::launcher::JobEvent;
use crate::policy::admission::Capacity;

pub(super) const CAPACITY: Capacity = Capacity { jobs: 3, memory: 8 };

/// Something that happens to the fleet. Each index picks one of whatever there is, and wraps around.
#[derive(Clone, Debug)]
pub(super) enum Action {
    Submit { agent: usize, memory: u64, session: Wanted, subject: Option<u8>, start: StartKind },
    Cancel(usize),
    StandbyAccepts(usize),
    ProcessEnds(usize, Option<ExitReason>),
    MetadataIsRead(usize),
    AgentCrashesOrReturns(usize),
    StoreFailsOrReturns,
}

/// The session that a job asks for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Wanted {
    Fresh,
    Session(u8),
    ThatOfJob(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum StartKind {
    Cold,
    Offered,
    /// It fails once the store has marked it as running.
    FailsLate,
    /// It fails while it is still queued.
    FailsEarly,
}

/// An accepted job, and all that has happened to it.
pub(super) struct History {
    pub id: JobId,
    pub memory: u64,
    start: StartKind,
    /// How often a process has taken its prompt.
    pub runs: u32,
    pub usage_waits: u32,
    /// Whether a process that had its prompt reported a success.
    pub succeeded: bool,
    pub outcomes: Vec<ExitReason>,
    pub waiters_answered: usize,
}

struct Process {
    guard_id: JobId,
    job: JobId,
    has_prompt: bool,
}

#[derive(Default)]
pub(super) struct Simulation {
    pub table: JobTable,
    pub agents: Vec<Arc<Agent>>,
    pub agents_down: HashSet<AgentName>,
    pub store_is_down: bool,
    pub jobs: Vec<History>,
    processes: Vec<Process>,
    metadata_reads: Vec<JobId>,
    unsaved: Vec<JobId>,
}

impl Simulation {
    pub fn new(agents: Vec<Arc<Agent>>) -> Self {
        Self { agents, ..Self::default() }
    }

    /// Applies `action`, and then does whatever has become possible, as the FleetSupervisor does.
    pub fn step(&mut self, action: Action) {
        self.apply(action);
        self.apply_effects();
        if !self.store_is_down {
            self.dispatch();
        }
    }

    /// An action that brings the fleet closer to rest, if anything is under way or down.
    pub fn way_to_rest(&self) -> Option<Action> {
        if self.store_is_down {
            Some(Action::StoreFailsOrReturns)
        } else if let Some(down) = self.agents.iter().position(|agent| self.agents_down.contains(&agent.name))
        {
            Some(Action::AgentCrashesOrReturns(down))
        } else if !self.processes.is_empty() {
            Some(Action::ProcessEnds(0, Some(ExitReason::Success)))
        } else if !self.metadata_reads.is_empty() {
            Some(Action::MetadataIsRead(0))
        } else {
            None
        }
    }

    pub fn history(&self, id: &JobId) -> &History {
        self.jobs.iter().find(|job| job.id == *id).unwrap()
    }

    pub fn agent(&self, name: &AgentName) -> &Arc<Agent> {
        self.agents.iter().find(|agent| agent.name == *name).unwrap()
    }

    fn history_mut(&mut self, id: &JobId) -> &mut History {
        self.jobs.iter_mut().find(|job| job.id == *id).unwrap()
    }

    fn apply(&mut self, action: Action) -> Option<()> {
        let pick = |index: usize, count: usize| index.checked_rem(count);
        match action {
            Action::Submit { .. } if self.store_is_down => {}
            Action::Submit { agent, memory, session, subject, start } => {
                let mut job = queued(id(self.jobs.len()), &self.agents[pick(agent, self.agents.len())?]);
                job.subject = subject.map(|number| number.to_string().try_into().unwrap());
                match session {
                    Wanted::Fresh => {}
                    Wanted::Session(number) => job.options.session = resume(number),
                    Wanted::ThatOfJob(index) => {
                        let earlier = self.jobs[pick(index, self.jobs.len())?].id.clone();
                        job.options.follows = Some(SessionOfJob { job: earlier, forks: false });
                    }
                }
                self.accept(job, memory, start);
            }
            Action::Cancel(index) => {
                let id = self.jobs[pick(index, self.jobs.len())?].id.clone();
                if self.table.active(&id).is_some() {
                    self.table.stop(&id, ExitReason::Cancelled.because("cancelled"), false);
                } else if self.table.contains(&id) && !self.store_is_down {
                    self.store(&id, ExitReason::Cancelled);
                }
            }
            Action::StandbyAccepts(index) => {
                let index = pick(index, self.processes.len())?;
                let process = &mut self.processes[index];
                if !std::mem::replace(&mut process.has_prompt, true) {
                    let (guard_id, job) = (process.guard_id.clone(), process.job.clone());
                    self.history_mut(&job).runs += 1;
                    self.report(&guard_id, JobEvent::Accepted);
                }
            }
            Action::ProcessEnds(index, reason) => {
                let process = self.processes.remove(pick(index, self.processes.len())?);
                self.history_mut(&process.job).succeeded =
                    process.has_prompt && reason == Some(ExitReason::Success);
                self.report(&process.guard_id, ended(reason));
            }
            Action::MetadataIsRead(index) => {
                let id = self.metadata_reads.remove(pick(index, self.metadata_reads.len())?);
                self.table.on_metadata(&id, Ok(None));
            }
            Action::AgentCrashesOrReturns(index) => {
                let name = &self.agents[pick(index, self.agents.len())?].name;
                if !self.agents_down.remove(name) {
                    self.agents_down.insert(name.clone());
                    self.table.stop_jobs_of(name, &ExitReason::Interrupted.because("crashed"));
                }
            }
            Action::StoreFailsOrReturns => {
                self.store_is_down = !self.store_is_down;
                for id in std::mem::take(&mut self.unsaved) {
                    self.save(id);
                }
            }
        }
        Some(())
    }

    fn accept(&mut self, job: QueuedJob, memory: u64, start: StartKind) {
        let id = job.id.clone();
        self.table.enqueue([job]);
        self.table.add_waiter(id.clone(), oneshot::channel().0.into());
        self.jobs.push(History {
            id,
            memory,
            start,
            runs: 0,
            usage_waits: 0,
            succeeded: false,
            outcomes: Vec::new(),
            waiters_answered: 0,
        });
    }

    fn report(&mut self, guard_id: &JobId, event: JobEvent) {
        let id = self.table.job_of_guard(guard_id).expect("a process has outlived its job");
        self.table.on_event(&id, event);
    }

    fn dispatch(&mut self) {
        let mut round = Round::new(&self.table, CAPACITY, Vec::new());
        while let Some((job, step)) = round.next(&self.table, |job| self.readiness(job)) {
            match step {
                Step::Fail(failure) => self.store(&job.id, failure.reason),
                Step::FindSession(_) => self.table.set_session(&job.id, resume(0)),
                Step::Launch(agent, claim) => match self.start(&job.id, &agent) {
                    Some(start) => self.table.launch(launch(job, &agent), claim, start),
                    None => self.store(&job.id, ExitReason::Error),
                },
            }
            self.apply_effects();
        }
    }

    fn readiness(&self, job: &QueuedJob) -> Readiness {
        if self.agents_down.contains(&job.agent) {
            return Readiness::AgentDown;
        }
        Readiness::Ready { agent: self.agent(&job.agent).clone(), memory: self.history(&job.id).memory }
    }

    fn start(&mut self, job: &JobId, agent: &Arc<Agent>) -> Option<Start> {
        match self.history(job).start {
            StartKind::Cold => Some(Start::Cold(work(agent))),
            StartKind::Offered => {
                let standby = id(format!("standby-of-{job}"));
                self.processes.push(Process {
                    guard_id: standby.clone(),
                    job: job.clone(),
                    has_prompt: false,
                });
                Some(Start::Offered { standby, reported: Vec::new(), cold_start: work(agent) })
            }
            StartKind::FailsLate => Some(Start::Failed(ExitReason::Error.because("no prompt"))),
            StartKind::FailsEarly => None,
        }
    }

    fn apply_effects(&mut self) {
        while let Some(effect) = self.table.next_effect() {
            match effect {
                Effect::Start(id, _) => {
                    self.history_mut(&id).runs += 1;
                    self.processes.push(Process { guard_id: id.clone(), job: id, has_prompt: true });
                }
                Effect::Stop { guard_id, .. } => {
                    assert!(
                        self.processes.iter().any(|process| process.guard_id == guard_id),
                        "{guard_id} does not run"
                    );
                }
                Effect::ReadMetadata(id) => self.metadata_reads.push(id),
                Effect::Save(id) => self.save(id),
                _ => {}
            }
        }
    }

    fn save(&mut self, id: JobId) {
        if self.store_is_down {
            return self.unsaved.push(id);
        }
        let job = self.table.active(&id).expect("a job was saved twice");
        let outcome = &job.ending().expect("a job was saved before its end").outcome;
        if outcome.could_wait() {
            self.table.requeue(job.launch().queued.clone());
            self.history_mut(&id).usage_waits += 1;
        } else {
            self.store(&id, outcome.reason());
        }
    }

    fn store(&mut self, id: &JobId, reason: ExitReason) {
        assert!(self.processes.iter().all(|process| process.job != *id), "{id} has ended, and still runs");
        let waiters = self.table.finish(id);
        let history = self.history_mut(id);
        history.outcomes.push(reason);
        history.waiters_answered += waiters.len();
    }
}

fn resume(number: u8) -> SessionChoice {
    SessionChoice::Resume(Uuid::from_u128(number.into()))
}
