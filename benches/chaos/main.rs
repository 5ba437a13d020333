//! Two runs that try to break drover's promises: one kills at random, and one has hostile agents.
//!
//! `CHAOS_SEED` picks the sequence of actions. What each one hits also depends on timing. Name a run,
//! `kills` or `hostile`, to have only that one.

mod hostile;
mod kills;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/fleet/support/mod.rs"]
mod support;

fn main() {
    let has = |wanted: &str| std::env::args().any(|argument| argument == wanted);
    if has("--list") {
        return;
    }
    let seed =
        std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().expect("CHAOS_SEED is not a number"));
    let is_full = has("--bench");
    if !has("hostile") {
        kills::run(seed, is_full);
    }
    if !has("kills") {
        hostile::run(seed, is_full);
    }
}
