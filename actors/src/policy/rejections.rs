//! Credentials that the API has rejected. The unattended jobs of each agent that has met the rejection wait,
//! and take turns at trying again. Other agents go on, since the fault may lie with one agent's settings.

use std::collections::HashMap;

use drover_config::{AgentName, SealedText};
use jiff::Timestamp;

use super::backoff::Backoff;
use crate::usage::Account;

#[derive(Default)]
pub(crate) struct Rejections(HashMap<Account, Rejection>);

struct Rejection {
    backoff: Backoff,
    /// The agents that wait, each with the actions of the hooks that have told of its failure.
    agents: HashMap<AgentName, Vec<SealedText>>,
    /// The actions that have told of any agent's failure, since the credential last worked.
    alerted: Vec<SealedText>,
}

impl Rejections {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Until when the agent's unattended jobs have to wait.
    pub fn paused_until(&self, account: &Account, agent: &AgentName, now: Timestamp) -> Option<Timestamp> {
        let rejection = self.0.get(account).filter(|rejection| rejection.agents.contains_key(agent))?;
        rejection.backoff.until(now)
    }

    /// The nearest end of a wait.
    pub fn next_try(&self, now: Timestamp) -> Option<Timestamp> {
        self.0.values().filter_map(|rejection| rejection.backoff.until(now)).min()
    }

    /// Notes a launch. True if it tries a rejected credential, in which case the next job waits longer.
    pub fn on_launch(&mut self, account: &Account, agent: &AgentName, now: Timestamp) -> bool {
        let Some(Rejection { backoff, agents, .. }) = self.0.get_mut(account) else { return false };
        if agents.contains_key(agent) && backoff.until(now).is_none() {
            *backoff = backoff.next(now);
        }
        true
    }

    /// The actions of the hooks that need not tell of the agent's failure.
    pub fn alerted(&self, account: &Account, agent: &AgentName) -> Vec<SealedText> {
        let Some(Rejection { agents, alerted, .. }) = self.0.get(account) else { return Vec::new() };
        agents.get(agent).into_iter().flatten().chain(alerted).cloned().collect()
    }

    /// Notes a rejection. `actions` are those of the hooks that it has set off.
    pub fn add(&mut self, account: Account, agent: &AgentName, actions: &[SealedText], now: Timestamp) {
        let first =
            || Rejection { backoff: Backoff::first(now), agents: HashMap::new(), alerted: Vec::new() };
        let Rejection { agents, alerted, .. } = self.0.entry(account).or_insert_with(first);
        for known in [agents.entry(agent.clone()).or_default(), alerted] {
            for action in actions {
                if !known.contains(action) {
                    known.push(action.clone());
                }
            }
        }
    }

    /// Notes that the credential has worked. True if the agent was one that waited; the next may then try at once.
    pub fn lift(&mut self, account: &Account, agent: &AgentName) -> bool {
        let Some(rejection) = self.0.get_mut(account) else { return false };
        rejection.alerted.clear();
        let has_waited = rejection.agents.remove(agent).is_some();
        if has_waited {
            rejection.backoff = rejection.backoff.cut_short();
        }
        self.0.retain(|_, rejection| !rejection.agents.is_empty());
        has_waited
    }
}
