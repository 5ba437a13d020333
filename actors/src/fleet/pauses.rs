//! Keeps jobs back while their credential is used up or rejected, and retries during their backoff.
//!
//! Usage limits are stored. Rejections are not, since a restart is a good moment for another try.

use drover_config::{Agent, AgentName, Fleet, Login, SealedText};
use jiff::Timestamp;

use super::context::Context;
use crate::actor::{Alarm, Panicked, Reporter, Task};
use crate::job::LaunchOptions;
use crate::policy::rejections::Rejections;
use crate::policy::usage_limit::{self, UsagePause};
use crate::store::{Delivery, StoreError};
use crate::support::clock::{now, sleep_towards};
use crate::usage::Account;

pub(crate) struct Pauses {
    events: Reporter<PauseEvent>,
    usage_limits: Vec<UsagePause>,
    rejections: Rejections,
    /// The host's login, as last read. It decides which credential an agent's jobs would get.
    login: Option<Login>,
    timer: Option<Task>,
    reading_login: Option<Task>,
    /// Rings at the next end of a backoff.
    backoff: Option<Alarm>,
}

pub(crate) enum PauseEvent {
    /// A pause may be over.
    Review,
    LoginRead(Option<Login>),
}

/// Why a job is kept back, and until when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pause {
    UsageLimit(Timestamp),
    Rejected(Timestamp),
    Backoff(Timestamp),
}

impl Pauses {
    pub fn new(events: Reporter<PauseEvent>, usage_limits: Vec<UsagePause>, login: Option<Login>) -> Self {
        Self {
            events,
            usage_limits,
            rejections: Rejections::default(),
            login,
            timer: None,
            reading_login: None,
            backoff: None,
        }
    }

    /// The pause that a queued job is under.
    pub fn of(&self, context: &Context, agent: &Agent, options: &LaunchOptions) -> Option<Pause> {
        if let Some(until) = options.retry.as_ref().and_then(|retry| retry.backoff_until(now())) {
            return Some(Pause::Backoff(until));
        }
        if self.is_empty() {
            return None;
        }
        let account = self.account(context, agent, options);
        let met = options.waited.as_ref().and_then(|waited| waited.model.as_deref());
        match usage_limit::paused_until(&self.usage_limits, agent, &account, met) {
            Some(until) => Some(Pause::UsageLimit(until)),
            None if options.unattended => {
                self.rejections.paused_until(&account, &agent.name, now()).map(Pause::Rejected)
            }
            None => None,
        }
    }

    /// Sets an alarm for the first backoff to end after `since`, which is when the latest round over `queue` began.
    pub fn watch_backoffs<'a>(
        &mut self,
        context: &Context,
        queue: impl Iterator<Item = &'a LaunchOptions>,
        since: Timestamp,
    ) {
        let ends = queue.filter_map(|options| Some(options.retry.as_ref()?.backoff.end));
        let next = ends.filter(|end| *end > since).min();
        let events = self.events.clone();
        self.backoff = next.map(|end| context.alarms().set(end, move || events.report(PauseEvent::Review)));
    }

    /// Notes a launch. Returns the rejected credential that it tries, if any.
    pub fn on_launch(
        &mut self,
        context: &Context,
        agent: &Agent,
        options: &LaunchOptions,
    ) -> Option<Account> {
        if self.rejections.is_empty() {
            return None;
        }
        let account = self.account(context, agent, options);
        let is_probe = self.rejections.on_launch(&account, &agent.name, now());
        self.set_timer();
        is_probe.then_some(account)
    }

    /// Notes that a credential which was rejected has worked for `agent`.
    pub fn on_accepted(&mut self, account: &Account, agent: &AgentName) {
        if self.rejections.lift(account, agent) {
            tracing::info!(%agent, "its credential works again");
        }
    }

    /// Notes a rejection, with the hooks that it has set off.
    pub fn on_rejected(
        &mut self,
        context: &Context,
        account: Account,
        agent: &AgentName,
        hooks: &[Delivery],
    ) {
        let actions: Vec<_> = hooks.iter().map(|hook| hook.target.action.clone()).collect();
        self.rejections.add(account, agent, &actions, now());
        self.review(context);
    }

    /// The actions of the hooks that have already told of this rejection.
    pub fn alerted(&self, account: &Account, agent: &AgentName) -> Vec<SealedText> {
        self.rejections.alerted(account, agent)
    }

    /// Adds a usage limit that has been stored.
    pub fn add_usage_limit(&mut self, context: &Context, pause: UsagePause) {
        self.usage_limits.retain(|other| (&other.account, &other.model) != (&pause.account, &pause.model));
        self.usage_limits.push(pause);
        self.review(context);
    }

    pub fn on_event(&mut self, context: &Context, event: PauseEvent) {
        match event {
            PauseEvent::Review => self.review(context),
            PauseEvent::LoginRead(login) => self.set_login(login),
        }
    }

    pub fn set_login(&mut self, login: Option<Login>) {
        self.login = login;
    }

    /// Drops the pauses that are over. While any is left, has the login read again.
    fn review(&mut self, context: &Context) {
        self.usage_limits.retain(|pause| !pause.is_over(now()));
        self.set_timer();
        if !self.is_empty() {
            let fleet = context.config().clone();
            let report = |login: Result<_, Panicked>| PauseEvent::LoginRead(login.unwrap_or_default());
            self.reading_login =
                Some(Task::blocking(&self.events, move || Login::read(&fleet.environment), report));
        }
    }

    /// Forgets the rejections, for a config that may have other credentials.
    pub fn on_reload(&mut self, context: &Context) {
        self.rejections = Rejections::default();
        self.review(context);
    }

    /// Lets every job try again.
    pub async fn clear(&mut self, context: &Context) -> Result<(), StoreError> {
        context.store().transact(|tables| tables.clear_usage_pauses()).await?;
        self.usage_limits.clear();
        self.on_reload(context);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.usage_limits.is_empty() && self.rejections.is_empty()
    }

    /// Sets the timer for the next end of a pause. It rings at least once a minute, so that a new login is noticed.
    fn set_timer(&mut self) {
        let now = now();
        let ends = self.usage_limits.iter().map(|pause| pause.probe_at).chain(self.rejections.next_try(now));
        self.timer =
            ends.min().map(|end| Task::timer(&self.events, sleep_towards(end, now), PauseEvent::Review));
    }

    fn account(&self, context: &Context, agent: &Agent, options: &LaunchOptions) -> Account {
        let backend = context.backend(agent, options.no_sandbox);
        Account::of(&backend.credential(context.config(), agent, self.login.as_ref()))
    }
}

impl Pause {
    /// The pause in words, with its end in the fleet's time zone.
    pub fn describe(self, fleet: &Fleet) -> String {
        let local = |time: Timestamp| time.to_zoned_datetime(fleet.settings.timezone.0.clone());
        match self {
            Self::UsageLimit(until) => {
                crate::policy::usage_limit::describe(until, fleet.settings.timezone.0.clone())
            }
            Self::Rejected(until) => format!(
                "its credential was rejected; one job tries again at {}, or after `drover reload`",
                local(until).strftime("%T %Z")
            ),
            Self::Backoff(until) => format!("it is a retry, and due at {}", local(until).strftime("%T %Z")),
        }
    }
}
