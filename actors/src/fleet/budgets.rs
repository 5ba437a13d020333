//! Holds jobs to their budgets: before they are queued, at their launch, and while they run.

use drover_config::Agent;
use jiff::civil::Date;

use super::State;
use crate::job::{ExitReason, JobId, Progress};
use crate::policy::budget::{self, Allowance};
use crate::store::{SpentByAgent, StoreError};
use crate::support::clock::now;
use crate::usage::Meter;

impl State {
    pub(super) fn today(&self) -> Date {
        budget::day(self.context.config(), now())
    }

    pub(super) async fn left_today(&self, agent: &Agent) -> Result<Option<Allowance>, StoreError> {
        if !budget::has_daily_limit(self.context.config(), agent) {
            return Ok(None);
        }
        Ok(budget::for_today(self.context.config(), agent, self.spent(self.today()).await?.of(&agent.name)))
    }

    /// Why the agent can have no more jobs today, if that is so.
    pub(super) async fn budget_is_spent(&self, agent: &Agent) -> Result<Option<String>, StoreError> {
        Ok(self.left_today(agent).await?.filter(Allowance::is_spent).map(|spent| spent.to_string()))
    }

    /// The estimate is stored as it grows, so that it counts whatever becomes of the job or of drover.
    pub(super) async fn metered(&mut self, id: JobId, meter: Meter) {
        let Some(job) = self.running.get(&id) else { return };
        let (day, usage, agent) = (job.day, meter.read(), job.agent.clone());
        job.probes.iter().for_each(|account| self.pauses.on_accepted(account, &agent.name));
        self.record_progress(id, Progress::Metered(usage)).await;
        let current = self.context.config().agents.get(&agent.name).unwrap_or(&agent);
        if budget::has_daily_limit(self.context.config(), current) {
            match self.spent(day).await {
                Ok(spent) => self.stop_jobs_over_budget(day, &spent),
                Err(error) => self.writer.check(Err(error)),
            }
        }
    }

    pub(super) fn overdrawn(&mut self, id: &JobId) {
        if let Some(allowance) = self.running.get(id).and_then(|job| job.allowance) {
            self.stop_job(id, ExitReason::Budget.because(allowance.to_string()), false);
        }
    }

    fn stop_jobs_over_budget(&mut self, day: Date, spent: &SpentByAgent) {
        let over = self.running.iter().filter(|(_, job)| job.day == day).filter_map(|(id, job)| {
            let agent = self.context.config().agents.get(&job.agent.name).unwrap_or(&job.agent);
            Some((
                id.clone(),
                budget::for_today(self.context.config(), agent, spent.of(&agent.name))
                    .filter(Allowance::is_spent)?,
            ))
        });
        for (id, allowance) in over.collect::<Vec<_>>() {
            self.stop_job(&id, ExitReason::Budget.because(allowance.to_string()), false);
        }
    }

    async fn spent(&self, day: Date) -> Result<SpentByAgent, StoreError> {
        self.context.store().transact(move |tables| tables.spent_by_agent(day)).await
    }
}
