//! What drover adds to a job, and how it scales. Each figure stands beside its baseline from the same run.
//!
//! `cargo bench --bench overhead -- [NAME…]` runs the named groups, or all of them.

mod checkout;
mod cluster;
mod fleets;
mod jobs;
mod measure;
mod reading;
mod scale;
mod simulated;
#[path = "../../tests/fleet/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
mod support;
mod volume;

const GROUPS: [(&str, fn()); 19] = [
    ("host", jobs::on_the_host),
    ("containers", jobs::in_containers),
    ("tools", jobs::with_many_tool_calls),
    ("checkout", checkout::warm_checkout),
    ("agents", scale::idle_agents),
    ("memory", scale::memory_in_use),
    ("queue", scale::long_queue),
    ("due", scale::due_together),
    ("stage", scale::wide_stage),
    ("history", scale::long_history),
    ("status", reading::status_of_many),
    ("search", reading::search),
    ("followers", reading::idle_followers),
    ("prompts", reading::large_prompts),
    ("writes", reading::prompt_writes),
    ("output", volume::much_output),
    ("soak", volume::many_jobs),
    ("cluster", cluster::one_job),
    ("workers", cluster::many_jobs),
];

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!("| Measure | drover | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|");
    for (_, run) in
        GROUPS.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|wanted| wanted == name))
    {
        run();
    }
}
