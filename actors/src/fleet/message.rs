//! What the FleetSupervisor is told.

use std::sync::Arc;
use std::time::Duration;

use drover_config::{AgentName, Fleet, Login, Retention};

use super::jobs::JobReport;
use super::pauses::PauseEvent;
use super::pull_watch::PullEvent;
use super::reload::{Changes, LoadResult};
use super::reply::Reply;
use super::supervision::ChatId;
use crate::agent::AgentEvent;
use crate::chat::ChatEvent;
use crate::hooks::Attempt;
use crate::job::{Answer, Approval, Job, JobId, JobRequest, Run, UserMessage};
use crate::sources::ConnectorEvent;
use crate::status::Live;
use crate::store::{PauseScope, Pruned};

pub(super) enum FleetMsg {
    Query(Query),
    Request(Request),
    Event(FleetEvent),
}

/// A call from a handle that changes nothing.
pub(super) enum Query {
    Inspect(Reply<Live>),
    Config(Reply<Arc<Fleet>>),
    Approvals(Reply<Vec<Approval>>),
}

/// Any other message from a handle.
pub(super) enum Request {
    Submit(Box<JobRequest>, Reply<Job>),
    /// Answered when the job has ended.
    Wait(JobId, Reply<Job>),
    /// Answered when the run with this id has ended.
    WaitForRun(JobId, Reply<(Run, Job)>),
    Cancel {
        job: JobId,
        force: bool,
        reply: Reply<Job>,
    },
    CancelRun {
        run: JobId,
        force: bool,
        reply: Reply<(Run, Job)>,
    },
    /// Answered when the message is on its way.
    Send(JobId, UserMessage, Reply<()>),
    SetPaused(PauseScope, bool, Reply<()>),
    Answer(String, Answer, Reply<Approval>),
    /// Prune one batch.
    Prune(Retention, Reply<Pruned>),
    Reload(Reply<Changes>),
    /// Shut down as soon as no job is running, and no hook is left.
    Retire,
    /// Admit nothing more, and cancel what still runs after `grace`.
    Shutdown {
        grace: Option<Duration>,
    },
}

/// A report from a child, a task or a timer.
pub(super) enum FleetEvent {
    /// Sent once, to start the agents and whatever was left in the queue.
    Started,
    Agent(AgentName, AgentEvent),
    Job(JobReport),
    Hook(Attempt),
    Connector(AgentName, ConnectorEvent),
    Chat(ChatId, ChatEvent),
    Pause(PauseEvent),
    Pulls(PullEvent),
    Loaded(LoadResult),
    /// The login has been read, for the scheduled runs that are due.
    RunsReady(Option<Login>),
    BackoffOver(AgentName),
    GraceOver,
    RetryStore,
    PruneDue,
    /// Something may have come due.
    Review,
}

impl FleetMsg {
    /// Whether it can end the wait of a job that is already queued.
    pub fn may_let_a_job_start(&self) -> bool {
        !matches!(
            self,
            Self::Query(_) | Self::Request(Request::Submit(..) | Request::Wait(..) | Request::WaitForRun(..))
        )
    }
}

impl From<Query> for FleetMsg {
    fn from(query: Query) -> Self {
        Self::Query(query)
    }
}

impl From<Request> for FleetMsg {
    fn from(request: Request) -> Self {
        Self::Request(request)
    }
}
