//! One job, from its launch until its outcome is stored.

use std::sync::Arc;
use std::time::Instant;

use drover_config::Agent;
use jiff::Timestamp;
use jiff::civil::Date;
use tokio::sync::{mpsc, oneshot};

use super::effect::{Effect, Effects};
use super::work::Work;
use crate::gateway::Pass;
use crate::hooks::Metadata;
use crate::job::{
    Approval, ExitReason, Failure, JobId, Outcome, Progress, QueuedJob, SignedAnswer, UserMessage,
};
use crate::launcher::JobEvent;
use crate::policy::admission::Claim;
use crate::policy::budget::Allowance;
use crate::status::JobInFlight;
use crate::usage::Account;
use crate::workspace::Workspace;

/// A job that has been launched, and holds a slot.
pub(super) struct ActiveJob {
    launch: Launch,
    phase: Phase,
    /// The id on its guard: its own, or that of the standby which it was offered to.
    guard_id: JobId,
    claim: Claim,
    container: Option<String>,
    node: Option<String>,
    /// Why it has no place to run yet.
    waits_for: Option<String>,
    /// Whether it has been told to stop only so that it can go back to the queue.
    is_recalled: bool,
    pass: Option<Arc<Pass>>,
    /// The tool calls that wait for a person. They are not stored, since none outlasts its job's process.
    approvals: Vec<(Approval, oneshot::Sender<SignedAnswer>)>,
    inbox: Inbox,
}

/// Where people's messages for the job go.
enum Inbox {
    /// They wait for its `claude` to begin.
    Held(Vec<UserMessage>),
    Claude(mpsc::UnboundedSender<UserMessage>),
}

/// What was settled when a job was launched.
pub(super) struct Launch {
    pub queued: QueuedJob,
    pub agent: Arc<Agent>,
    pub workspace: Workspace,
    /// The time of its first launch. A job that has waited out a usage limit has had several.
    pub started_at: Timestamp,
    pub launched: Instant,
    /// The day whose budget it counts against.
    pub day: Date,
    pub allowance: Option<Allowance>,
    /// The rejected credential that it tries.
    pub probes: Option<Account>,
}

/// How a launched job begins.
pub(super) enum Start {
    Cold(Box<Work>),
    /// It has been offered to a standby, and starts cold if that declines.
    Offered {
        standby: JobId,
        reported: Vec<JobEvent>,
        cold_start: Box<Work>,
    },
    Failed(Failure),
}

enum Phase {
    /// The standby has yet to answer. What it has `reported` counts only if it accepts.
    Offered {
        reported: Vec<JobEvent>,
        cold_start: Box<Work>,
    },
    /// Told to stop before the standby answered.
    Withdrawn {
        reported: Vec<JobEvent>,
        why: Failure,
    },
    Running,
    /// Told to stop. This is its outcome if its actors leave none.
    Stopping(Failure),
    /// Nothing of it runs. It keeps its slot while its metadata is read, so the next job cannot overwrite that.
    ReadingMetadata(Outcome),
    /// It keeps its slot until the store takes the outcome.
    Saving(Ending),
}

/// All that is stored when a job ends.
#[derive(Clone)]
pub(super) struct Ending {
    pub outcome: Outcome,
    pub metadata: Option<Arc<Metadata>>,
}

/// What a job has left for its hooks, or a warning.
pub(super) type MetadataResult = Result<Option<Metadata>, String>;

impl ActiveJob {
    pub fn new(launch: Launch, claim: Claim, start: Start, effects: &mut Effects) -> Self {
        let id = launch.queued.id.clone();
        let (guard_id, phase) = match start {
            Start::Cold(work) => {
                effects.push_back(Effect::Start(id.clone(), work));
                (id, Phase::Running)
            }
            Start::Offered { standby, reported, cold_start } => {
                (standby, Phase::Offered { reported, cold_start })
            }
            Start::Failed(failure) => {
                effects.push_back(Effect::Save(id.clone()));
                (id, Phase::Saving(Ending { outcome: failure.into(), metadata: None }))
            }
        };
        let (approvals, inbox) = (Vec::new(), Inbox::Held(Vec::new()));
        Self {
            launch,
            phase,
            guard_id,
            claim,
            container: None,
            node: None,
            waits_for: None,
            is_recalled: false,
            pass: None,
            approvals,
            inbox,
        }
    }

