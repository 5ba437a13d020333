//! The ConnectorActor: runs one poll at a time, and decides when the next is due.

use std::sync::Arc;
use std::time::Duration;

use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::link::{ConnectorEvent, Link};
use super::poll::{Polled, Poller};
use super::tracker::ConnectorSetup;
use crate::actor::{Deadline, Handled, Panicked, Reporter, Task, Watchdog};
use crate::policy::polling::{Pace, PollResult};
use crate::store::Store;
use crate::support::clock::now;

pub(crate) struct ConnectorActor;

pub(crate) enum ConnectorMsg {
    Configure(ConnectorSetup),
    /// One of the agent's jobs has begun or ended. The numbers of wake-ups count up.
    Wake(u64),
    Polled(Result<Box<Polled>, Panicked>),
    /// A poll may be due.
    Review,
}

pub(crate) struct State {
    me: ActorRef<ConnectorMsg>,
    watchdog: Arc<Watchdog>,
    parent: Reporter<ConnectorEvent>,
    /// The config that the next poll is to take up.
    new_setup: Option<ConnectorSetup>,
    /// `None` while a poll has it.
    waiting: Option<(Box<Poller>, Deadline)>,
    _poll: Option<Task>,
    pace: Pace,
    latest_wake: u64,
    /// The latest wake-up before the last poll began.
    answered_wake: u64,
}

impl Actor for ConnectorActor {
    type Msg = ConnectorMsg;
    type State = State;
    type Arguments = (ConnectorSetup, Store, Reporter<ConnectorEvent>);

    async fn pre_start(
        &self,
        me: ActorRef<ConnectorMsg>,
        (setup, store, parent): Self::Arguments,
    ) -> Result<State, ActorProcessingErr> {
        let watchdog = Watchdog::new("connector", &setup.agent.name, &me, || ConnectorMsg::Review);
        let poller = Box::new(Poller::new(setup, Link { store, events: parent.clone() }));
        Ok(State {
            waiting: Some((poller, Deadline::after(&me, Duration::ZERO, ConnectorMsg::Review))),
            me,
            watchdog,
            parent,
            new_setup: None,
            _poll: None,
            pace: Pace::default(),
            latest_wake: 0,
            answered_wake: 0,
        })
    }

    async fn handle(&self, _: ActorRef<ConnectorMsg>, message: ConnectorMsg, state: &mut State) -> Handled {
        state.watchdog.clone().watch(async { state.handle(message) }).await
    }
}

impl State {
    fn handle(&mut self, message: ConnectorMsg) -> Handled {
        match message {
            ConnectorMsg::Configure(setup) => self.new_setup = Some(setup),
            ConnectorMsg::Wake(number) => self.latest_wake = number,
            ConnectorMsg::Polled(polled) => self.on_polled(*polled?),
            ConnectorMsg::Review => {}
        }
        let is_early = self.may_poll_early();
        if let Some((mut poller, _)) = self.waiting.take_if(|(_, next)| is_early || next.has_passed()) {
            if let Some(setup) = self.new_setup.take() {
                poller.configure(setup);
            }
            self.answered_wake = self.latest_wake;
            self._poll = Some(Task::run(&self.me, poller.poll(), ConnectorMsg::Polled));
        }
        Ok(())
    }

    fn on_polled(&mut self, Polled { poller, result, mut status }: Polled) {
        let wait = self.pace.wait_after(result, poller.interval());
        status.next_poll_at = now().checked_add(wait).ok();
        self.parent.report(ConnectorEvent::Polled(self.answered_wake, Box::new(status)));
        self.waiting = Some((poller, Deadline::after(&self.me, wait, ConnectorMsg::Review)));
    }

    /// A new config may have mended a failure. Nothing cuts a rate limit short.
    fn may_poll_early(&self) -> bool {
        match self.pace.last() {
            PollResult::Done => self.new_setup.is_some() || self.latest_wake > self.answered_wake,
            PollResult::Failed => self.new_setup.is_some(),
            PollResult::Limited(_) => false,
        }
    }
}
