//! The AgentActor: routes messages to its schedules, its jobs and its containers.

use std::sync::Arc;

use drover_config::AgentName;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::containers::Containers;
use super::factory;
use super::jobs::Jobs;
use super::message::{AgentEvent, AgentMsg, Config, IdleReport};
use super::schedules::Schedules;
use crate::actor::{AlarmClock, Handled, Reporter, Watchdog};
use crate::job::ExitReason;
use crate::store::Store;

pub(crate) struct AgentActor;

pub(crate) struct Setup {
    pub name: AgentName,
    pub store: Store,
    pub alarms: AlarmClock,
    /// False under a one-off owner, which keeps no schedules.
    pub is_supervisor: bool,
    pub parent: Reporter<AgentEvent>,
}

pub(crate) struct State {
    watchdog: Arc<Watchdog>,
    is_supervisor: bool,
    config: Option<Config>,
    schedules: Schedules,
    jobs: Jobs,
    containers: Containers,
    parent: Reporter<AgentEvent>,
    jobs_received: u64,
    last_report: IdleReport,
}

impl Actor for AgentActor {
    type Msg = AgentMsg;
    // ractor keeps several copies of the room that its state and its handlers take, for each idle agent.
    type State = Box<State>;
    type Arguments = Setup;

    async fn pre_start(
        &self,
        me: ActorRef<AgentMsg>,
        setup: Setup,
    ) -> Result<Box<State>, ActorProcessingErr> {
        Ok(Box::new(State {
            watchdog: Watchdog::new("agent", &setup.name, &me, || AgentMsg::Review),
            is_supervisor: setup.is_supervisor,
            config: None,
            containers: Containers::new(me.clone(), setup.store.state().clone()),
            schedules: Schedules::new(me.clone(), setup.store, setup.alarms, setup.parent.clone()),
            jobs: Jobs::new(me),
            parent: setup.parent,
            jobs_received: 0,
            last_report: IdleReport::default(),
        }))
    }

    fn handle(
        &self,
        _: ActorRef<AgentMsg>,
        message: AgentMsg,
        state: &mut Box<State>,
    ) -> impl Future<Output = Handled> + Send {
        Box::pin(state.watchdog.clone().watch(state.handle(message)))
    }

    fn handle_supervisor_evt(
        &self,
        _: ActorRef<AgentMsg>,
        event: SupervisionEvent,
        state: &mut Box<State>,
    ) -> impl Future<Output = Handled> + Send {
        Box::pin(async move {
            let (child, crash) = match event {
                SupervisionEvent::ActorTerminated(child, ..) => (child.get_id(), None),
                SupervisionEvent::ActorFailed(child, error) => (child.get_id(), Some(error.to_string())),
                _ => return Ok(()),
            };
            state.watchdog.clone().watch(state.on_child_exit(child, crash.as_deref())).await
        })
    }
}

impl State {
    /// The large futures are boxed, since all agents wait in this one together at a start or a reload.
    async fn handle(&mut self, message: AgentMsg) -> Handled {
        match message {
            AgentMsg::Run(spec) => {
                self.jobs_received += 1;
                let (assignment, request) = factory::assignment(*spec);
                Box::pin(self.jobs.start(assignment)).await?;
                if let Some(request) = request {
                    Box::pin(self.containers.lease(request)).await?;
                }
            }
            AgentMsg::Stop { job, why, force } => self.jobs.stop(&job, why, force),
            AgentMsg::Evict(container) => self.containers.review_idle(Some(&container)),
            AgentMsg::Container(actor, event) => {
                // The fleet must hear of an idle container's memory before the job's is freed.
                let _job = self.containers.on_event(actor, event);
                self.review_containers();
            }
            AgentMsg::CleanedUp(actor) => Box::pin(self.containers.on_done(actor, None)).await?,
            AgentMsg::Configure(config) => {
                self.containers.configure(&config, self.is_supervisor);
                let gates = config.gates.for_agent(self.config.take().map(|config| config.gates));
                self.config = Some(Config { gates, ..config });
                self.review_schedules().await;
            }
            AgentMsg::WindDown => {
                self.containers.wind_down();
                self.config = None;
                self.review_schedules().await;
            }
            AgentMsg::Review => self.review_schedules().await,
            AgentMsg::Settled(schedule) => {
                self.schedules.settled(&schedule);
                self.review_schedules().await;
            }
            AgentMsg::Gated(run) => self.parent.report(AgentEvent::Due(run)),
        }
        self.review_containers();
        Ok(())
    }

    async fn on_child_exit(&mut self, child: ActorId, crash: Option<&str>) -> Handled {
        self.jobs.on_exit(child, crash);
        if let Some((job, crash)) = self.containers.job_of(child).zip(crash) {
            self.jobs
                .fail(job, ExitReason::Sandbox.because(format!("the job's ContainerActor crashed: {crash}")));
        }
        self.containers.on_done(child, crash).await?;
        self.review_containers();
        Ok(())
    }

    async fn review_schedules(&mut self) {
        match &self.config {
            Some(config) if self.is_supervisor => self.schedules.review(config).await,
            _ => self.schedules.clear(),
        }
    }

    /// Applies the idle policy, and tells the fleet what has changed.
    fn review_containers(&mut self) {
        self.containers.review_idle(None);
        let report = IdleReport { containers: self.containers.idle(), jobs_received: self.jobs_received };
        let is_unchanged = report == self.last_report
            || report.containers.is_empty() && self.last_report.containers.is_empty();
        if !is_unchanged {
            self.parent.report(AgentEvent::IdleContainers(report.clone()));
            self.last_report = report;
        }
    }
}
