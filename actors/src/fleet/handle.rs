//! The way into a running fleet, for whatever talks to people or other programs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use drover_config::{Environment, Fleet, Login, Retention};
use futures_util::{Stream, stream};
use ractor::rpc::CallResult;
use ractor::{Actor, ActorRef};
use tokio::sync::oneshot;

use super::context::{Context, Mode};
use super::jobs::JobTable;
use super::link::{Observer, link};
use super::message::{FleetMsg, Query, Request};
use super::outbox::Outbox;
use super::pruner;
use super::reload::Changes;
use super::reply::Reply;
use super::supervision::recovery;
use super::supervisor::{FleetSupervisor, Setup};
use crate::actor::tell;
use crate::job::{Answer, Approval, Job, JobId, JobRequest, Run, UserMessage};
use crate::refusal::{Refusal, RefusalCode};
use crate::status::{Status, SurveyCache, View};
use crate::store::{PauseScope, Pruned, StateDir, Store};
use crate::support::clock::now;

const CALL_DEADLINE: Duration = Duration::from_secs(120);
const BUSY_DEADLINE: Duration = Duration::from_secs(60);

/// A handle to a running fleet. Each method is a message to the FleetSupervisor.
#[derive(Clone)]
pub struct FleetHandle {
    root: ActorRef<FleetMsg>,
    state: StateDir,
    stopping: Arc<AtomicBool>,
    observer: Observer,
    surveys: SurveyCache,
}

impl FleetHandle {
    /// Recovers the state directory and starts the tree. The caller must hold the directory's lock.
    ///
    /// `process_environment` is what a reload lays `.env` under.
    pub async fn start(
        config: Fleet,
        process_environment: Environment,
        state: StateDir,
        mode: Mode,
        no_sandbox: bool,
    ) -> Result<Self, Refusal> {
        let store = Store::open(&state, mode == Mode::Supervisor)?;
        let context = Context::new(config, store.clone(), mode, no_sandbox);
        recovery::recover(&context).await?;
        let mut jobs = JobTable::default();
        let mut outbox = Outbox::default();
        if context.is_supervisor() {
            jobs.enqueue(store.transact(|tables| tables.queue(None)).await?);
            outbox.load(&context).await?;
            recovery::import_chats(&context).await?;
        }
        let usage_limits = store.transact(|tables| tables.usage_pauses(now())).await?;
        let login = Login::read(&context.config().environment);
        let (link, observer) = link();
        let setup = Setup { context, link, jobs, outbox, usage_limits, login, process_environment };
        let (root, _) = FleetSupervisor::spawn(None, FleetSupervisor, setup)
            .await
            .map_err(|error| RefusalCode::Error.because(error.to_string()))?;
        Ok(Self { root, state, stopping: Arc::default(), observer, surveys: SurveyCache::default() })
    }

    /// Returns once the job is committed to the queue. It has another id than the request if that was taken.
    pub async fn submit(&self, request: JobRequest) -> Result<Job, Refusal> {
        self.write(|reply| Request::Submit(Box::new(request.clone()), reply)).await
    }

    /// Returns once the job has ended, however long that takes.
    pub async fn wait(&self, job: JobId) -> Result<Job, Refusal> {
        self.call(|reply| Request::Wait(job, reply), None).await
    }

    /// Returns once nothing of the job is left.
    pub async fn cancel(&self, job: JobId, force: bool) -> Result<Job, Refusal> {
        self.write(|reply| Request::Cancel { job: job.clone(), force, reply }).await
    }

    /// Returns the run with this id and its last job, once all its retries and stages have ended.
    pub async fn wait_for_run(&self, run: JobId) -> Result<(Run, Job), Refusal> {
        self.call(|reply| Request::WaitForRun(run, reply), None).await
    }

    /// Cancels the run with this id. Returns once nothing of it is left.
    pub async fn cancel_run(&self, run: JobId, force: bool) -> Result<Run, Refusal> {
        Ok(self.write(|reply| Request::CancelRun { run: run.clone(), force, reply }).await?.0)
    }

    /// Returns once the job's `claude` has the message. The job then does not complete before that is answered.
    pub async fn send(&self, job: JobId, text: String) -> Result<(), Refusal> {
        if text.trim().is_empty() || text.len() > JobRequest::MAX_PROMPT_BYTES {
            return Err(RefusalCode::InvalidPrompt.because("a message is text of up to 4 MiB, and not empty"));
        }
        let (accepted, acceptance) = oneshot::channel();
        let send = |reply| Request::Send(job.clone(), UserMessage { text, accepted }, reply);
        self.call(send, Some(CALL_DEADLINE)).await?;
        acceptance.await.map_err(|_| {
            RefusalCode::JobNotRunning
                .because(format!("the message came too late, as {job} has given its answer or is ending"))
        })
    }

