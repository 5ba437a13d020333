//! Credentials that the API has rejected. The unattended jobs of each agent that has met the rejection wait,
//! and take turns at trying again. Other agents go on, since the fault may lie with one agent's settings.
//!
//! None of this is stored: a restart is a good moment for another try.

use std::collections::HashMap;

use drover_config::{Agent, AgentName, Fleet, Login, SealedText};
use jiff::Timestamp;
use ractor::ActorRef;

use super::FleetMsg;
use crate::actor::Task;
use crate::launcher::Backend;
use crate::policy::backoff::Backoff;
use crate::store::Delivery;
use crate::support::clock::{now, sleep_towards};
use crate::usage::Account;

#[derive(Default)]
pub(super) struct Rejections {
    all: HashMap<Account, Rejection>,
    /// As it was at the last review.
    login: Option<Login>,
    _timer: Option<Task>,
}

struct Rejection {
    backoff: Backoff,
    /// The agents that wait, each with the actions of the hooks that have told of its failure.
    agents: HashMap<AgentName, Vec<SealedText>>,
    /// The actions that have told of any agent's failure, since the credential last worked.
    alerted: Vec<SealedText>,
}

impl Rejections {
    /// Until when the agent's unattended jobs have to wait.
    pub fn on(&self, fleet: &Fleet, agent: &Agent, backend: &'static dyn Backend) -> Option<Timestamp> {
        let rejection = self.all.get(&self.account(fleet, agent, backend)?)?;
        rejection.backoff.until(now()).filter(|_| rejection.agents.contains_key(&agent.name))
    }

    /// For a job that is being launched. Returns the rejected credential that it tries, if any.
    pub fn probe(&mut self, fleet: &Fleet, agent: &Agent, backend: &'static dyn Backend) -> Option<Account> {
        let account = self.account(fleet, agent, backend)?;
        let Rejection { backoff, agents, .. } = self.all.get_mut(&account)?;
        if agents.contains_key(&agent.name) && backoff.until(now()).is_none() {
            *backoff = backoff.next(now());
        }
        Some(account)
    }

    /// The actions that need not tell of the agent's failure.
    pub fn alerted(&self, account: &Account, agent: &AgentName) -> Vec<SealedText> {
        let Some(Rejection { agents, alerted, .. }) = self.all.get(account) else { return Vec::new() };
        agents.get(agent).into_iter().flatten().chain(alerted).cloned().collect()
    }

    /// `hooks` are those that the failure has set off.
    pub fn add(&mut self, account: Account, agent: &AgentName, hooks: &[Delivery]) {
        let first =
            || Rejection { backoff: Backoff::first(now()), agents: HashMap::new(), alerted: Vec::new() };
        let Rejection { agents, alerted, .. } = self.all.entry(account).or_insert_with(first);
        for actions in [agents.entry(agent.clone()).or_default(), alerted] {
            for Delivery { target, .. } in hooks {
                if !actions.contains(&target.action) {
                    actions.push(target.action.clone());
                }
            }
        }
    }

    /// The credential has worked for this agent. If that was one that waited, the next may try at once.
    pub fn lift(&mut self, account: &Account, agent: &AgentName) {
        let Some(rejection) = self.all.get_mut(account) else { return };
        rejection.alerted.clear();
        if rejection.agents.remove(agent).is_some() {
            tracing::info!(%agent, "its credential works again");
            rejection.backoff = rejection.backoff.cut_short();
        }
        self.all.retain(|_, rejection| !rejection.agents.is_empty());
    }

    /// Reads the login anew, and sets the timer for the next try.
    pub fn review(&mut self, fleet: &Fleet, me: &ActorRef<FleetMsg>) {
        let next = self.all.values().filter_map(|rejection| rejection.backoff.until(now())).min();
        self.login = (!self.all.is_empty()).then(|| Login::read(&fleet.environment)).flatten();
        self._timer = next.map(|next| Task::timer(me, sleep_towards(next, now()), FleetMsg::ReviewHolds));
    }

    fn account(&self, fleet: &Fleet, agent: &Agent, backend: &'static dyn Backend) -> Option<Account> {
        let chosen = || backend.credential(fleet, agent, self.login.as_ref());
        (!self.all.is_empty()).then(|| Account::of(&chosen()))
    }
}

pub(super) fn waiting_until(fleet: &Fleet, until: Timestamp) -> String {
    let until = until.to_zoned_datetime(fleet.settings.timezone.0.clone());
    format!(
        "its credential was rejected; one job tries again at {}, or after `drover reload`",
        until.strftime("%T %Z")
    )
}
