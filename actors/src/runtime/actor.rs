//! The RuntimeActor: sees one job from its launch to its outcome, and stops it when it must.

use std::sync::Arc;
use std::time::Duration;

use drover_config::Timeout;
use futures_util::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;
use tokio::time::Instant;

use super::claude::{ActorLink, PumpEvent, RunReport, Runtime, StopTokens, execute};
use super::collect::collect;
use super::spec::RunSpec;
use crate::actor::{Handled, Panicked, Reporter, Task, Watchdog};
use crate::job::{ExitReason, Failure, Outcome};
use crate::launcher::{LaunchContext, Launcher};
use crate::process::Signal;
use crate::support::awake::TICK;

/// How long `claude` gets to exit by itself, after its result or after an interrupt.
const EXIT_GRACE: Duration = Duration::from_secs(3);
const TERMINATE_GRACE: Duration = Duration::from_secs(3);
const KILL_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct RuntimeActor;

pub(crate) struct Assignment {
    pub context: Arc<LaunchContext>,
    pub run: RunSpec,
    pub runtime: &'static dyn Runtime,
    pub launcher: BoxFuture<'static, Prepared>,
}

pub(crate) type Prepared = Result<Arc<dyn Launcher>, Failure>;

pub(crate) enum RuntimeMsg {
    /// With `force`, the process gets no chance to stop in good order.
    Stop {
        why: Failure,
        force: bool,
    },
    Prepared(Result<Prepared, Panicked>),
    Pump(PumpEvent),
    Ran(Result<Result<RunReport, Failure>, Panicked>),
    Collected(Result<Outcome, Panicked>),
    Wake,
}

pub(crate) struct State {
    me: ActorRef<RuntimeMsg>,
    watchdog: Arc<Watchdog>,
    context: Arc<LaunchContext>,
    runtime: &'static dyn Runtime,
    /// Moved on by the time that it has waited, or that drover was frozen.
    started: Instant,
    waiting_since: Option<Instant>,
    phase: Phase,
    /// With the time at which it should ring.
    timer: Option<(Instant, Task)>,
}

enum Phase {
    Preparing {
        run: RunSpec,
        _task: Task,
    },
    Running(Running),
    Collecting {
        _task: Task,
    },
    /// The outcome is with the guard, and the actor is stopping.
    Done,
}

struct Running {
    launcher: Arc<dyn Launcher>,
    silent_since: watch::Receiver<Instant>,
    /// Silence before this was drover's own, which was frozen.
    thawed: Instant,
    stops: StopTokens,
    stopping: Option<Stopping>,
    /// The pump, and any signals on their way.
    tasks: Vec<Task>,
}

/// The process has been given until `deadline` to exit.
struct Stopping {
    /// `None` if the job has answered, and its own verdict stands.
    why: Option<Failure>,
    deadline: Instant,
    /// `None` once even a kill has been tried.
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
        let mut state = State {
            watchdog: Watchdog::new("runtime", &context.agent.name, &me, || RuntimeMsg::Wake),

            started: Instant::now().checked_sub(run.used.time).unwrap_or_else(Instant::now),
            phase: Phase::Preparing { run, _task: Task::run(&me, launcher, RuntimeMsg::Prepared) },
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
            RuntimeMsg::Prepared(prepared) => match prepared? {
                Ok(launcher) => self.run(launcher),
                Err(failure) => self.conclude(failure.into()),
            },
            RuntimeMsg::Pump(PumpEvent::CannotSucceed(why)) => self.stop(why, false),
            RuntimeMsg::Pump(PumpEvent::Waits(waits)) => {
                self.started += self.waiting_since.map(|since| since.elapsed()).unwrap_or_default();
                self.waiting_since = waits.then(Instant::now);
            }
            RuntimeMsg::Pump(PumpEvent::Answered) => {
                if let Phase::Running(running) = &mut self.phase {
                    running.begin_stopping(None);
                }
            }
            RuntimeMsg::Ran(ran) => self.collect(
                ran?.unwrap_or_else(|failure| RunReport { outcome: failure.into(), ..RunReport::default() }),
            ),
            RuntimeMsg::Collected(outcome) => self.conclude(outcome?),
            RuntimeMsg::Wake => self.check_deadlines(),
        }
        self.set_timer();
        Ok(())
    }

    /// A timer that is overdue shows that drover could not run, and so could not read the job's output.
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
        let (sender, silent_since) = watch::channel(Instant::now());
        let actor = ActorLink { events: Reporter::to(&self.me, RuntimeMsg::Pump), silent_since: sender };
        let (stops, thawed) = (StopTokens::default(), Instant::now());
        let (context, runtime, place, own_stops) =
            (self.context.clone(), self.runtime, launcher.clone(), stops.clone());
        let pump = async move { execute(context, run, runtime, &*place, actor, own_stops).await };
        let tasks = vec![Task::run(&self.me, pump, RuntimeMsg::Ran)];
        self.phase = Phase::Running(Running { launcher, silent_since, thawed, stops, stopping: None, tasks });
    }

    fn stop(&mut self, why: Failure, force: bool) {
        match &mut self.phase {
            Phase::Preparing { .. } => self.conclude(why.into()),
            Phase::Running(running) => {
                running.stops.interrupt.cancel();
                let stopping = running.begin_stopping(Some(why));
                if force && stopping.next.is_some() {
                    (stopping.deadline, stopping.next) = (Instant::now(), Some(Signal::Kill));
                }
            }
            Phase::Collecting { .. } | Phase::Done => {}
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
        let agent = &self.context.agent;
        let silent_since = match &self.phase {
            _ if self.waiting_since.is_some() => return None,
            Phase::Preparing { .. } => None,
            Phase::Running(running @ Running { stopping: None, .. }) => Some(running.silent_since()),
            Phase::Running(_) | Phase::Collecting { .. } | Phase::Done => return None,
        };
        let limit =
            |since: Option<Instant>, Timeout(period): Timeout, reason: ExitReason, what: &str, key: &str| {
                Some((
                    since? + period?.0,
                    reason.because(format!("{what} {}; raise `{key}` if that is to be expected", period?)),
                ))
            };
        let limits = [
            limit(
                Some(self.started),
                agent.timeout,
                ExitReason::Timeout,
                "the job was still running after",
                "timeout",
            ),
            limit(
                silent_since,
                agent.stall_timeout,
                ExitReason::Stalled,
                "claude was silent for",
                "stall_timeout",
            ),
        ];
        limits.into_iter().flatten().min_by_key(|(deadline, _)| *deadline)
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

    fn collect(&mut self, report: RunReport) {
        let Phase::Running(Running { launcher, stopping, .. }) =
            std::mem::replace(&mut self.phase, Phase::Done)
        else {
            return;
        };
        let stopped_for = stopping.and_then(|stopping| stopping.why);
        let work = collect(self.context.clone(), launcher, report, stopped_for);
        self.phase = Phase::Collecting { _task: Task::run(&self.me, work, RuntimeMsg::Collected) };
    }

    fn conclude(&mut self, outcome: Outcome) {
        self.context.job.guard.conclude(outcome);
        self.phase = Phase::Done;
        self.me.stop(None);
    }
}

impl Running {
    fn silent_since(&self) -> Instant {
        self.thawed.max(*self.silent_since.borrow())
    }

    /// The first reason for ending stands.
    fn begin_stopping(&mut self, why: Option<Failure>) -> &mut Stopping {
        self.stopping.get_or_insert(Stopping {
            why,
            deadline: Instant::now() + EXIT_GRACE,
            next: Some(Signal::Terminate),
        })
    }
}
