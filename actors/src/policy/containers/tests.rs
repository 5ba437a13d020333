use std::num::NonZeroU32;
use std::time::Duration;

use proptest::prelude::*;

use super::Disposal::Remove;
use super::*;
use crate::testing::{TestFleet, at, seeded};

const REUSED: &str = "ephemeral: false, idle_timeout: 1m";
const MINUTE: Duration = Duration::from_secs(60);

fn agent(docker: &str) -> Agent {
    let test = TestFleet::new(&format!("defaults: {{docker: {{enabled: true, {docker}}}}}"), &[("a", "")]);
    Agent::clone(&test.agent("a"))
}

#[test]
fn a_job_reuses_the_container_that_was_used_last() {
    let now = Instant::now();
    let idle = [("old", now), ("new", now + MINUTE * 2), ("middle", now + MINUTE)];
    assert_eq!(for_job(idle), (ForJob::Reuse("new"), Reason::UsedLast));
    assert_eq!(for_job::<&str>([]), (ForJob::Create, Reason::NoneIdle));
}

#[test]
fn only_a_clean_success_leaves_its_container_for_the_next_job() {
    let spec = agent(REUSED).docker;
    assert_eq!(after_job(&spec, ExitReason::Success, true), (AfterJob::Idle, Reason::Clean));
    assert_eq!(after_job(&spec, ExitReason::Success, false), (AfterJob::Dispose(Remove), Reason::NotClean));
    let kept = (AfterJob::Dispose(Disposal::Keep), Reason::JobIncomplete);
    assert_eq!(after_job(&spec, ExitReason::Timeout, true), kept);
}

#[test]
fn a_job_waits_for_its_ephemeral_container_to_go_only_if_that_matters() {
    let after = |docker| after_job(&agent(docker).docker, ExitReason::Success, true);
    assert_eq!(after("ephemeral: true").0, AfterJob::Idle);
    assert_eq!(after("ephemeral: true, keep: all"), (AfterJob::Dispose(Disposal::Keep), Reason::Ephemeral));
    assert_eq!(after("ephemeral: true, ports: ['8080:80']"), (AfterJob::Dispose(Remove), Reason::Ephemeral));
}

#[test]
fn keep_decides_by_how_the_job_ended() {
    use ExitReason::{Cancelled, Error, Interrupted, Success, UsageLimit};
    let kept = |keep| {
        let exits = [Success, Error, Cancelled, Interrupted, UsageLimit];
        exits.into_iter().filter(|exit| disposal(keep, *exit) == Disposal::Keep).collect::<Vec<_>>()
    };
    assert_eq!(kept(Keep::None), []);
    assert_eq!(kept(Keep::Failed), [Error]);
    assert_eq!(kept(Keep::All), [Success, Error, Cancelled]);
}

#[test]
fn a_defective_container_is_disposed_of_as_after_a_success() {
    assert_eq!(when_defective(&agent(REUSED).docker, Defect::Stopped), (Remove, Reason::Stopped));
    let keeps_all = agent("keep: all").docker;
    assert_eq!(when_defective(&keeps_all, Defect::Outdated), (Disposal::Keep, Reason::Outdated));
}

#[test]
fn an_idle_container_waits_until_its_idle_timeout() {
    let (agent, since) = (agent(REUSED), Instant::now());
    let after = |idle| while_idle(&agent, Some(&agent), since, false, since + idle);
    let waits = (WhileIdle::WaitUntil(since + MINUTE), Reason::WithinIdleTimeout);
    assert_eq!(after(MINUTE - Duration::from_millis(1)), waits);
    assert_eq!(after(MINUTE), (WhileIdle::Dispose(Remove), Reason::IdleTimeout));
}

#[test]
fn an_idle_container_goes_early_if_no_job_can_use_it_or_its_memory_is_needed() {
    let now = Instant::now();
    let removed = |reason| (WhileIdle::Dispose(Remove), reason);
    let made_for = agent(REUSED);
    let decide = |change: fn(&mut Agent), is_evicted| {
        let mut current = made_for.clone();
        change(&mut current);
        while_idle(&made_for, Some(&current), now, is_evicted, now)
    };
    assert_eq!(decide(|_| {}, true), removed(Reason::Evicted));
    assert_eq!(decide(|agent| agent.docker.memory.0 *= 2, false), removed(Reason::Outdated));
    assert_eq!(decide(|agent| agent.working_directory.push("other"), false), removed(Reason::Outdated));
    assert_eq!(decide(|agent| agent.claude.model = Some("opus".into()), false).1, Reason::WithinIdleTimeout);
    assert_eq!(while_idle(&made_for, None, now, false, now), removed(Reason::WindingDown));

    let ephemeral = agent("ephemeral: true");
    assert_eq!(while_idle(&ephemeral, Some(&ephemeral), now, false, now), removed(Reason::Ephemeral));
}

#[test]
fn the_max_count_removes_exactly_the_oldest() {
    let spec = agent(REUSED).docker;
    proptest!(seeded(), |(max in 1..6u32, created in prop::collection::vec(prop::option::of(0..20i64), 0..12))| {
        let mut spec = spec.clone();
        spec.max_containers = NonZeroU32::new(max).unwrap();
        let (mut removed, reason) = surplus(&spec, created.iter().map(|second| (*second, second.map(at))).collect());

        // A container of unknown age counts as the oldest.
        let mut oldest = created.clone();
        oldest.sort();
        oldest.truncate(created.len().saturating_sub(max as usize));
        removed.sort();
        prop_assert_eq!((removed, reason), (oldest, Reason::OverMaxCount(max)));
    });
}
