//! The RuntimeActor: sees one job from its launch to its outcome, and stops it when it must.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;
use tokio::time::Instant;

use super::claude::{ActorLink, PumpEvent, Runtime, StopTokens};
use super::collect::{Collected, collect};
use super::spec::RunSpec;
use super::steps::{Done, Steps};
use crate::actor::{Handled, Panicked, Reporter, Task, Watchdog};
use crate::job::{ExitReason, Failure, Outcome};
use crate::launcher::{LaunchContext, Launcher};
use crate::process::Signal;
use crate::publish::{CheckedChange, publish};
use crate::support::awake::TICK;

/// How long `claude` gets to exit by itself, after its result or after an interrupt.
const EXIT_GRACE: Duration = Duration::from_secs(3);
const TERMINATE_GRACE: Duration = Duration::from_secs(3);
const KILL_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct RuntimeActor;

/// A job, with the runtime and the launcher that the factory has picked for it.
pub(crate) struct Assignment {
    pub context: Arc<LaunchContext>,
    pub run: RunSpec,
    pub runtime: &'static dyn Runtime,
    pub launcher: BoxFuture<'static, Prepared>,
}

pub(crate) type Prepared = Result<Arc<dyn Launcher>, Failure>;

pub(crate) enum RuntimeMsg {
    /// Stops the job. With `force`, its process is killed at once.
    Stop {
        why: Failure,
        force: bool,
    },
    Prepared(Prepared),
    Pump(PumpEvent),
    Ran(Box<Done>),
    Collected(Box<Collected>),
    Published(Result<(), Failure>),
    /// The task of a step has panicked, which crashes the actor.
    Panicked(Panicked),
    Wake,
}

pub(crate) struct State {
    me: ActorRef<RuntimeMsg>,
    watchdog: Arc<Watchdog>,
    context: Arc<LaunchContext>,
    runtime: &'static dyn Runtime,
    /// The start of `timeout`. It is moved on by the time that the job has waited, or that drover was frozen.
    started: Instant,
    waiting_since: Option<Instant>,
    phase: Phase,
    /// The next look at the deadlines, with the time at which it is due.
    timer: Option<(Instant, Task)>,
}

enum Phase {
    Preparing {
        run: RunSpec,
        _task: Task,
    },
    Running(Running),
    Collecting {
        /// A reason to stop that has come meanwhile, and keeps the job from publishing.
        stop: Option<Failure>,
        _task: Task,
    },
    Publishing {
        outcome: Box<Outcome>,
        _task: Task,
    },
    /// The outcome is with the guard, and the actor is stopping.
    Done,
}

struct Running {
    launcher: Arc<dyn Launcher>,
    silent_since: watch::Receiver<Instant>,
    /// The end of drover's last freeze. Silence before that does not count.
    thawed: Instant,
    runs_claude: bool,
    stops: StopTokens,
    /// The first reason to stop. It does not count if `claude` had answered by then, and that was the last step.
    asked_to_stop: Option<Failure>,
    stopping: Option<Stopping>,
    /// The pump, and any signals on their way.
    tasks: Vec<Task>,
}

/// A process that has been given until `deadline` to exit.
struct Stopping {
    /// Why the job is stopped. `None` if it has answered, and its own verdict stands.
    why: Option<Failure>,
    deadline: Instant,
    /// The signal to send at the deadline. `None` once even a kill has been tried.
    next: Option<Signal>,
}

impl Actor for RuntimeActor {
    type Msg = RuntimeMsg;
    type State = State;
    type Arguments = Assignment;

    async fn pre_start(
        &self,
        me: ActorRef<RuntimeMsg>,
        assignment: Assignment,
    ) -> Result<State, ActorProcessingErr> {
        let Assignment { context, run, runtime, launcher } = assignment;
        let started = Instant::now().checked_sub(run.used.time).unwrap_or_else(Instant::now);
        let phase = if run.only_publishes() {
            Phase::Collecting { stop: None, _task: step(&me, recall(context.clone()), collected) }
        } else {
            Phase::Preparing { run, _task: step(&me, launcher, RuntimeMsg::Prepared) }
        };
        let mut state = State {
            watchdog: Watchdog::new("runtime", &context.agent.name, &me, || RuntimeMsg::Wake),
            started,
            phase,
            waiting_since: None,
            timer: None,
            me,
            context,
            runtime,
        };
        state.set_timer();
        Ok(state)
    }

    async fn handle(&self, _: ActorRef<RuntimeMsg>, message: RuntimeMsg, state: &mut State) -> Handled {
        state.watchdog.clone().watch(async { state.handle(message) }).await
    }
}

