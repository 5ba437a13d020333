//! The AgentActor: routes messages to its schedules, its jobs and its containers.

use std::sync::Arc;

use drover_config::AgentName;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::children::Children;
use super::message::{AgentEvent, AgentMsg, Config, IdleContainer};
use super::schedules::Schedules;
use crate::actor::{Handled, Reporter, Watchdog};
use crate::store::Store;

pub(crate) struct AgentActor;

pub(crate) struct Setup {
    pub name: AgentName,
    pub store: Store,
    /// False under a one-off owner.
    pub keeps_schedules: bool,
    pub parent: Reporter<AgentEvent>,
}

pub(crate) struct State {
    watchdog: Arc<Watchdog>,
    config: Option<Config>,
    schedules: Option<Schedules>,
    children: Children,
    parent: Reporter<AgentEvent>,
    /// `None` when the fleet may believe something else.
    reported_idle: Option<Vec<IdleContainer>>,
}

impl Actor for AgentActor {
    type Msg = AgentMsg;
    type State = State;
    type Arguments = Setup;

    async fn pre_start(&self, me: ActorRef<AgentMsg>, setup: Setup) -> Result<State, ActorProcessingErr> {
        Ok(State {
            watchdog: Watchdog::new("agent", &setup.name, &me, || AgentMsg::Review),
            config: None,
            schedules: setup
                .keeps_schedules
                .then(|| Schedules::new(me.clone(), setup.store, setup.parent.clone())),
            children: Children::new(me),
            parent: setup.parent,
            reported_idle: Some(Vec::new()),
        })
    }

    async fn handle(&self, _: ActorRef<AgentMsg>, message: AgentMsg, state: &mut State) -> Handled {
        // Boxed, or every idle agent would hold room for its largest handler.
        state.watchdog.clone().watch(Box::pin(state.handle(message))).await
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<AgentMsg>,
        event: SupervisionEvent,
        state: &mut State,
    ) -> Handled {
        match event {
            SupervisionEvent::ActorTerminated(child, ..) => state.children.ended(child.get_id(), None),
            SupervisionEvent::ActorFailed(child, error) => {
                state.children.ended(child.get_id(), Some(error.to_string()))
            }
            _ => {}
        }
        // The fleet counts on a launched job taking an idle container, which this one may not have done.
        state.reported_idle.take_if(|idle| !idle.is_empty());
        state.tend_containers(None);
        Ok(())
    }
}

impl State {
    async fn handle(&mut self, message: AgentMsg) -> Handled {
        match message {
            AgentMsg::Run(spec) => self.children.run(*spec).await?,
            AgentMsg::Stop { job, why, force } => self.children.stop(&job, why, force),
            AgentMsg::Lease(request) => self.children.lease(request).await?,
            AgentMsg::Evict(container) => self.tend_containers(Some(&container)),
            AgentMsg::ContainerIdle(event) => {
                // The fleet must hear of the idle container's memory before the job's is freed.
                let _served = self.children.became_idle(event);
                self.tend_containers(None);
            }
            AgentMsg::Configure(config) => {
                let current = self.config.take().map(|config| config.gates);
                self.config =
                    config.map(|config| Config { gates: config.gates.for_agent(current), ..config });
                self.review().await;
            }
            AgentMsg::Review => self.review().await,
            AgentMsg::Settled(schedule) => {
                self.schedules.iter_mut().for_each(|schedules| schedules.settled(&schedule));
                self.review().await;
            }
            AgentMsg::Gated(slot) => {
                if let Some(schedules) = &self.schedules {
                    schedules.gated(slot);
                }
            }
        }
        self.tend_containers(None);
        Ok(())
    }

    async fn review(&mut self) {
        match (&mut self.schedules, &self.config) {
            (Some(schedules), Some(config)) => schedules.review(config).await,
            (Some(schedules), None) => schedules.clear(),
            (None, _) => {}
        }
    }

    fn tend_containers(&mut self, evicted: Option<&str>) {
        self.children.retire_idle(self.config.as_ref().map(|config| &*config.agent), evicted);
        let idle = self.children.idle();
        if self.reported_idle.as_ref() != Some(&idle) {
            self.parent.report(AgentEvent::IdleContainers(idle.clone()));
            self.reported_idle = Some(idle);
        }
    }
}
