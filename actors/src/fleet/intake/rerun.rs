//! A job that repeats the request of one that has ended, in that one's run.

use drover_config::Fleet;

use crate::fleet::context::Context;
use crate::fleet::runs;
use crate::job::{Job, JobId, JobRequest, Origin, RunJob, TriggerType};
use crate::refusal::{Refusal, RefusalCode};
use crate::store::{NewJob, QueryResult, Tables};

pub(super) async fn job(context: &Context, of: JobId, request: JobRequest) -> Result<NewJob, Refusal> {
    let fleet = context.config().clone();
    context.store().transact(move |tables| prepare(tables, &fleet, &of, request)).await?
}

fn prepare(
    tables: &Tables,
    fleet: &Fleet,
    of: &JobId,
    request: JobRequest,
) -> QueryResult<Result<NewJob, Refusal>> {
    let Some(old) = tables.job(of)?.filter(|old| *old.agent == request.agent) else {
        return Ok(Err(Refusal::no_such_job(of)));
    };
    if let Some(why) = obstacle(&old, &tables.jobs_of_run(&old.run_id)?, tables.is_cancelled(&old.run_id)?) {
        return Ok(Err(RefusalCode::CannotRerun.because(why)));
    }
    let mut job = runs::another_attempt(tables, &old)?;
    let mut options = job.queued.options.as_requested();
    (options.no_sandbox, options.unattended) = (request.no_sandbox, false);
    // An imported job's options do not say whether its prompt holds text from outside.
    options.verbatim |= matches!(
        old.trigger_type,
        TriggerType::Webhook
            | TriggerType::Chat
            | TriggerType::Discord
            | TriggerType::Slack
            | TriggerType::Spawned
    );
    (job.queued.id, job.queued.options, job.created_at) = (request.id, options, request.created_at);
    job.trigger_type = if let Origin::Web = request.origin { TriggerType::Web } else { TriggerType::Manual };
    // The run begins anew, and so takes up what has been corrected in its stages.
    let schedule = old.schedule.as_ref().and_then(|name| fleet.agents.get(&old.agent)?.schedules.get(name));
    job.stages = schedule.filter(|_| old.stage == 0).map(|schedule| runs::plan(fleet, schedule));
    Ok(Ok(job))
}

/// Why `old` cannot have another attempt now. `jobs` are its run's, oldest first.
fn obstacle(old: &Job, jobs: &[RunJob], run_is_cancelled: bool) -> Option<String> {
    let is_in_the_way = |job: &&RunJob| run_is_cancelled || job.stage != old.stage || job.item == old.item;
    if let Some(RunJob { id, status, .. }) =
        jobs.iter().filter(|job| !job.status.is_final()).find(is_in_the_way)
    {
        let run = &old.run_id;
        return Some(format!(
            "{id} is still {status}; wait for it, or end the run with `drover cancel --run {run}`"
        ));
    }
    let newer = jobs.iter().skip_while(|job| job.id != old.id).find(|job| job.stage < old.stage)?;
    Some(format!(
        "{} is out of date, as {} has since rerun a stage before it; `drover job` shows what took its place",
        old.id, newer.id
    ))
}
