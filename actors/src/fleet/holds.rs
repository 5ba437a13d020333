//! Usage limits: a job that meets one goes back into the queue, and its credential is held until the reset.

use drover_config::{Agent, Fleet, Login, OnUsageLimit};
use jiff::Timestamp;
use ractor::ActorRef;

use super::{FleetMsg, State};
use crate::actor::Task;
use crate::job::{Event, ExitReason, JobId, Outcome, SessionChoice};
use crate::launcher::Backend;
use crate::policy::usage_limit::{UsagePause, retry_at};
use crate::store::{JobLog, StoreError, Tables};
use crate::support::clock::{now, sleep_towards};
use crate::usage::Account;

/// What a job is told in place of its prompt, which its session already holds.
pub(super) const CARRY_ON: &str = "You were stopped by a usage limit, which should now be over. Carry on with the task from where you left off.";

#[derive(Default)]
pub(crate) struct Holds {
    all: Vec<UsagePause>,
    /// As it was at the last review.
    login: Option<Login>,
    _timer: Option<Task>,
}

impl Holds {
    pub fn new(all: Vec<UsagePause>, fleet: &Fleet) -> Self {
        let login = (!all.is_empty()).then(|| Login::read(&fleet.environment)).flatten();
        Self { all, login, _timer: None }
    }

    /// The reset that the agent's jobs wait for. `met` is the model whose limit a job has met before.
    pub fn on(
        &self,
        fleet: &Fleet,
        agent: &Agent,
        backend: &'static dyn Backend,
        met: Option<&str>,
    ) -> Option<Timestamp> {
        if self.all.is_empty() || agent.on_usage_limit == OnUsageLimit::Fail {
            return None;
        }
        let account = Account::of(&backend.credential(fleet, agent, self.login.as_ref()));
        let models = [agent.claude.model.as_deref(), met];
        self.all.iter().filter(|hold| hold.applies(&account, models)).map(|hold| hold.until).max()
    }

    /// Drops the holds that are over, and sets the timer for the next.
    pub(super) fn review(&mut self, fleet: &Fleet, me: &ActorRef<FleetMsg>) {
        let now = now();
        self.all.retain(|hold| !hold.is_over(now));
        // Not an alarm: each review reads the login, which decides whose jobs are held.
        let sleep = self.all.iter().map(|hold| sleep_towards(hold.probe_at, now)).min();
        let _timer = sleep.map(|sleep| Task::timer(me, sleep, FleetMsg::ReviewHolds));
        *self = Self { _timer, ..Self::new(std::mem::take(&mut self.all), fleet) };
    }
}

impl State {
    /// Lets every job that waits for a credential try again.
    pub(super) async fn lift_holds(&mut self) -> Result<(), StoreError> {
        self.store.transact(|tables| tables.clear_usage_pauses()).await?;
        (self.holds, self.rejections) = Default::default();
        Ok(())
    }

    /// Records the hold. Returns whether the job waits it out, or else is to fail.
    pub(super) async fn wait_out(
        &mut self,
        id: &JobId,
        outcome: &Outcome,
        hold: UsagePause,
    ) -> Result<bool, StoreError> {
        let Some(job) = self.running.get(id) else { return Ok(false) };
        let mut queued = job.queued.clone();
        let waited = queued.options.waited.get_or_insert_default();
        let hold =
            UsagePause::new(hold.account, hold.model, retry_at(hold.until, waited.times, now()), now());
        waited.model.clone_from(&hold.model);
        waited.times += 1;
        waited.seconds_run += job.launched.elapsed().as_secs();
        if let Some(session) = job.claim.session {
            (waited.has_begun, queued.options.session) = (true, SessionChoice::Resume(session));
        }
        let waits =
            job.agent.on_usage_limit == OnUsageLimit::Wait && outcome.reason() == ExitReason::UsageLimit;
        let (stored, requeued, outcome) = (hold.clone(), waits.then(|| queued.clone()), outcome.clone());
        let commit = move |tables: &Tables| {
            tables.add_usage_pause(&stored)?;
            requeued.map_or(Ok(()), |job| tables.requeue_job(&job, &outcome, now()))
        };
        self.store.transact(commit).await?;
        self.holds.all.retain(|other| (&other.account, &other.model) != (&hold.account, &hold.model));
        self.holds.all.push(hold.clone());
        self.holds.review(&self.config, &self.me);
        if waits {
            let why = waiting_until(&self.config, hold.until);
            tracing::warn!(agent = %queued.agent, job = %id, "{why}");
            let notice = Event::notice(format!("{why}; the job will then carry on in its session"));
            let _ = JobLog::open(&self.state, id, Default::default()).and_then(|log| log.append([notice]));
            self.running.remove(id);
            self.queue.push_front(queued);
        }
        Ok(waits)
    }
}

pub(super) fn waiting_until(fleet: &Fleet, until: Timestamp) -> String {
    let until = until.to_zoned_datetime(fleet.settings.timezone.0.clone());
    format!("the subscription's usage limit is reached until {}", until.strftime("%F %T %Z"))
}