    pub async fn set_paused(&self, scope: PauseScope, paused: bool) -> Result<(), Refusal> {
        self.write(|reply| Request::SetPaused(scope.clone(), paused, reply)).await
    }

    pub async fn reload(&self) -> Result<Changes, Refusal> {
        self.call(Request::Reload, Some(CALL_DEADLINE)).await
    }

    pub fn state(&self) -> &StateDir {
        &self.state
    }

    /// Yields at once, and then whenever something may have changed, until the fleet has stopped.
    pub fn changes(&self) -> impl Stream<Item = ()> + use<> {
        let mut changes = self.observer.changes();
        changes.mark_changed();
        stream::unfold(changes, async |mut changes| changes.changed().await.ok().map(|()| ((), changes)))
    }

    /// The config that is in force.
    pub async fn config(&self) -> Result<Arc<Fleet>, Refusal> {
        self.call(Query::Config, Some(CALL_DEADLINE)).await
    }

    pub async fn approvals(&self) -> Result<Vec<Approval>, Refusal> {
        self.call(Query::Approvals, Some(CALL_DEADLINE)).await
    }

    pub async fn answer(&self, approval: String, answer: Answer) -> Result<Approval, Refusal> {
        self.call(|reply| Request::Answer(approval, answer, reply), Some(CALL_DEADLINE)).await
    }

    pub async fn prune(&self, keep: Retention) -> Result<Pruned, Refusal> {
        let mut all = Pruned::default();
        loop {
            let batch = self.call(|reply| Request::Prune(keep, reply), Some(CALL_DEADLINE)).await?;
            let is_last = batch.jobs.len() < pruner::BATCH as usize;
            all.bytes += batch.bytes;
            all.jobs.extend(batch.jobs);
            if is_last {
                return Ok(all);
            }
        }
    }

    pub async fn status(&self) -> Result<Status, Refusal> {
        self.view(View::Whole).await
    }

    /// A part of the status.
    pub async fn view(&self, view: View) -> Result<Status, Refusal> {
        let live = self.call(Query::Inspect, Some(CALL_DEADLINE)).await?;
        let (surveys, state) = (self.surveys.clone(), self.state.clone());
        tokio::task::spawn_blocking(move || Status::of_running_fleet(&live, &surveys, &state, &view))
            .await
            .map_err(|error| RefusalCode::Error.because(error.to_string()))?
    }

    /// Admits nothing more, and cancels what still runs after `grace`. With none, jobs run to their end,
    /// and new requests are told to try the next owner.
    pub fn shut_down(&self, grace: Option<Duration>) {
        self.stopping.store(true, Ordering::SeqCst);
        tell(&self.root, Request::Shutdown { grace }.into());
    }

    /// Carries on as usual, and shuts down as soon as no job is running and no hook is left.
    pub fn retire(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        tell(&self.root, Request::Retire.into());
    }

    /// Returns when the tree has stopped, with an error if nobody asked it to.
    pub async fn stopped(&self) -> Result<(), Refusal> {
        let _ = self.root.wait(None).await;
        self.crash().map_or(Ok(()), Err)
    }

    /// For a tree that has stopped: why, unless it was asked to.
    fn crash(&self) -> Option<Refusal> {
        let unasked = (!self.stopping.load(Ordering::SeqCst)).then_some("the FleetSupervisor failed");
        let why = self.observer.failure().or(unasked)?;
        Some(RefusalCode::Error.because(format!("drover cannot go on: {why}")))
    }

    /// A call that is made again while another program holds the database.
    async fn write<T: Send + 'static>(&self, message: impl Fn(Reply<T>) -> Request) -> Result<T, Refusal> {
        let start = Instant::now();
        loop {
            match self.call(&message, Some(CALL_DEADLINE)).await {
                Err(refusal) if refusal.is_transient && start.elapsed() < BUSY_DEADLINE => {
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                answer => return answer,
            }
        }
    }

    async fn call<T: Send + 'static, M: Into<FleetMsg>>(
        &self,
        message: impl FnOnce(Reply<T>) -> M,
        deadline: Option<Duration>,
    ) -> Result<T, Refusal> {
        match self.root.call(|reply| message(reply).into(), deadline).await {
            Ok(CallResult::Success(result)) => result,
            Ok(CallResult::Timeout) => {
                Err(RefusalCode::Error.because("the supervisor did not answer in time"))
            }
            Ok(CallResult::SenderError) | Err(_) => {
                Err(self.crash().unwrap_or_else(|| RefusalCode::HandingOver.because("drover has stopped")))
            }
        }
    }
}
