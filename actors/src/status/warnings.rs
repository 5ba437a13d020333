//! What weakens an agent's sandbox, or stands in the way of its next job, in words.

use std::collections::HashMap;
use std::time::Duration;

use drover_config::AgentName;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::report::{AgentStatus, Warning};
use super::work_source::PollStatus;
use crate::chat::ChatStatus;
use crate::policy::usage_limit;

/// How many of its agents a warning names.
const AGENTS_NAMED: usize = 3;

impl AgentStatus {
    pub fn warnings(&self) -> Vec<String> {
        let payment = &self.payment;
        let obstacle =
            payment.obstacle.clone().filter(|obstacle| self.error_message.as_ref() != Some(obstacle));
        let mut lines = standing(&self.sandbox_warnings, obstacle, payment.auth_reason.as_deref());
        for schedule in self.schedules.iter().filter(|schedule| schedule.gate_is_broken) {
            lines.extend(schedule.last_skip.iter().map(|why| broken_gate(&schedule.name, why)));
        }
        lines.extend(self.work_source.iter().flat_map(|source| of_poll(&source.repo, &source.poll)));
        lines.extend(self.chat.iter().flat_map(ChatStatus::problems));
        lines.extend(payment.usage_limit_until.filter(|_| self.waiting.is_empty()).map(usage_limit));
        lines
    }
}

/// Those that come from the config and the machine, and not from anything that has happened.
pub(super) fn standing(sandbox: &[String], obstacle: Option<String>, no_broker: Option<&str>) -> Vec<String> {
    let no_broker = no_broker.map(|why| format!("no broker, so the credential is in its environment: {why}"));
    let weakened = sandbox.iter().map(|warning| format!("weakened sandbox: {warning}"));
    obstacle.into_iter().chain(weakened).chain(no_broker).collect()
}

pub(super) fn broken_gate(schedule: &str, why: &str) -> String {
    format!("schedule {schedule}: {why}")
}

pub(super) fn of_poll(repo: &str, poll: &PollStatus) -> Vec<String> {
    let next = poll.next_poll_at.map(|time| {
        let seconds = time.duration_since(Timestamp::now()).as_secs().max(0).unsigned_abs();
        format!(" (next try in {})", humantime::format_duration(Duration::from_secs(seconds)))
    });
    let error =
        poll.error.as_ref().map(|why| format!("cannot poll {repo}{}: {why}", next.unwrap_or_default()));
    error.into_iter().chain(poll.notes.iter().cloned()).collect()
}

pub(super) fn usage_limit(until: Timestamp) -> String {
    usage_limit::describe(until, TimeZone::system())
}

/// Makes one warning of the messages that read the same, in the order in which they first come.
pub(super) fn group<'a>(messages: impl Iterator<Item = (&'a AgentName, String)>) -> Vec<Warning> {
    let (mut warnings, mut places) = (Vec::<Warning>::new(), HashMap::new());
    for (agent, message) in messages {
        let place = *places.entry(message).or_insert_with_key(|message| {
            warnings.push(Warning::of_fleet(message.clone()));
            warnings.len() - 1
        });
        let warning = &mut warnings[place];
        warning.agent_count += 1;
        warning.agents.extend((warning.agent_count <= AGENTS_NAMED).then(|| agent.clone()));
    }
    warnings
}

impl Warning {
    pub(super) fn of_fleet(message: String) -> Self {
        Self { message, agents: Vec::new(), agent_count: 0 }
    }
}
