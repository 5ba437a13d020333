//! The stages of a run: planned when it begins, and queued one after another.

use drover_config::{Fleet, OnFailure, Schedule, Stage};
use serde_json::Value;

use super::results;
use crate::job::{
    ExitReason, Failure, Job, JobId, JobStatus, LaunchOptions, Lineage, PlannedStage, QueuedJob,
    SessionChoice, configured_prompt,
};
use crate::policy::queue;
use crate::policy::run::{self, Decision};
use crate::store::{NewJob, QueryResult, Tables};
use crate::support::clock::now;
use crate::support::text::quote_as_data;

pub(crate) fn plan(fleet: &Fleet, schedule: &Schedule) -> Vec<PlannedStage> {
    let plan_one = |stage: &Stage| PlannedStage {
        agent: stage.agent.clone(),
        prompt: fleet
            .secrets
            .seal(configured_prompt(&fleet.agents[&stage.agent], stage.prompt.as_deref()).trim_end()),
        for_each: stage.for_each.clone(),
        max: stage.max,
        when: stage.when.clone(),
        runs_after_failure: stage.on_failure == OnFailure::Continue,
    };
    schedule.then.iter().map(plan_one).collect()
}

/// Why the job `id` must fail for its `output`: it is a run's first, and a stage could not be made from that. All
/// stages are tried at once, so that none is paid for in vain.
pub(crate) fn misfit(
    tables: &Tables,
    fleet: &Fleet,
    id: &JobId,
    output: &Value,
) -> QueryResult<Option<Failure>> {
    let Some(job) = tables.job(id)?.filter(|job| job.stage == 0) else { return Ok(None) };
    for stage in tables.stages(&job.run_id)? {
        let why = match run::decide(&stage, Some(output), false) {
            Decision::Misfit(why) => Some(why),
            Decision::ForEach(items) => lack_of_room(tables, fleet, &stage, items.len())?,
            Decision::One | Decision::Skip(_) => None,
        };
        if let Some(why) = why {
            return Ok(Some(ExitReason::Error.because(why)));
        }
    }
    Ok(None)
}

fn lack_of_room(
    tables: &Tables,
    fleet: &Fleet,
    stage: &PlannedStage,
    items: usize,
) -> QueryResult<Option<String>> {
    let (of_agent, total) = tables.queue_lengths(&stage.agent)?;
    let before_last_item = queue::Counts {
        of_agent: of_agent as usize + items - 1,
        total: total as usize + items - 1,
        agents_in_fleet: fleet.agents.len(),
    };
    let limits = fleet.settings.limits;
    let refusal = queue::refusal(before_last_item, limits.queue, limits.queue_per_agent);
    Ok(refusal.map(|why| {
        format!(
            "the stage of {} has no room for {items} items: {why}; raise that limit, or rerun this job later",
            stage.agent
        )
    }))
}

/// The jobs of the next stage that has any. `last` has just ended, and its stage with it.
pub(super) fn after(tables: &Tables, fleet: &Fleet, last: &Job) -> QueryResult<Vec<NewJob>> {
    let stages = tables.stages(&last.run_id)?;
    if stages.len() <= last.stage as usize {
        return Ok(Vec::new());
    }
    let mut jobs = tables.jobs_of_run(&last.run_id)?;
    jobs.retain(|job| !job.superseded);
    let has_failed = jobs.iter().any(|job| job.status != JobStatus::Completed);
    let output = tables.first_output(&last.run_id)?;
    for (number, stage) in (1..).zip(&stages).skip(last.stage as usize) {
        let job =
            |item, tag, data: &str| job_of(fleet, last, (number, stage), item, quote_as_data("", tag, data));
        match run::decide(stage, output.as_ref(), has_failed) {
            Decision::Skip(_) | Decision::Misfit(_) => {}
            Decision::ForEach(items) => {
                return Ok((0..)
                    .zip(items)
                    .map(|(at, item)| job(Some(at), "item", &as_text(item)))
                    .collect());
            }
            Decision::One => {
                jobs.retain(|job| job.stage == last.stage);
                let path = stages[..last.stage as usize].last().and_then(|before| before.for_each.as_ref());
                let items = output.as_ref().zip(path).and_then(|(output, path)| run::items(output, path));
                return Ok(vec![job(
                    None,
                    "results",
                    &results::of(tables, jobs, items.unwrap_or_default())?,
                )]);
            }
        }
    }
    Ok(Vec::new())
}

fn as_text(item: &Value) -> String {
    item.as_str().map_or_else(|| item.to_string(), Into::into)
}

fn job_of(
    fleet: &Fleet,
    parent: &Job,
    (number, stage): (u32, &PlannedStage),
    item: Option<u32>,
    data: String,
) -> NewJob {
    NewJob {
        queued: QueuedJob {
            id: JobId::mint(),
            run: parent.run_id.clone(),
            agent: stage.agent.clone(),
            schedule: parent.schedule.clone(),
            subject: None,
            options: LaunchOptions {
                verbatim: true,
                unattended: true,
                ..LaunchOptions::new(SessionChoice::Fresh)
            },
        },
        trigger_type: parent.trigger_type,
        created_at: now(),
        due_at: None,
        delivery: None,
        // The job of an agent that has been removed is stored all the same, and then cancelled.
        runtime: fleet.agents.get(&stage.agent).map_or(parent.runtime, |agent| agent.runtime),
        prompt: stage.prompt.followed_by(fleet.secrets.seal(&data)),
        idempotency_key: None,
        lineage: Some(Lineage { parent: parent.id.clone(), stage: number, item }),
        stages: None,
    }
}
