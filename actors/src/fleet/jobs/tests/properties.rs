//! What holds for every job, whatever happens and in whatever order.

use std::sync::{Arc, LazyLock};

use drover_config::Agent;
use proptest::prelude::*;
use proptest::sample::select;

use super::fixtures::WITH_HOOK;
use super::simulation::{Action, CAPACITY, Simulation, StartKind, Wanted};
use crate::job::{ExitReason, JobId, QueuedJob};
use crate::policy::admission::Claim;
use crate::testing::{TestFleet, seeded};

static AGENTS: LazyLock<Vec<Arc<Agent>>> = LazyLock::new(|| {
    let agents = [("one", ""), ("two", "instances: {max_concurrent: 2}"), ("hooked", WITH_HOOK)];
    TestFleet::new("", &agents).fleet.agents.values().cloned().collect()
});

fn submission() -> impl Strategy<Value = Action> {
    use StartKind::{Cold, FailsEarly, FailsLate, Offered};
    let memory = select(vec![0, 0, 2, 3, 6, CAPACITY.memory, CAPACITY.memory + 1]);
    let session = prop_oneof![
        3 => Just(Wanted::Fresh),
        2 => (0..2u8).prop_map(Wanted::Session),
        1 => any::<usize>().prop_map(Wanted::ThatOfJob),
    ];
    let start = select(vec![Cold, Cold, Cold, Offered, Offered, FailsLate, FailsEarly]);
    let subject = select(vec![None, None, Some(0), Some(1)]);
    (any::<usize>(), memory, session, subject, start).prop_map(|(agent, memory, session, subject, start)| {
        Action::Submit { agent, memory, session, subject, start }
    })
}

fn action() -> impl Strategy<Value = Action> {
    let index = any::<usize>;
    let end = prop::option::of(select(vec![ExitReason::Success, ExitReason::Error, ExitReason::UsageLimit]));
    prop_oneof![
        10 => submission(),
        3 => index().prop_map(Action::Cancel),
        3 => index().prop_map(Action::StandbyAccepts),
        8 => (index(), end).prop_map(|(index, reason)| Action::ProcessEnds(index, reason)),
        3 => index().prop_map(Action::MetadataIsRead),
        1 => index().prop_map(Action::AgentCrashesOrReturns),
        1 => Just(Action::StoreFailsOrReturns),
    ]
}

/// Takes `actions`, and then lets the fleet come to rest. `check` is called after each step.
fn simulate(actions: Vec<Action>, check: impl Fn(&Simulation)) -> Simulation {
    let mut fleet = Simulation::new(AGENTS.clone());
    let mut actions = actions.into_iter();
    while let Some(action) = actions.next().or_else(|| fleet.way_to_rest()) {
        fleet.step(action);
        check(&fleet);
    }
    fleet
}

/// Which limit `claim` would exceed beside `others`. It restates the rules, and shares no code with admission.
fn exceeded_limit(fleet: &Simulation, claim: &Claim, others: &[&Claim]) -> Option<&'static str> {
    let of_its_agent = others.iter().filter(|other| other.agent == claim.agent).count();
    if of_its_agent as u32 >= fleet.agent(&claim.agent).instances.max_concurrent.get() {
        Some("agent")
    } else if claim.session.is_some() && others.iter().any(|other| other.session == claim.session) {
        Some("session")
    } else if others.len() as u32 >= CAPACITY.jobs {
        Some("fleet")
    } else if others.iter().map(|other| other.memory).sum::<u64>() + claim.memory > CAPACITY.memory {
        Some("memory")
    } else {
        None
    }
}

fn assert_no_limit_is_exceeded(fleet: &Simulation) {
    let active: Vec<_> = fleet.table.claims().collect();
    for (index, claim) in active.iter().enumerate() {
        assert_eq!(exceeded_limit(fleet, claim, &active[..index]), None, "{active:?}");
    }
}

/// Whether a job that was accepted earlier has the same agent and subject, and has not finished.
fn is_behind_its_subject(fleet: &Simulation, job: &QueuedJob) -> bool {
    let place = |id: &JobId| fleet.jobs.iter().position(|job| job.id == *id);
    let active = fleet.table.all_active().map(|job| &job.launch().queued);
    active.chain(fleet.table.queue().iter()).any(|other| {
        job.subject.is_some()
            && (&other.agent, &other.subject) == (&job.agent, &job.subject)
            && place(&other.id) < place(&job.id)
    })
}

fn assert_none_waits_while_it_could_run(fleet: &Simulation) {
    if fleet.store_is_down {
        return;
    }
    let active: Vec<_> = fleet.table.claims().collect();
    // The oldest job that waits for memory keeps newer ones from the memory, and from its agent's slots.
    let mut waits_for_memory = None;
    for job in fleet.table.queue().iter() {
        let follows = job.options.follows.as_ref();
        if fleet.agents_down.contains(&job.agent) || follows.is_some_and(|it| fleet.table.contains(&it.job)) {
            continue;
        }
        if is_behind_its_subject(fleet, job) {
            continue;
        }
        let memory = fleet.history(&job.id).memory;
        let claim = Claim { agent: job.agent.clone(), memory, session: job.options.session.required() };
        let limit = exceeded_limit(fleet, &claim, &active);
        let is_behind = waits_for_memory.is_some_and(|agent| memory > 0 || agent == &job.agent);
        assert!(limit.is_some() || is_behind, "{} waits beside {active:?}", job.id);
        if limit == Some("memory") {
            waits_for_memory.get_or_insert(&job.agent);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_accepted_job_gets_one_outcome(actions in prop::collection::vec(action(), 0..150)) {
        let fleet = simulate(actions, |_| {});
        for job in &fleet.jobs {
            prop_assert_eq!((job.outcomes.len(), job.waiters_answered), (1, 1), "{}", job.id);
            prop_assert!(job.runs <= job.usage_waits + 1, "{} ran twice", job.id);
            prop_assert_eq!(job.outcomes[0] == ExitReason::Success, job.succeeded, "{}", job.id);
            prop_assert!(!fleet.table.contains(&job.id));
        }
    }

    #[test]
    fn no_job_waits_while_it_could_run(actions in prop::collection::vec(action(), 0..150)) {
        simulate(actions, assert_none_waits_while_it_could_run);
    }

    #[test]
    fn the_jobs_of_a_subject_run_one_at_a_time_and_in_order(actions in prop::collection::vec(action(), 0..150)) {
        simulate(actions, |fleet| {
            assert!(fleet.table.all_active().all(|job| !is_behind_its_subject(fleet, &job.launch().queued)));
        });
    }

    #[test]
    fn no_limit_is_exceeded(actions in prop::collection::vec(action(), 0..150)) {
        simulate(actions, assert_no_limit_is_exceeded);
    }
}
