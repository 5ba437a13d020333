//! What a run's stages come to, and how the run stands.

use std::collections::HashSet;

use serde_json::Value;

use crate::job::{JobStatus, PlannedStage, RunJob};
use crate::support::condition;

/// The jobs that a stage is to have.
#[derive(Debug, PartialEq)]
pub(crate) enum Decision<'a> {
    One,
    ForEach(&'a [Value]),
    Skip(String),
    /// The output does not fit the stage, which fails the job that gave it.
    Misfit(String),
}

/// `output` is that of the run's first job, if that has completed.
pub(crate) fn decide<'a>(stage: &PlannedStage, output: Option<&'a Value>, has_failed: bool) -> Decision<'a> {
    if has_failed && !stage.runs_after_failure {
        return Decision::Skip("a job before it did not complete".into());
    }
    if let Some(path) = &stage.when
        && !output.is_some_and(|output| condition::is_true(&output.to_string(), path.split('.')))
    {
        return Decision::Skip(format!("`{path}` is not true"));
    }
    let Some(path) = &stage.for_each else { return Decision::One };
    let Some(output) = output else { return Decision::Skip("the first job has no output".into()) };
    let (agent, max) = (&stage.agent, stage.max);
    match items(output, path) {
        None => Decision::Misfit(format!(
            "the output has no list at `{path}` for the stage of {agent}; require it in `output_schema`, or give \
             the stage a `when`"
        )),
        Some([]) => Decision::Skip(format!("`{path}` is empty")),
        Some(items) if items.len() > max as usize => Decision::Misfit(format!(
            "`{path}` has {} items, and the stage of {agent} has a `max` of {max}; raise `max`, or give the list \
             a `maxItems` in `output_schema`",
            items.len()
        )),
        Some(items) => Decision::ForEach(items),
    }
}

/// The list that `path` leads to.
pub(crate) fn items<'a>(output: &'a Value, path: &str) -> Option<&'a [Value]> {
    let step = |value: &'a Value, key: &str| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?));
    Some(path.split('.').try_fold(output, step)?.as_array()?)
}

/// Marks each job that is followed by another of its step, or by one of an earlier stage. `jobs` is oldest first.
pub(crate) fn mark_superseded(jobs: &mut [RunJob]) {
    let (mut later_steps, mut earliest_later_stage) = (HashSet::new(), u32::MAX);
    for job in jobs.iter_mut().rev() {
        job.superseded = !later_steps.insert((job.stage, job.item)) || earliest_later_stage < job.stage;
        earliest_later_stage = earliest_later_stage.min(job.stage);
    }
}

/// A run has completed only if each of its steps has, and no stage was kept from starting.
pub(crate) fn status(jobs: &[RunJob], was_cancelled: bool) -> JobStatus {
    let any = |status| jobs.iter().any(|job| !job.superseded && job.status == status);
    if jobs.iter().all(|job| job.status == JobStatus::Pending) {
        JobStatus::Pending
    } else if any(JobStatus::Pending) || any(JobStatus::Running) {
        JobStatus::Running
    } else if was_cancelled {
        JobStatus::Cancelled
    } else if any(JobStatus::Failed) {
        JobStatus::Failed
    } else if any(JobStatus::Cancelled) {
        JobStatus::Cancelled
    } else {
        JobStatus::Completed
    }
}

#[cfg(test)]
mod tests {
    use drover_config::Secrets;
    use serde_json::json;

    use super::*;
    use crate::job::JobId;
    use crate::job::JobStatus::*;

    fn stage(for_each: Option<&str>, when: Option<&str>) -> PlannedStage {
        PlannedStage {
            agent: "fixer".into(),
            prompt: Secrets::default().seal(""),
            for_each: for_each.map(Into::into),
            max: 2,
            when: when.map(Into::into),
            runs_after_failure: false,
        }
    }

    /// Each job is a stage, an item and a status.
    fn run(jobs: &[(u32, u32, JobStatus)]) -> Vec<RunJob> {
        let job = |&(stage, item, status): &(u32, u32, JobStatus)| RunJob {
            id: JobId::mint(),
            parent_id: None,
            agent: "a".into(),
            item: Some(item),
            attempt: 1,
            exit_reason: None,
            cost_usd: None,
            cost_estimated: false,
            superseded: false,
            stage,
            status,
        };
        let mut jobs: Vec<_> = jobs.iter().map(job).collect();
        mark_superseded(&mut jobs);
        jobs
    }

    #[test]
    fn a_stage_goes_by_the_output() {
        let output = json!({"two": [1, 2], "three": [1, 2, 3], "none": [], "deep": [{"in": ["x"]}]});
        let decide = |for_each, when| decide(&stage(for_each, when), Some(&output), false);
        assert_eq!(decide(None, Some("two.length")), Decision::One);
        assert_eq!(decide(Some("two"), None), Decision::ForEach(&[json!(1), json!(2)]));
        assert_eq!(decide(Some("deep.0.in"), None), Decision::ForEach(&[json!("x")]));
        assert_eq!(decide(Some("none"), None), Decision::Skip("`none` is empty".into()));
        assert_eq!(decide(Some("gone"), Some("gone")), Decision::Skip("`gone` is not true".into()));
        for (path, why) in [("three", "`max` of 2"), ("gone", "no list"), ("deep.0", "no list")] {
            assert!(
                matches!(decide(Some(path), None), Decision::Misfit(said) if said.contains(why)),
                "{path}"
            );
        }
    }

    #[test]
    fn after_a_failure_only_a_stage_that_asks_for_it_runs() {
        let continues = |stage| PlannedStage { runs_after_failure: true, ..stage };
        assert_eq!(decide(&continues(stage(None, None)), None, true), Decision::One);
        for stage in [stage(None, None), continues(stage(Some("a"), None)), continues(stage(None, Some("a")))]
        {
            assert!(matches!(decide(&stage, None, true), Decision::Skip(_)));
        }
    }

    #[test]
    fn another_attempt_supersedes_its_step_and_the_stages_after_it() {
        let jobs =
            run(&[(0, 0, Completed), (1, 0, Failed), (1, 1, Completed), (2, 0, Completed), (1, 0, Pending)]);
        assert_eq!(
            jobs.iter().map(|job| job.superseded).collect::<Vec<_>>(),
            [false, true, false, true, false]
        );
    }

    #[test]
    fn a_run_stands_by_its_current_jobs() {
        for (jobs, expected) in [
            (&[(0, 0, Pending)][..], Pending),
            (&[(0, 0, Failed), (0, 0, Pending)], Running),
            (&[(0, 0, Failed), (0, 0, Completed)], Completed),
            (&[(0, 0, Completed), (1, 0, Failed), (1, 1, Cancelled), (2, 0, Completed)], Failed),
            (&[(0, 0, Completed), (1, 0, Cancelled), (1, 1, Completed)], Cancelled),
        ] {
            assert_eq!(status(&run(jobs), false), expected, "{jobs:?}");
        }
        assert_eq!(status(&run(&[(0, 0, Completed)]), true), Cancelled);
    }
}
