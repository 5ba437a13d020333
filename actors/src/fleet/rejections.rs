//! Credentials that the API has rejected. Unattended jobs on one wait, and take turns at trying it again.
//!
//! None of this is stored: a restart is a good moment for another try.

use std::collections::HashMap;

use drover_config::{Agent, Fleet, Login, SealedText};
use jiff::Timestamp;
use ractor::ActorRef;

use super::FleetMsg;
use crate::job::Place;
use crate::policy::backoff::Backoff;
use crate::policy::usage_limit::Account;
use crate::runtime::credential;
use crate::store::Delivery;
use crate::support::{Task, now, sleep_towards};

#[derive(Default)]
pub(super) struct Rejections {
    all: HashMap<Account, Rejection>,
    /// As it was at the last review.
    login: Option<Login>,
    _timer: Option<Task>,
}

struct Rejection {
    backoff: Backoff,
    /// The actions of the hooks that have told of it.
    alerted: Vec<SealedText>,
}

impl Rejections {
    /// Until when the agent's unattended jobs have to wait.
    pub fn on(&self, fleet: &Fleet, agent: &Agent, place: Place) -> Option<Timestamp> {
        self.all.get(&self.account(fleet, agent, place)?)?.backoff.until(now())
    }

    /// For a job that is being launched. Returns the rejected credential that it tries, if any.
    pub fn probe(&mut self, fleet: &Fleet, agent: &Agent, place: Place) -> Option<Account> {
        let account = self.account(fleet, agent, place)?;
        let backoff = &mut self.all.get_mut(&account)?.backoff;
        if backoff.until(now()).is_none() {
            *backoff = backoff.next(now());
        }
        Some(account)
    }

    pub fn alerted(&self, account: &Account) -> Vec<SealedText> {
        self.all.get(account).map(|rejection| rejection.alerted.clone()).unwrap_or_default()
    }

    /// `hooks` are those that the failure has set off.
    pub fn add(&mut self, account: Account, hooks: &[Delivery]) {
        let first = || Rejection { backoff: Backoff::first(now()), alerted: Vec::new() };
        let alerted = &mut self.all.entry(account).or_insert_with(first).alerted;
        for Delivery { parcel, .. } in hooks {
            if !alerted.contains(&parcel.action) {
                alerted.push(parcel.action.clone());
            }
        }
    }

    pub fn lift(&mut self, account: &Account) {
        if self.all.remove(account).is_some() {
            tracing::info!("a credential that was rejected works again");
        }
    }

    /// Reads the login anew, and sets the timer for the next try.
    pub fn review(&mut self, fleet: &Fleet, me: &ActorRef<FleetMsg>) {
        let next = self.all.values().filter_map(|rejection| rejection.backoff.until(now())).min();
        self.login = (!self.all.is_empty()).then(|| Login::read(&fleet.environment)).flatten();
        self._timer = next.map(|next| Task::timer(me, sleep_towards(next, now()), FleetMsg::ReviewHolds));
    }

    fn account(&self, fleet: &Fleet, agent: &Agent, place: Place) -> Option<Account> {
        let chosen = || credential::choose(fleet, agent, place, self.login.as_ref());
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
