//! Breaks in the network, lost nodes and a killed supervisor.

use std::sync::MutexGuard;

use serde_json::Value;

use crate::support::*;

/// A stand-in for `claude` that holds like `HOLD_ON_NODE`.
const HOLDS: &str = "init; touch /tmp/began; until [ -e /tmp/released ]; do sleep 0.05; done; result";

/// A world whose agent `a` runs on the node that may be harmed.
fn on_victim(runtime: &str, lease: &str, keys: &str) -> Option<(World, MutexGuard<'static, ()>)> {
    let mut world = World::on_cluster(runtime)?;
    world.set_lease(lease).agent("a", &format!("docker: {{constraints: [node.hostname=={VICTIM}]}}\n{keys}"));
    let victim = world.swarm().victim();
    Some((world, victim))
}

#[track_caller]
fn assert_interrupted(world: &World, job: &Value, words: &str) {
    let job = world.ended(text(&job["id"]));
    assert_ended(&job, "failed", "interrupted");
    assert_has(&job["error"], words);
    assert_eq!(world.processes(), [], "the job has ended here before it has there");
    assert_eq!(world.log(&job).iter().filter(|line| line["subtype"] == "init").count(), 1);
}

#[test]
fn a_short_break_loses_and_repeats_nothing() {
    let Some((mut world, _victim)) = on_victim("sdk", "60s", "verify: 'true'") else { return };
    // The break outlasts the time that `claude` is given to exit after its answer.
    let count = "for n in $(seq 3000); do say $n; done";
    world.fake_claude(&format!(
        "{HOLDS}; until [ -e /tmp/cut ]; do sleep 0.05; done; {count}; sleep 7; touch /tmp/done"
    ));
    let _supervisor = world.start();
    let job = world.begin_on_node("a", "hi");
    world.in_container(&job, "touch /tmp/released");
    world.swarm().script(&["cut", VICTIM]);

    world.in_container(&job, "touch /tmp/cut; until [ -e /tmp/done ]; do sleep 0.05; done");
    world.swarm().script(&["heal", VICTIM]);

    let job = world.ended(text(&job["id"]));
    assert_ended(&job, "completed", "success");
    let said = world.log(&job).into_iter().filter(|line| line["type"] == "assistant");
    assert!(said.map(|line| text(&line["content"]).parse::<u32>().unwrap()).eq(1..=3000));
}

#[test]
fn after_a_long_break_the_job_has_stopped_and_its_session_goes_on_elsewhere() {
    let Some((mut world, _victim)) = on_victim("cli", "5s", "") else { return };
    let _supervisor = world.start();
    let job = world.begin_on_node("a", HOLD_ON_NODE);
    until("its call is logged", || {
        world.log(&job).iter().any(|line| line["type"] == "tool_use").then_some(())
    });

    world.swarm().script(&["cut", VICTIM]);
    assert_interrupted(&world, &job, "the link to node3 was down for the whole lease of 5s");
    world.swarm().script(&["heal", VICTIM]);

    world.set_lease("60s").agent("a", "").json(&["reload"]);
    let session = world.job(text(&job["id"]))["sessionId"].take();
    let next = world.trigger("a", "SAY: turn {turns}", &["--resume", text(&session)]);
    assert_eq!(next["summary"], "turn 2", "{next:#}");
    world.until_nothing_is_on_swarm();
}

#[test]
fn a_drain_a_forced_update_and_a_lost_node_each_interrupt_the_job_for_good() {
    let Some((mut world, _victim)) = on_victim("sdk", "5s", "") else { return };
    world.fake_claude(HOLDS);
    let (_supervisor, swarm) = (world.start(), world.swarm());

    let job = world.begin_on_node("a", "hi");
    swarm.docker(&["service", "update", "--force", "--detach", text(&job["containerId"])]);
    assert_interrupted(&world, &job, "the container on node3 ended while the job was running");

    let job = world.begin_on_node("a", "hi");
    swarm.docker(&["node", "update", "--availability=drain", VICTIM]);
    assert_interrupted(&world, &job, "drained");
    assert_eq!(world.json(&["nodes"])["nodes"][2]["state"], "drained");
    swarm.restore(VICTIM);

    let job = world.begin_on_node("a", "hi");
    swarm.script(&["kill", VICTIM]);
    assert_interrupted(&world, &job, "the link to node3 was down");
    swarm.restore(VICTIM);
    world.until_nothing_is_on_swarm();
}

#[test]
fn after_kill_9_the_job_ends_within_its_lease_and_the_next_start_clears_up() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let mut bystander = World::on_cluster("sdk").unwrap();
    bystander.fake_claude(HOLDS);
    world.fake_claude(HOLDS);
    let retry = "retry: {on: [interrupted], delay: 1s}";
    let (supervisor, _other) =
        (world.set_lease("5s").agent("a", retry).start(), bystander.agent("a", "").start());
    let (job, other) = (world.begin_on_node("a", "hi"), bystander.begin_on_node("a", "hi"));

    drop(supervisor);
    until("the job has ended", || world.processes().is_empty().then_some(()));
    assert_ne!(world.on_swarm(), [""; 0]);

    let _supervisor = world.set_lease("1h").start();
    assert_interrupted(&world, &job, "drover ended while the job was running");
    let retry = world.jobs().pop().unwrap();
    let [created, due] =
        ["createdAt", "retryAt"].map(|key| text(&retry[key]).parse::<jiff::Timestamp>().unwrap());
    assert_eq!(due.duration_since(created).as_secs(), 3600, "a node that is cut off may still run the job");
    world.until_nothing_is_on_swarm();
    bystander.release_on_node(&other);
    assert_ended(&bystander.ended(text(&other["id"])), "completed", "success");
}
