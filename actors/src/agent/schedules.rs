//! An agent's schedules: looks at the clock, runs gates, and reports what has come due.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use ractor::ActorRef;

use super::message::{AgentEvent, AgentMsg, Config, ScheduledRun};
use crate::actor::{Reporter, Task};
use crate::policy::schedule::{Cursor, Decision, decide};
use crate::process::{Script, ScriptError};
use crate::store::{BROKEN_GATE, CursorMove, ScheduleRecord, Store};
use crate::support::clock::now;
use crate::workspace::Workspace;

const GATE_DEADLINE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

pub(super) struct Schedules {
    me: ActorRef<AgentMsg>,
    store: Store,
    reporter: Reporter<AgentEvent>,
    /// The schedules that have a slot under way, and are not looked at until it is settled.
    underway: HashMap<String, Option<Task>>,
    /// When each schedule was first seen to be unpaused.
    active_since: HashMap<String, Timestamp>,
    timer: Option<Task>,
}

impl Schedules {
    pub fn new(me: ActorRef<AgentMsg>, store: Store, reporter: Reporter<AgentEvent>) -> Self {
        Self { me, store, reporter, underway: HashMap::new(), active_since: HashMap::new(), timer: None }
    }

    pub async fn review(&mut self, config: &Config) {
        let agent = &config.agent;
        self.underway.retain(|name, _| agent.schedules.contains_key(name));
        self.active_since
            .retain(|name, _| agent.schedules.get(name).is_some_and(|schedule| schedule.enabled));
        self.timer = None;
        if agent.schedules.is_empty() {
            return;
        }
        let spec = agent.clone();
        let records = self.store.transact(move |tables| {
            spec.schedules.keys().map(|name| tables.schedule(&spec.name, name)).collect()
        });
        let now = now();
        self.timer = match records.await {
            Ok::<Vec<_>, _>(records) => {
                let named = agent.schedules.keys().zip(records);
                let next =
                    named.filter_map(|(name, record)| self.review_one(config, name, &record, now)).min();
                next.map(|next| Task::alarm(&self.me, next, AgentMsg::Review))
            }
            Err(error) => {
                self.reporter.report(AgentEvent::StoreFailed(error));
                Some(Task::timer(&self.me, RETRY, AgentMsg::Review))
            }
        };
    }

    /// Returns when to look again, unless a message will say so.
    fn review_one(
        &mut self,
        Config { fleet, agent, gates }: &Config,
        name: &str,
        record: &ScheduleRecord,
        now: Timestamp,
    ) -> Option<Timestamp> {
        if record.paused {
            self.active_since.remove(name);
            return None;
        }
        let active_since = *self.active_since.entry(name.to_owned()).or_insert(now);
        if record.busy || self.underway.contains_key(name) {
            return None;
        }
        let schedule = agent.schedules.get(name)?;
        let able_since =
            record.free_since().map_or(active_since, |free_since| free_since.max(active_since)).min(now);
        let (position, note, run) = match decide(schedule, record.cursor.as_ref(), able_since, now) {
            Decision::WaitUntil(time) => return Some(time),
            Decision::Never => return None,
            Decision::Skip(position, why) => (position, why.map(str::to_owned), None),
            Decision::Fire(slot) => (slot, None, Some(String::new())),
        };
        let to = Cursor { timing: schedule.timing.to_string(), position };
        let mut slot = ScheduledRun {
            advance: CursorMove { schedule: name.to_owned(), to, note },
            run,
            was_refused: false,
        };
        let gate = schedule.gate.clone().filter(|_| slot.run.is_some());
        let task = match gate {
            Some(command) => {
                let (fleet, gates, workspace) = (fleet.clone(), gates.clone(), Workspace::of(agent));
                let gate = async move {
                    let run = async {
                        Script::new(&fleet, workspace.path(), &command)
                            .run(String::new(), GATE_DEADLINE)
                            .await
                    };
                    let verdict = gates.run(run).await;
                    verdict.map_err(|why| match why {
                        ScriptError::Declined(why) => format!("the gate {why}"),
                        ScriptError::Broken(why) => format!("{BROKEN_GATE}: it {why}"),
                    })
                };
                Some(Task::run(&self.me, gate, |verdict| {
                    match verdict.unwrap_or_else(|panic| Err(panic.to_string())) {
                        Ok(output) => slot.run = Some(output),
                        Err(why) => (slot.run, slot.advance.note) = (None, Some(why)),
                    }
                    AgentMsg::Gated(slot)
                }))
            }
            None => {
                self.reporter.report(AgentEvent::Due(slot));
                None
            }
        };
        self.underway.insert(name.to_owned(), task);
        None
    }

    /// Ends the timer and any gate that is running.
    pub fn clear(&mut self) {
        (self.underway, self.active_since, self.timer) = Default::default();
    }

    pub fn settled(&mut self, schedule: &str) {
        self.underway.remove(schedule);
    }
}
