//! An agent's schedules: looks at the clock, runs gates, and reports what has come due.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_config::Fleet;
use jiff::Timestamp;
use ractor::ActorRef;

use super::gates::GateLimit;
use super::message::{AgentEvent, AgentMsg, Config, DueAction, ScheduledRun};
use crate::actor::{Alarm, AlarmClock, Panicked, Reporter, Task, tell};
use crate::policy::schedule::{Cursor, Decision, decide};
use crate::process::{Script, ScriptError};
use crate::store::{ScheduleRecord, Skip, Store};
use crate::support::clock::now;
use crate::workspace::Workspace;

const GATE_DEADLINE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

pub(super) struct Schedules {
    me: ActorRef<AgentMsg>,
    store: Store,
    alarms: AlarmClock,
    reporter: Reporter<AgentEvent>,
    /// The schedules that have a run under way, and are not looked at until it is settled.
    underway: HashMap<String, Underway>,
    /// When each schedule was first seen to be unpaused. A list takes an idle agent less memory than a map.
    active_since: Vec<(String, Timestamp)>,
    alarm: Option<Alarm>,
}

enum Underway {
    Gated { _gate: Task },
    Reported,
}

impl Schedules {
    pub fn new(
        me: ActorRef<AgentMsg>,
        store: Store,
        alarms: AlarmClock,
        reporter: Reporter<AgentEvent>,
    ) -> Self {
        Self { me, store, alarms, reporter, underway: HashMap::new(), active_since: Vec::new(), alarm: None }
    }

    pub async fn review(&mut self, config: &Config) {
        let agent = &config.agent;
        self.underway.retain(|name, _| agent.schedules.contains_key(name));
        self.active_since
            .retain(|(name, _)| agent.schedules.get(name).is_some_and(|schedule| schedule.enabled));
        self.alarm = None;
        if agent.schedules.is_empty() {
            return;
        }
        let spec = agent.clone();
        let records = self.store.transact(move |tables| {
            spec.schedules.keys().map(|name| tables.schedule(&spec.name, name)).collect()
        });
        let now = now();
        let next = match records.await {
            Ok::<Vec<_>, _>(records) => {
                let before: HashMap<_, _> = self.active_since.drain(..).collect();
                let active = agent.schedules.keys().zip(records).filter(|(_, record)| !record.paused);
                let times = active.filter_map(|(name, record)| {
                    let since = before.get(name).copied().unwrap_or(now);
                    self.active_since.push((name.clone(), since));
                    self.review_one(config, name, &record, since, now)
                });
                times.min()
            }
            Err(error) => {
                self.reporter.report(AgentEvent::StoreFailed(error));
                now.checked_add(RETRY).ok()
            }
        };
        self.active_since.shrink_to_fit();
        let me = self.me.clone();
        self.alarm = next.map(|next| self.alarms.set(next, move || tell(&me, AgentMsg::Review)));
    }

    /// Returns when to look again, unless a message will say so.
    fn review_one(
        &mut self,
        Config { fleet, agent, gates }: &Config,
        name: &str,
        record: &ScheduleRecord,
        active_since: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        if record.busy || self.underway.contains_key(name) {
            return None;
        }
        let schedule = agent.schedules.get(name)?;
        // A time well in the future was read from a clock that was wrong, and would make every run a missed one.
        let is_credible = |time: &Timestamp| time.duration_since(now).as_secs() < 60;
        let able_since = record.free_since.into_iter().chain([active_since]).filter(is_credible).max();
        let able_since = able_since.unwrap_or(Timestamp::MIN).min(now);
        let (position, action) = match decide(schedule, record.cursor.as_ref(), able_since, now) {
            Decision::WaitUntil(time) => return Some(time),
            Decision::Never => return None,
            Decision::Skip(position, Some(why)) => (position, DueAction::Skip(Skip::because(why))),
            Decision::Skip(position, None) => (position, DueAction::OnlyMoveCursor),
            Decision::Fire(position) => (position, DueAction::Run { gate_output: String::new() }),
        };
        let cursor = Cursor { timing: schedule.timing.to_string(), position };
        let run = ScheduledRun { schedule: name.to_owned(), cursor, action };
        let underway = match (&schedule.gate, &run.action) {
            (Some(command), DueAction::Run { .. }) => {
                let gate = run_gate(fleet.clone(), Workspace::of(agent), gates.clone(), command.clone());
                let report = |action: Result<_, Panicked>| {
                    let action =
                        action.unwrap_or_else(|panic| DueAction::Skip(Skip::because(panic.to_string())));
                    AgentMsg::Gated(ScheduledRun { action, ..run })
                };
                Underway::Gated { _gate: Task::run(&self.me, gate, report) }
            }
            _ => {
                self.reporter.report(AgentEvent::Due(run));
                Underway::Reported
            }
        };
        self.underway.insert(name.to_owned(), underway);
        None
    }

    /// Ends the alarm and any gate that is running.
    pub fn clear(&mut self) {
        (self.underway, self.active_since, self.alarm) = Default::default();
    }

    pub fn settled(&mut self, schedule: &str) {
        self.underway.remove(schedule);
        self.underway.shrink_to_fit();
    }
}

async fn run_gate(fleet: Arc<Fleet>, workspace: Workspace, limit: GateLimit, command: String) -> DueAction {
    let gate =
        async { Script::new(&fleet, workspace.path(), &command).run(String::new(), GATE_DEADLINE).await };
    match limit.run(gate).await {
        Ok(gate_output) => DueAction::Run { gate_output },
        Err(ScriptError::Declined(why)) => DueAction::Skip(Skip::because(format!("the gate {why}"))),
        Err(ScriptError::Broken(why)) => {
            DueAction::Skip(Skip { why: format!("the gate is broken: it {why}"), gate_is_broken: true })
        }
    }
}