impl State {
    fn handle(&mut self, message: RuntimeMsg) -> Handled {
        self.discount_freeze();
        match message {
            RuntimeMsg::Stop { why, force } => self.stop(why, force),
            RuntimeMsg::Prepared(Ok(launcher)) => self.run(launcher),
            RuntimeMsg::Prepared(Err(failure)) => self.conclude(failure.into()),
            RuntimeMsg::Pump(PumpEvent::CannotSucceed(why)) => self.stop(why, false),
            RuntimeMsg::Pump(PumpEvent::Waiting(is_waiting)) => {
                self.started += self.waiting_since.map(|since| since.elapsed()).unwrap_or_default();
                self.waiting_since = is_waiting.then(Instant::now);
            }
            RuntimeMsg::Pump(PumpEvent::Answered) => {
                if let Phase::Running(running) = &mut self.phase {
                    running.begin_stopping(None);
                }
            }
            RuntimeMsg::Pump(PumpEvent::Running(runs_claude)) => {
                if let Phase::Running(running) = &mut self.phase {
                    running.begin_step(runs_claude);
                }
            }
            RuntimeMsg::Ran(done) => self.collect(done),
            RuntimeMsg::Collected(collected) => self.publish(*collected),
            RuntimeMsg::Published(result) => self.end_publishing(result),
            RuntimeMsg::Panicked(panic) => return Err(panic.into()),
            RuntimeMsg::Wake => self.check_deadlines(),
        }
        self.set_timer();
        Ok(())
    }

    /// Moves the deadlines on if the timer is overdue: drover could not run, and so could not read the job's
    /// output.
    fn discount_freeze(&mut self) {
        let overdue = self.timer.as_ref().map(|(due, _)| due.elapsed());
        let Some(frozen) = overdue.filter(|overdue| *overdue > TICK) else { return };
        self.started += frozen;
        if let Phase::Running(running) = &mut self.phase {
            running.thawed = (running.silent_since() + frozen).min(Instant::now());
            running.stopping.iter_mut().for_each(|stopping| stopping.deadline += frozen);
        }
    }

    fn run(&mut self, launcher: Arc<dyn Launcher>) {
        let Phase::Preparing { run, .. } = std::mem::replace(&mut self.phase, Phase::Done) else { return };
        self.started += self.context.job.waits().1;
        let (sender, silent_since) = watch::channel(Instant::now());
        let actor = ActorLink { events: Reporter::to(&self.me, RuntimeMsg::Pump), silent_since: sender };
        let (stops, thawed) = (StopTokens::default(), Instant::now());
        let (context, runtime) = (self.context.clone(), self.runtime);
        let steps = Steps { context, runtime, launcher: launcher.clone(), actor, stops: stops.clone() };
        let tasks = vec![step(&self.me, steps.take(run), RuntimeMsg::Ran)];
        self.phase = Phase::Running(Running {
            launcher,
            silent_since,
            thawed,
            runs_claude: true,
            stops,
            asked_to_stop: None,
            stopping: None,
            tasks,
        });
    }

    fn stop(&mut self, why: Failure, force: bool) {
        match &mut self.phase {
            Phase::Preparing { .. } => self.conclude(Outcome { was_unplaced: true, ..why.into() }),
            Phase::Running(running) => {
                running.stops.interrupt.cancel();
                running.asked_to_stop.get_or_insert_with(|| why.clone());
                let stopping = running.begin_stopping(Some(why));
                if force && stopping.next.is_some() {
                    (stopping.deadline, stopping.next) = (Instant::now(), Some(Signal::Kill));
                }
            }
            Phase::Collecting { stop, .. } => _ = stop.get_or_insert(why),
            Phase::Publishing { .. } => {
                if self.context.agent.publish.is_some() {
                    let doubt =
                        "the job was stopped as it published, so its branch or pull request may exist";
                    self.context.job.warn(doubt.into());
                }
                self.end_publishing(Err(why))
            }
            Phase::Done => {}
        }
    }

    fn check_deadlines(&mut self) {
        let now = Instant::now();
        if let Some((_, why)) = self.limit().filter(|(deadline, _)| *deadline <= now) {
            return self.stop(why, false);
        }
        let Phase::Running(running) = &mut self.phase else { return };
        let Some(stopping) = running.stopping.as_mut().filter(|stopping| stopping.deadline <= now) else {
            return;
        };
        // A job that has answered must not be killed for a break in the network.
        if stopping.why.is_none() && running.launcher.is_cut_off() {
            return stopping.deadline = now + EXIT_GRACE;
        }
        let Some(signal) = stopping.next else {
            stopping.deadline = now + KILL_GRACE;
            return running.stops.abandon.cancel();
        };
        (stopping.deadline, stopping.next) = match signal {
            Signal::Kill => (now + KILL_GRACE, None),
            _ => (now + TERMINATE_GRACE, Some(Signal::Kill)),
        };
        let launcher = running.launcher.clone();
        running.tasks.push(Task::spawn(async move { launcher.signal(signal).await }));
    }

