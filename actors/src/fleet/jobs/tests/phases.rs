//! One job on its way through the table.

use std::sync::Arc;

use drover_config::Agent;
use tokio::sync::oneshot;

use super::fixtures::{WITH_HOOK, ended, id, launch, queued, work};
use crate::fleet::jobs::active::Start;
use crate::fleet::jobs::effect::Effect;
use crate::fleet::jobs::table::JobTable;
use crate::job::{Answer, Approval, ExitReason, Outcome, Progress};
use crate::launcher::JobEvent;
use crate::policy::admission::Claim;
use crate::testing::{TestFleet, at};

const NOTHING: [&str; 0] = [];

/// A table whose only job is `job-1`.
struct OneJob(JobTable);

impl OneJob {
    fn launched(settings: &str, start: impl FnOnce(&Arc<Agent>) -> Start) -> Self {
        let agent = TestFleet::new("", &[("a", settings)]).agent("a");
        let mut table = JobTable::default();
        table.enqueue([queued(id(1), &agent)]);
        let claim = Claim { agent: agent.name.clone(), memory: 0, session: None };
        table.launch(launch(queued(id(1), &agent), &agent), claim, start(&agent));
        assert!(table.queue().is_empty());
        Self(table)
    }

    fn running(settings: &str) -> Self {
        let mut job = Self::launched(settings, |agent| Start::Cold(work(agent)));
        assert_eq!(job.effects(), ["start job-1"]);
        job
    }

    /// The standby has already reported its container.
    fn offered() -> Self {
        Self::launched("", |agent| Start::Offered {
            standby: id("standby"),
            reported: vec![JobEvent::Progress(Progress::Container("warm".into()))],
            cold_start: work(agent),
        })
    }

    fn on(&mut self, event: JobEvent) -> Vec<String> {
        self.0.on_event(&id(1), event);
        self.effects()
    }

    fn stop(&mut self, reason: ExitReason) -> Vec<String> {
        self.0.stop(&id(1), reason.because("told to stop"), false);
        self.effects()
    }

    fn effects(&mut self) -> Vec<String> {
        let describe = |effect| match effect {
            Effect::Start(guard_id, _) => format!("start {guard_id}"),
            Effect::Stop { guard_id, .. } => format!("stop {guard_id}"),
            Effect::Record(_, progress) => format!("record {progress:?}"),
            Effect::Warn(_, warning) => format!("warn {warning}"),
            Effect::AnnounceApproval(approval) => format!("ask for {}", approval.job_id),
            Effect::ReadMetadata(_) => "read metadata".into(),
            Effect::Save(_) => "save".into(),
            Effect::Finished(agent) => format!("finished {agent}"),
            Effect::Charge(..) | Effect::NoteLogin(_) | Effect::Serve(_) => "other".into(),
        };
        std::iter::from_fn(|| self.0.next_effect()).map(describe).collect()
    }

    fn outcome(&self) -> &Outcome {
        &self.0.active(&id(1)).unwrap().ending().expect("the job has not ended").outcome
    }
}

#[test]
fn a_job_keeps_its_slot_until_its_outcome_is_stored() {
    let mut job = OneJob::running(WITH_HOOK);
    assert_eq!(job.on(ended(Some(ExitReason::Success))), ["read metadata"]);
    assert!(!job.0.is_drained());

    job.0.on_metadata(&id(1), Err("bad metadata".into()));
    assert_eq!(job.effects(), ["warn bad metadata", "save"]);
    assert_eq!((job.outcome().reason(), job.0.active_count()), (ExitReason::Success, 1));
    assert!(job.0.is_drained());

    job.0.finish(&id(1));
    assert_eq!((job.effects(), job.0.active_count()), (vec!["finished a".to_owned()], 0));
}

