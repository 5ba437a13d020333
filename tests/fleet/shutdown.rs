//! Shutdown drains, then cancels, and keeps the queue.

use rustix::process::Signal;

use crate::support::*;

fn until_stopping(world: &World) {
    until("it is stopping", || (world.json(&["status"])["fleet"]["stopping"] == true).then_some(()));
}

#[test]
fn stop_outwaits_running_jobs_and_keeps_the_queue() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let (running, queued) = (world.begin("a", HOLD), world.detach("a", "SAY: later", &[]));
    let stop = world.spawn(&["stop"]);
    until_stopping(&world);
    assert_has(world.refusal(&["trigger", "a"]), "STOPPING");
    world.release();
    stop.wait().succeeds();
    assert_ended(&world.job(&running), "completed", "success");
    supervisor.wait().succeeds();
    assert_has(world.refusal(&["stop"]), "NOT_RUNNING");

    world.trigger("a", "SAY: a one-off leaves the queue alone", &[]);
    assert_eq!(world.job(&queued)["status"], "pending");
    let _supervisor = world.start();
    assert_eq!(world.ended(&queued)["summary"], "later");
}

#[test]
fn a_timeout_or_force_cancels_and_leaves_nothing() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world.agent("boxed", "").agent("host", "docker: {enabled: false}");
    for flag in ["--timeout=1", "--force"] {
        let supervisor = world.start();
        let jobs = ["boxed", "host"].map(|agent| world.begin(agent, HANG));
        world.json(&["stop", flag]);
        world.assert_nothing_left();
        jobs.iter().for_each(|id| assert_ended(&world.job(id), "cancelled", "cancelled"));
        supervisor.wait().succeeds();
    }
}

#[test]
fn a_second_signal_cancels_at_once() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let id = world.begin("a", HANG);
    supervisor.signal(Signal::TERM);
    until_stopping(&world);
    assert_eq!(world.job(&id)["status"], "running");
    supervisor.signal(Signal::INT);
    assert_has(supervisor.wait().succeeds().stderr, "job cancelled");
    assert!(world.job(&id)["durationSeconds"].as_f64().unwrap() < 30.0);
    world.assert_nothing_left();
}

#[test]
fn force_ends_a_supervisor_that_is_stuck() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    world.begin("a", HANG);
    supervisor.signal(Signal::STOP);
    world.json(&["stop", "--force"]);
    assert_eq!(supervisor.wait().code, None);
    until("its job has ended too", || world.processes().is_empty().then_some(()));
}

#[test]
fn wait_and_stop_timeout_set_how_long_jobs_get() {
    let mut world = World::new();
    world.agent("a", "");
    let start = |timeout| {
        let supervisor = world.spawn(&["start", "--stop-timeout", timeout]);
        until("it is up", || supervisor.stderr().contains("supervising").then_some(()));
        supervisor
    };
    let supervisor = start("1s");
    let id = world.begin("a", HANG);
    supervisor.signal(Signal::TERM);
    assert_has(supervisor.wait().succeeds().stderr, "running jobs have 1s to finish");
    assert_ended(&world.job(&id), "cancelled", "cancelled");

    for by_signal in [true, false] {
        let supervisor = start(if by_signal { "none" } else { "1s" });
        let id = world.begin("a", HOLD);
        let stop = if by_signal {
            supervisor.signal(Signal::TERM);
            None
        } else {
            Some(world.spawn(&["stop", "--wait"]))
        };
        until_stopping(&world);
        assert_has(world.refusal(&["trigger", "a"]), "STOPPING");
        world.release();
        stop.map(|stop| stop.wait().succeeds());
        assert_has(supervisor.wait().succeeds().stderr, "running jobs have as long as they need");
        assert_ended(&world.job(&id), "completed", "success");
        std::fs::remove_file(world.path("work/released")).unwrap();
    }
}

#[test]
fn stop_wait_fails_if_the_jobs_that_it_waits_for_are_cut_off() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let id = world.begin("a", HOLD);
    let stop = world.spawn(&["stop", "--wait"]);
    until_stopping(&world);
    drop(supervisor);
    let output = stop.wait();
    assert_eq!(output.code, Some(1));
    assert_has(output.stderr, &format!("{id} did not finish"));
}
