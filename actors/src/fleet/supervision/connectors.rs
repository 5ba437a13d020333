//! Supervises the ConnectorActors: one for each agent with a work source, while a supervisor runs.

use std::collections::{BTreeMap, HashMap};

use drover_config::AgentName;
use ractor::{ActorCell, ActorId};

use super::service::Service;
use crate::actor::{Handled, Reporter};
use crate::fleet::context::Context;
use crate::sources::{ConnectorActor, ConnectorEvent, ConnectorMsg, ConnectorSetup};
use crate::status::{LiveAgent, PollStatus, ServiceStatus};

pub(crate) struct Connectors {
    parent: ActorCell,
    /// Told when a backoff has ended.
    wake: Reporter<()>,
    events: Reporter<(AgentName, ConnectorEvent)>,
    all: BTreeMap<AgentName, Connector>,
}

struct Connector {
    service: Service<ConnectorMsg>,
    setup: ConnectorSetup,
    status: PollStatus,
    /// The agent's queued and active jobs that have a subject, as they were last counted.
    jobs: (usize, usize),
    latest_wake: u64,
    answered_wake: u64,
}

impl Connectors {
    pub fn new(parent: ActorCell, wake: Reporter<()>, events: Reporter<(AgentName, ConnectorEvent)>) -> Self {
        Self { parent, wake, events, all: BTreeMap::new() }
    }

    pub fn apply_config(&mut self, context: &Context) {
        let mut old = std::mem::take(&mut self.all);
        for agent in context.config().agents.values().filter(|_| context.is_supervisor()) {
            let Some(source) = agent.work_source.as_deref().cloned() else { continue };
            let setup = ConnectorSetup { fleet: context.config().clone(), agent: agent.clone(), source };
            let connector = match old.remove(&agent.name) {
                Some(connector) => {
                    connector.service.tell(ConnectorMsg::Configure(setup.clone()));
                    Connector { setup, ..connector }
                }
                None => Connector {
                    service: Service::new(&format!("ConnectorActor {}", agent.name)),
                    setup,
                    status: PollStatus::default(),
                    jobs: (0, 0),
                    latest_wake: 0,
                    answered_wake: 0,
                },
            };
            self.all.insert(agent.name.clone(), connector);
        }
        old.into_values().for_each(|connector| connector.service.stop());
    }

    /// Starts those that are due, and wakes those whose agent's jobs have changed. `count_jobs` gives an agent's queued
    /// and active ones that have a subject.
    pub async fn review(
        &mut self,
        context: &Context,
        count_jobs: impl Fn(&AgentName) -> (usize, usize),
    ) -> Handled {
        for (name, connector) in &mut self.all {
            if connector.service.is_due() {
                let agent = name.clone();
                let events = self.events.map(move |event| (agent.clone(), event));
                let arguments = (connector.setup.clone(), context.store().clone(), events);
                connector.service.start(&self.parent, ConnectorActor, arguments).await?;
                connector.wake();
            }
            if std::mem::replace(&mut connector.jobs, count_jobs(name)) != connector.jobs {
                connector.wake();
            }
        }
        Ok(())
    }

    pub fn wake_all(&mut self) {
        self.all.values_mut().for_each(Connector::wake);
    }

    pub fn on_polled(&mut self, agent: &AgentName, wake: u64, status: PollStatus) {
        if let Some(connector) = self.all.get_mut(agent) {
            (connector.answered_wake, connector.status) = (wake, status);
        }
    }

    /// Begins a backoff, if the child that has ended is one of these.
    pub fn on_crash(&mut self, child: ActorId, error: &str) {
        self.all.values_mut().for_each(|connector| connector.service.on_crash(&self.wake, child, error));
    }

    /// How many have a job's end still to show, and a forge that answers.
    pub fn behind(&self) -> usize {
        let is_behind = |one: &&Connector| one.answered_wake < one.latest_wake && one.status.error.is_none();
        self.all.values().filter(is_behind).count()
    }

    pub fn status(&self) -> impl Iterator<Item = ServiceStatus> {
        self.all.values().map(|connector| connector.service.status())
    }

    pub fn describe(&self, agents: &mut HashMap<AgentName, LiveAgent>) {
        for (name, connector) in &self.all {
            agents.entry(name.clone()).or_default().poll = connector.status.clone();
        }
    }
}

impl Connector {
    fn wake(&mut self) {
        self.latest_wake += 1;
        self.service.tell(ConnectorMsg::Wake(self.latest_wake));
    }
}
