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

#[cfg(test)]
mod tests {
    use drover_config::Secrets;

    use super::*;
    use crate::testing::at;

    fn key() -> Account {
        Account("key".into())
    }

    /// The key has been rejected for each of `agents`, at second 0.
    fn rejected_for(agents: &[&str]) -> Rejections {
        let mut rejections = Rejections::default();
        for agent in agents {
            rejections.add(key(), &(*agent).into(), &[], at(0));
        }
        rejections
    }

    #[test]
    fn only_an_agent_that_met_the_rejection_waits_and_only_on_that_credential() {
        let rejections = rejected_for(&["a"]);
        assert_eq!(rejections.paused_until(&key(), &"a".into(), at(0)), Some(at(15)));
        assert_eq!(rejections.paused_until(&key(), &"b".into(), at(0)), None);
        assert_eq!(rejections.paused_until(&Account("other".into()), &"a".into(), at(0)), None);
        assert_eq!([14, 15].map(|second| rejections.next_try(at(second))), [Some(at(15)), None]);
    }

    #[test]
    fn one_agents_try_doubles_the_wait_for_all() {
        let mut rejections = rejected_for(&["a", "b"]);
        assert!(rejections.on_launch(&key(), &"a".into(), at(20)));
        assert_eq!(rejections.paused_until(&key(), &"b".into(), at(20)), Some(at(50)));
    }

    #[test]
    fn a_launch_during_the_wait_or_by_another_agent_does_not_lengthen_it() {
        let mut rejections = rejected_for(&["a"]);
        assert!(rejections.on_launch(&key(), &"a".into(), at(5)));
        assert_eq!(rejections.next_try(at(5)), Some(at(15)));
        assert!(rejections.on_launch(&key(), &"b".into(), at(20)));
        assert_eq!(rejections.next_try(at(20)), None);
        assert!(!rejections.on_launch(&Account("other".into()), &"a".into(), at(20)));
    }

    #[test]
    fn a_success_of_a_waiting_agent_lets_the_next_try_at_once() {
        let mut rejections = rejected_for(&["a", "b"]);
        assert!(!rejections.lift(&key(), &"bystander".into()));
        assert_eq!(rejections.paused_until(&key(), &"b".into(), at(1)), Some(at(15)));

        assert!(rejections.lift(&key(), &"a".into()));
        assert_eq!(rejections.paused_until(&key(), &"b".into(), at(1)), None);
        assert!(!rejections.is_empty());
        assert!(rejections.lift(&key(), &"b".into()));
        assert!(rejections.is_empty());
    }

    #[test]
    fn a_hook_tells_of_a_rejection_once_until_the_credential_has_worked() {
        let actions = [Secrets::default().seal("page someone")];
        let mut rejections = Rejections::default();
        rejections.add(key(), &"a".into(), &actions, at(0));
        assert_eq!(rejections.alerted(&key(), &"b".into()), actions);

        rejections.lift(&key(), &"b".into());
        assert_eq!(rejections.alerted(&key(), &"b".into()), []);
        assert_eq!(rejections.alerted(&key(), &"a".into()), actions);
    }
}
