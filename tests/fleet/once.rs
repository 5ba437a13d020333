//! An accepted job runs exactly once, as it was submitted.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_job_that_removes_the_state_directory_is_not_submitted_again() {
    for is_supervised in [false, true] {
        let mut world = World::new();
        world.agent("a", "").fake_claude("init; echo ran >> ../ran; rm -r ../.herdctl; result");
        let _supervisor = is_supervised.then(|| world.start());
        assert_has(world.refusal(&["trigger", "a"]), "was removed or replaced");
        assert_eq!(world.read("ran"), "ran\n");
    }
}

#[test]
fn a_trigger_does_not_submit_a_job_again_that_the_next_owner_has_forgotten() {
    let mut world = World::new();
    world.agent("a", "").fake_claude("init; echo ran >> ../ran; tail -f /dev/null");
    let supervisor = world.start();
    let trigger = world.spawn(&["trigger", "a"]);
    until("it runs", || (world.read("ran") == "ran\n").then_some(()));
    trigger.signal(Signal::STOP);
    drop(supervisor);
    assert_eq!(world.json(&["prune", "--keep=0"])["jobs"].as_array().unwrap().len(), 1);
    trigger.signal(Signal::CONT);
    let output = trigger.wait();
    assert_has(&output.stderr, "it is not run again");
    assert_eq!((output.code, world.read("ran")), (Some(1), "ran\n".into()));
}

#[test]
fn the_queue_moves_on_behind_jobs_that_fail_at_launch() {
    // Its cost is stated only at its end, so that the others are accepted first.
    let usage = r#""total_cost_usd":1,"modelUsage":{"m":{"costUSD":1}}"#;
    let mut world = World::new();
    world.agent("a", "budget: {per_day_usd: 0.5}").fake_claude(&format!(
        r#"init; until [ -e released ]; do sleep 0.05; done; echo '{{"type":"result","subtype":"success",{usage}}}'"#
    ));
    let _supervisor = world.start();
    let jobs = [(); 5].map(|()| world.detach("a", "hi", &["--fresh"]));
    world.release();
    jobs[1..].iter().for_each(|id| assert_ended(&world.ended(id), "failed", "budget"));
}

#[test]
fn a_queued_prompt_keeps_the_secret_that_it_held_or_fails() {
    let mut world = World::new();
    world.write(".env", "DB_TOKEN=staging-1");
    let supervisor = world.agent("a", "").agent("b", "").start();
    let [_, queued] =
        [world.begin("a", HOLD), world.detach("a", "RUN: echo staging-1 > wiped", &["--fresh"])];
    let [_, later] = [world.begin("b", HANG), world.detach("b", "RUN: echo staging-1 > wiped", &["--fresh"])];
    world.write(".env", "DB_TOKEN=production-1");
    world.json(&["reload"]);
    world.release();
    assert_lacks(serde_json::json!(world.log(&world.ended(&queued))), "staging-1");
    assert_eq!(world.read("work/wiped"), "staging-1\n");

    let healthy = world.detach("b", "SAY: hi", &["--fresh"]);
    drop(supervisor);
    let _supervisor = world.start();
    assert_has(&world.ended(&later)["error"], "DB_TOKEN, which has changed");
    assert_ended(&world.ended(&healthy), "completed", "success");
    assert_eq!(world.read("work/wiped"), "staging-1\n");
}

#[test]
fn a_copy_of_a_running_fleet_leaves_the_original_alone() {
    let mut world = World::new();
    world.sandboxed = has_docker();
    let _supervisor = world.agent("host", "docker: {enabled: false}").agent("boxed", "").start();
    let running = ["host", "boxed"].map(|agent| world.begin(agent, HOLD));
    let copy = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").arg("-a").arg(world.path(".")).arg(copy.path()).status().unwrap().success());
    world.json(&["pause", "--config", copy.path().to_str().unwrap()]);
    world.release();
    running.iter().for_each(|id| assert_ended(&world.ended(id), "completed", "success"));
}