    /// The nearer of the job's two time limits, unless it is ending anyway.
    fn limit(&self) -> Option<(Instant, Failure)> {
        let silent_since = match &self.phase {
            _ if self.waiting_since.is_some() => return None,
            Phase::Preparing { .. } | Phase::Publishing { .. } => None,
            Phase::Running(running @ Running { stopping: None, .. }) => {
                running.runs_claude.then(|| running.silent_since())
            }
            Phase::Running(_) | Phase::Collecting { .. } | Phase::Done => return None,
        };
        let agent = &self.context.agent;
        let timeout = agent.timeout.0.map(|period| {
            let why = match self.context.job.waits() {
                (Some(reason), _) => {
                    format!("the job was still waiting after its `timeout` of {period}: {reason}")
                }
                _ => format!(
                    "the job was still running after {period}; raise `timeout` if that is to be expected"
                ),
            };
            (self.started + period.0, ExitReason::Timeout.because(why))
        });
        let stall = silent_since.zip(agent.stall_timeout.0).map(|(since, period)| {
            let why =
                format!("claude was silent for {period}; raise `stall_timeout` if that is to be expected");
            (since + period.0, ExitReason::Stalled.because(why))
        });
        timeout.into_iter().chain(stall).min_by_key(|(deadline, _)| *deadline)
    }

    fn set_timer(&mut self) {
        let deadline = match &self.phase {
            Phase::Running(Running { stopping: Some(stopping), .. }) => Some(stopping.deadline),
            _ => self.limit().map(|(deadline, _)| deadline),
        };
        let now = Instant::now();
        let due = deadline.map(|deadline| deadline.clamp(now, now + TICK));
        self.timer = due.map(|due| (due, Task::timer(&self.me, due - now, RuntimeMsg::Wake)));
    }

    fn collect(&mut self, done: Box<Done>) {
        let Phase::Running(Running { launcher, stopping, .. }) =
            std::mem::replace(&mut self.phase, Phase::Done)
        else {
            return;
        };
        let stopped_for = stopping.and_then(|stopping| stopping.why);
        let work = collect(self.context.clone(), launcher, done, stopped_for);
        self.phase = Phase::Collecting { stop: None, _task: step(&self.me, work, collected) };
    }

    fn publish(&mut self, (mut outcome, checked): Collected) {
        let Phase::Collecting { stop, .. } = std::mem::replace(&mut self.phase, Phase::Done) else { return };
        let Some(checked) = checked else { return self.conclude(outcome) };
        if let Some(why) = stop {
            outcome.fail(why);
            return self.conclude(outcome);
        }
        let context = self.context.clone();
        let work = async move { publish(&context, &checked).await };
        self.phase = Phase::Publishing {
            outcome: Box::new(outcome),
            _task: step(&self.me, work, RuntimeMsg::Published),
        };
    }

    fn end_publishing(&mut self, result: Result<(), Failure>) {
        let Phase::Publishing { mut outcome, .. } = std::mem::replace(&mut self.phase, Phase::Done) else {
            return;
        };
        if let Err(failure) = result {
            outcome.fail(failure);
        }
        self.conclude(*outcome);
    }

    fn conclude(&mut self, mut outcome: Outcome) {
        // The failure of any step may quote the job.
        if outcome.failure.is_some() {
            outcome.redact(&self.context.job.log.secrets);
            outcome.shorten();
        }
        self.context.job.guard.conclude(outcome);
        self.phase = Phase::Done;
        self.me.stop(None);
    }
}

impl Running {
    fn silent_since(&self) -> Instant {
        self.thawed.max(*self.silent_since.borrow())
    }

    /// Moves on to a run of `claude`, or to another step. An earlier `claude` has exited, so its deadline is void.
    fn begin_step(&mut self, runs_claude: bool) {
        (self.runs_claude, self.thawed) = (runs_claude, Instant::now());
        if self.stopping.take_if(|stopping| stopping.why.is_none()).is_some() && self.asked_to_stop.is_some()
        {
            self.begin_stopping(self.asked_to_stop.clone());
        }
    }

    /// Gives the process its time to exit. The first reason stands.
    fn begin_stopping(&mut self, why: Option<Failure>) -> &mut Stopping {
        self.stopping.get_or_insert(Stopping {
            why,
            deadline: Instant::now() + EXIT_GRACE,
            next: Some(Signal::Terminate),
        })
    }
}

/// What an earlier launch has left to publish.
async fn recall(context: Arc<LaunchContext>) -> Collected {
    match CheckedChange::load(&context.state, context.job.id()).await {
        Ok(checked) => (checked.answer(), Some(checked)),
        Err(error) => (
            ExitReason::Publish.because(format!("cannot read the record of the change: {error}")).into(),
            None,
        ),
    }
}

fn collected(result: Collected) -> RuntimeMsg {
    RuntimeMsg::Collected(Box::new(result))
}

/// Runs one of the job's steps in a task, and sends its result as the message that `done` makes.
fn step<T: 'static>(
    me: &ActorRef<RuntimeMsg>,
    work: impl Future<Output = T> + Send + 'static,
    done: fn(T) -> RuntimeMsg,
) -> Task {
    Task::run(me, work, move |result| result.map_or_else(RuntimeMsg::Panicked, done))
}