    pub fn id(&self) -> &JobId {
        &self.launch.queued.id
    }

    pub fn guard_id(&self) -> &JobId {
        &self.guard_id
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// The job as the status shows it. It has a reason only if it waits.
    pub fn in_flight(&self) -> JobInFlight {
        JobInFlight {
            container_id: self.container.clone(),
            node: self.node.clone(),
            reason: self.waits_for.as_ref().map(|reason| format!("{reason}; it holds a slot meanwhile")),
            ..JobInFlight::new(self.id().clone(), self.launch.queued.schedule.clone())
        }
    }

    pub fn pass(&self) -> Option<&Arc<Pass>> {
        self.pass.as_ref()
    }

    /// How it has ended, if all that is left is to store that.
    pub fn ending(&self) -> Option<&Ending> {
        if let Phase::Saving(ending) = &self.phase { Some(ending) } else { None }
    }

    /// The content of its `metadata_file`, if that was in a clone.
    pub fn metadata_from_clone(&self) -> Option<String> {
        if let Phase::ReadingMetadata(outcome) = &self.phase { outcome.metadata.clone() } else { None }
    }

    pub fn approvals(&self) -> impl Iterator<Item = &Approval> {
        self.approvals.iter().map(|(approval, _)| approval)
    }

    pub fn take_approval(&mut self, id: &str) -> Option<(Approval, oneshot::Sender<SignedAnswer>)> {
        let index = self.approvals().position(|approval| approval.id == id)?;
        Some(self.approvals.remove(index))
    }

    /// Passes a message on. One that comes too late is dropped, which tells its sender.
    pub fn send(&mut self, message: UserMessage) {
        match (&mut self.inbox, &self.phase) {
            (Inbox::Held(held), Phase::Offered { .. } | Phase::Running) => held.push(message),
            (Inbox::Claude(claude), Phase::Running) => _ = claude.send(message),
            _ => {}
        }
    }

    /// Stops a job that waits for a place, so that it can go back to the queue. `why` is its end if it has just got one.
    pub fn recall(&mut self, why: &Failure, effects: &mut Effects) {
        if self.waits_for.is_some() && matches!(self.phase, Phase::Running) {
            self.stop(why.clone(), false, effects);
            self.is_recalled = true;
        }
    }

    /// Has a recalled job end after all.
    pub fn forgo_queue(&mut self) {
        self.is_recalled = false;
    }

    pub fn goes_back_to_queue(&self) -> bool {
        self.is_recalled && self.ending().is_some_and(|ending| ending.outcome.was_unplaced)
    }

    /// Tells it to stop. The first reason stands, and a later call can add `force`.
    pub fn stop(&mut self, why: Failure, force: bool, effects: &mut Effects) {
        match &mut self.phase {
            Phase::Offered { reported, .. } => {
                self.phase = Phase::Withdrawn { reported: std::mem::take(reported), why: why.clone() };
            }
            Phase::Running => self.phase = Phase::Stopping(why.clone()),
            Phase::Withdrawn { .. } | Phase::Stopping(_) => {}
            Phase::ReadingMetadata(outcome) => return outcome.forgo_wait(why),
            Phase::Saving(_) => return,
        }
        effects.push_back(Effect::Stop {
            agent: self.claim.agent.clone(),
            guard_id: self.guard_id.clone(),
            why,
            force,
        });
    }

    pub fn on_event(&mut self, event: JobEvent, effects: &mut Effects) {
        match (&mut self.phase, event) {
            (_, JobEvent::Accepted) => self.on_accepted(effects),
            (_, JobEvent::Ended(outcome)) => self.on_ended(outcome.map(|outcome| *outcome), effects),
            (Phase::Offered { reported, .. } | Phase::Withdrawn { reported, .. }, event) => {
                reported.push(event)
            }
            (_, JobEvent::Progress(progress)) => self.on_progress(progress, effects),
            (_, JobEvent::Waiting(reason)) => self.waits_for = reason,
            (_, JobEvent::Metered(meter)) => effects.push_back(Effect::Charge(self.id().clone(), meter)),
            (_, JobEvent::Login(login)) => effects.push_back(Effect::NoteLogin(login)),
            (_, JobEvent::OverBudget) => {
                if let Some(allowance) = self.launch.allowance {
                    self.stop(ExitReason::Budget.because(allowance.to_string()), false, effects);
                }
            }
            (_, JobEvent::Pass(pass)) => {
                self.pass = Some(pass.clone());
                effects.push_back(Effect::Serve(pass));
            }
            (_, JobEvent::ApprovalRequested(mut approval, reply)) => {
                // A standby knows only its own id.
                approval.job_id = self.id().clone();
                self.approvals.push((*approval.clone(), reply));
                effects.push_back(Effect::AnnounceApproval(approval));
            }
            (_, JobEvent::ApprovalClosed(approval)) => drop(self.take_approval(&approval)),
            (_, JobEvent::Listening(claude)) => {
                if let Inbox::Held(held) = std::mem::replace(&mut self.inbox, Inbox::Claude(claude)) {
                    held.into_iter().for_each(|message| self.send(message));
                }
            }
        }
    }

    pub fn on_metadata(&mut self, metadata: MetadataResult, effects: &mut Effects) {
        let Phase::ReadingMetadata(outcome) = &self.phase else { return };
        let metadata = metadata.unwrap_or_else(|warning| {
            effects.push_back(Effect::Warn(self.id().clone(), warning));
            None
        });
        self.phase = Phase::Saving(Ending { outcome: outcome.clone(), metadata: metadata.map(Arc::new) });
        effects.push_back(Effect::Save(self.id().clone()));
    }

    fn on_accepted(&mut self, effects: &mut Effects) {
        let (reported, next) = match &mut self.phase {
            Phase::Offered { reported, .. } => (std::mem::take(reported), Phase::Running),
            Phase::Withdrawn { reported, why } => (std::mem::take(reported), Phase::Stopping(why.clone())),
            _ => return,
        };
        self.phase = next;
        for event in reported {
            self.on_event(event, effects);
        }
    }

    fn on_ended(&mut self, outcome: Option<Outcome>, effects: &mut Effects) {
        let outcome = match (std::mem::replace(&mut self.phase, Phase::Running), outcome) {
            // A standby that has not accepted has not begun the job, whatever its own outcome says.
            (Phase::Offered { cold_start, .. }, _) => {
                self.guard_id = self.id().clone();
                return effects.push_back(Effect::Start(self.guard_id.clone(), cold_start));
            }
            (Phase::Withdrawn { why, .. }, _) | (Phase::Stopping(why), None) => why.into(),
            (Phase::Stopping(why), Some(mut outcome)) => {
                outcome.forgo_wait(why);
                outcome
            }
            (Phase::Running, Some(outcome)) => outcome,
            (Phase::Running, None) => ExitReason::Interrupted.because("the job's AgentActor crashed").into(),
            (ended @ (Phase::ReadingMetadata(_) | Phase::Saving(_)), _) => return self.phase = ended,
        };
        self.phase = Phase::ReadingMetadata(outcome);
        if Metadata::is_wanted_by(&self.launch.agent) {
            effects.push_back(Effect::ReadMetadata(self.id().clone()));
        } else {
            self.on_metadata(Ok(None), effects);
        }
    }

    fn on_progress(&mut self, progress: Progress, effects: &mut Effects) {
        match &progress {
            Progress::Container(container) => self.container = Some(container.clone()),
            Progress::Node(node) => self.node = Some(node.clone()),
            Progress::Session(session) => self.claim.session = Some(session.id),
            _ => {}
        }
        effects.push_back(Effect::Record(self.id().clone(), progress));
    }
}