#[test]
fn a_copy_of_a_running_fleet_leaves_the_originals_queue_and_hooks_to_it() {
    let mut world = World::new();
    let hook = format!("{{type: shell, command: 'cat >> {}'}}", world.path("payloads").display());
    world.agent("a", &format!("hooks: {{after_run: [{hook}]}}"));
    let _supervisor = world.start();
    let jobs = [world.begin("a", HOLD), world.detach("a", "SAY: hi", &["--fresh"])];
    let copy = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").arg("-a").arg(world.path(".")).arg(copy.path()).status().unwrap().success());
    let in_copy = |args: &[&str]| world.json(&[args, &["--config", copy.path().to_str().unwrap()]].concat());
    in_copy(&["trigger", "a", "--fresh", "-p", "SAY: hi"]);
    for id in &jobs {
        assert_has(&in_copy(&["job", id])["job"]["error"], "is a copy");
        assert_lacks(world.read("payloads"), id);
    }
    world.release();
    jobs.iter().for_each(|id| assert_ended(&world.ended(id), "completed", "success"));
}

#[test]
fn a_job_that_a_supervisor_has_accepted_is_not_run_with_its_triggers_environment() {
    let mut world = World::new();
    world.variables.insert("TARGET", "staging".into());
    let supervisor = world.agent("a", "").start();
    world.begin("a", HANG);
    let trigger = Running::new(
        world
            .command(&["trigger", "a", "--fresh", "-p", "RUN: echo $TARGET\nSAY: {output}"])
            .env("TARGET", "production"),
    );
    let id = until("it is queued", || Some(world.jobs().get(1)?["id"].clone()));
    drop(supervisor);
    assert_has(trigger.wait().stderr, "stays queued");
    let _supervisor = world.start();
    assert_eq!(world.ended(text(&id))["summary"], "staging");
}

#[test]
fn a_fleet_that_has_moved_keeps_its_containers_from_one_in_its_old_place() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let failed =
        world.agent("a", "docker: {keep: failed, max_containers: 1}").trigger("a", "STATUS: 400", &[]);
    let (kept, moved) = (text(&failed["containerId"]), "--state=moved");
    fs::rename(world.path(".herdctl"), world.path("moved")).unwrap();
    assert_has(world.json(&["containers", moved]), kept);

    world.trigger("a", "STATUS: 400", &[]);
    assert_lacks(world.json(&["containers"]), kept);
    assert_has(world.json(&["containers", moved]), kept);
    world.trigger("a", "STATUS: 400", &[moved]);
    assert_eq!(world.containers(true).len(), 2);
    assert_lacks(world.containers(true).concat(), kept);
}

#[test]
fn an_idle_container_whose_actor_crashes_is_reported_and_blocks_no_stop() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let supervisor = world.agent("a", "docker: {ephemeral: false}").start();
    world.trigger("a", "SAY: hi", &[]);
    assert_eq!(world.status("a")["idleContainers"].as_array().unwrap().len(), 1);
    world.write("faults/container.a", "panic");
    until("it is gone", || world.status("a")["idleContainers"].get(0).is_none().then_some(()));
    assert_has(supervisor.stderr(), "ContainerActor crashed");
    supervisor.signal(Signal::TERM);
    supervisor.wait().succeeds();
}

#[test]
fn a_job_can_follow_one_that_has_no_session_yet() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "instances: {max_concurrent: 2}").start();
    let blockers = [(); 2].map(|()| world.begin("a", HOLD));
    let [first, doomed] = [(); 2].map(|()| world.detach("a", "SAY: turn {turns}", &["--fresh"]));
    let followers =
        [&first, &first, &doomed].map(|id| world.detach("a", "SAY: turn {turns}", &["--resume", id]));
    assert_has(world.status("a"), &format!("it follows {first}"));
    world.json(&["cancel", &doomed]);
    world.release();
    blockers.iter().for_each(|id| drop(world.ended(id)));
    let [second, third, orphan] = followers.map(|id| world.ended(&id));
    assert_eq!([&second["summary"], &third["summary"]], ["turn 2", "turn 3"]);
    assert_has(&orphan["error"], &format!("{doomed} has no session"));
}
