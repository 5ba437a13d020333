//! Cancels a whole run.

use super::finish::Finisher;
use crate::fleet::outcomes;
use crate::hooks::HookFacts;
use crate::job::{Failure, JobId, JobStatus};
use crate::refusal::{Refusal, RefusalCode};
use crate::store::Tables;

impl Finisher<'_> {
    /// Ends what is queued of the run, and stops what is active.
    pub async fn cancel_run(&mut self, run: JobId, why: Failure, force: bool) -> Result<(), Refusal> {
        let (fleet, failure) = (self.context.config().clone(), why.clone());
        let cancel = move |tables: &Tables| {
            if !tables.has_unfinished_job(&run)? {
                return Ok(Err(
                    RefusalCode::JobNotRunning.because(format!("the run {run} has already ended"))
                ));
            }
            tables.set_cancelled(&run, true)?;
            let (mut ended, mut running) = (Vec::new(), Vec::new());
            for job in tables.jobs_of_run(&run)? {
                match job.status {
                    JobStatus::Running => running.push(job.id),
                    JobStatus::Pending => {
                        let (outcome, facts) = (failure.clone().into(), HookFacts::default());
                        ended.extend(outcomes::commit(tables, &fleet, &job.id, None, outcome, facts)?);
                    }
                    _ => {}
                }
            }
            Ok(Ok((ended, running)))
        };
        self.context.store().free_reserve_if_full().await;
        let (ended, running) = self.context.store().transact(cancel).await??;
        running.iter().for_each(|id| self.jobs.stop(id, why.clone(), force));
        for committed in ended {
            self.follow_up(committed).await;
        }
        Ok(())
    }
}
