//! Four runs that try to break drover's promises: three kill at random, and one has hostile agents.
//!
//! `CHAOS_SEED` picks the sequence of actions. What each one hits also depends on timing. Name a run,
//! `kills`, `pipelines`, `cluster` or `hostile`, to have only that one.

mod cluster;
mod hostile;
mod kills;
mod pipelines;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/fleet/support/mod.rs"]
mod support;

/// Takes the seed, and whether to go to the full length.
type Run = fn(u64, bool);

const RUNS: [(&str, Run); 4] = [
    ("kills", kills::run),
    ("pipelines", pipelines::run),
    ("cluster", cluster::run),
    ("hostile", hostile::run),
];

fn main() {
    let has = |wanted: &str| std::env::args().any(|argument| argument == wanted);
    if has("--list") {
        return;
    }
    let seed =
        std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is not a number"));
    let is_full = has("--bench");
    let names_one = RUNS.iter().any(|(name, _)| has(name));
    for (_, run) in RUNS.iter().filter(|(name, _)| !names_one || has(name)) {
        run(seed, is_full);
    }
}
