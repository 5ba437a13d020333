//! The decisions that the actors act on, as pure functions: facts and the time in, a decision and its
//! reason out.

pub(crate) mod admission;
pub(crate) mod backoff;
pub(crate) mod budget;
pub(crate) mod clock;
pub(crate) mod containers;
pub(crate) mod egress;
pub(crate) mod queue;
pub(crate) mod restart;
pub(crate) mod schedule;
pub(crate) mod session;
pub(crate) mod usage_limit;

/// The same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        cases: 128,
        ..Default::default()
    }
}