#[test]
fn a_job_that_leaves_no_outcome_is_never_a_success() {
    let mut crashed = OneJob::running("");
    assert_eq!(crashed.on(ended(None)), ["save"]);
    assert_eq!(crashed.outcome().reason(), ExitReason::Interrupted);

    let mut stopped = OneJob::running("");
    assert_eq!(stopped.stop(ExitReason::Budget), ["stop job-1"]);
    assert_eq!(stopped.stop(ExitReason::Cancelled), ["stop job-1"]);
    stopped.on(ended(None));
    assert_eq!(stopped.outcome().reason(), ExitReason::Budget, "the first reason stands");
}

#[test]
fn a_stop_that_comes_too_late_changes_no_outcome() {
    let mut job = OneJob::running("");
    job.stop(ExitReason::Cancelled);
    job.on(ended(Some(ExitReason::Success)));
    assert_eq!(job.stop(ExitReason::Cancelled), NOTHING);
    assert_eq!(job.on(ended(Some(ExitReason::Error))), NOTHING);
    assert_eq!(job.outcome().reason(), ExitReason::Success);
}

#[test]
fn a_job_that_was_told_to_stop_does_not_wait_out_a_usage_limit() {
    let mut unstopped = OneJob::running("");
    unstopped.on(ended(Some(ExitReason::UsageLimit)));
    assert!(unstopped.outcome().could_wait());

    let mut before_its_end = OneJob::running("");
    before_its_end.stop(ExitReason::Cancelled);
    before_its_end.on(ended(Some(ExitReason::UsageLimit)));
    assert_eq!(before_its_end.outcome().reason(), ExitReason::Cancelled);

    let mut after_its_end = OneJob::running(WITH_HOOK);
    after_its_end.on(ended(Some(ExitReason::UsageLimit)));
    after_its_end.stop(ExitReason::Cancelled);
    after_its_end.0.on_metadata(&id(1), Ok(None));
    assert_eq!(after_its_end.outcome().reason(), ExitReason::Cancelled);
}

#[test]
fn what_a_standby_reports_counts_once_it_accepts() {
    let mut job = OneJob::offered();
    assert_eq!(job.0.job_of_guard(&id("standby")), Some(id(1)));
    assert_eq!(job.on(JobEvent::Progress(Progress::PeakMemory(7))), NOTHING);
    assert_eq!(job.on(JobEvent::Accepted), [r#"record Container("warm")"#, "record PeakMemory(7)"]);
    assert_eq!(job.stop(ExitReason::Cancelled), ["stop job-standby"]);
}

#[test]
fn a_job_starts_cold_if_its_standby_ends_without_accepting() {
    let mut job = OneJob::offered();
    assert_eq!(job.on(ended(Some(ExitReason::Success))), ["start job-1"]);
    assert_eq!((job.0.job_of_guard(&id("standby")), job.0.job_of_guard(&id(1))), (None, Some(id(1))));
    assert_eq!(job.0.active(&id(1)).unwrap().in_flight().container_id, None);
}

#[test]
fn a_job_that_is_stopped_before_its_standby_answers_never_starts() {
    let mut job = OneJob::offered();
    assert_eq!(job.stop(ExitReason::Cancelled), ["stop job-standby"]);
    assert_eq!(job.on(ended(Some(ExitReason::Success))), ["save"]);
    assert_eq!(job.outcome().reason(), ExitReason::Cancelled);
}

#[test]
fn an_approval_bears_the_id_of_the_job_and_is_answered_once() {
    let mut job = OneJob::offered();
    job.on(JobEvent::Accepted);
    let approval = Approval {
        id: "call".into(),
        job_id: id("standby"),
        agent: "a".into(),
        tool: "Bash".into(),
        input: ().into(),
        requested_at: at(0),
        expires_at: at(60),
    };
    let (reply, mut answer) = oneshot::channel();
    assert_eq!(job.on(JobEvent::ApprovalRequested(Box::new(approval), reply)), ["ask for job-1"]);
    assert_eq!(job.0.approvals().len(), 1);

    assert!(job.0.answer_approval("call", Answer::Approve.into()).is_ok());
    assert!(matches!(answer.try_recv().map(|signed| signed.answer), Ok(Answer::Approve)));
    assert!(job.0.answer_approval("call", Answer::Deny(None).into()).is_err());
}
