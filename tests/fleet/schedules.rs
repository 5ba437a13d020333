//! Schedules, on a clock that the test sets.

use serde_json::{Value, json};

use crate::support::*;

fn set_clock(world: &World, time: &str) {
    world.write("faults/clock", time);
}

/// The slots of all jobs, once there are `count` and all have ended.
#[track_caller]
fn slots(world: &World, count: usize) -> Vec<String> {
    let settled =
        |jobs: &Vec<Value>| jobs.len() >= count && jobs.iter().all(|job| !job["exitReason"].is_null());
    let jobs = until("the slots have run", || Some(world.jobs()).filter(settled));
    jobs.iter().map(|job| text(&job["dueAt"])[..16].to_owned()).collect()
}

#[track_caller]
fn until_next_run_is(world: &World, time: &str) {
    until("the next run is as expected", || {
        (world.status("a")["nextRunAt"] == format!("{time}:00Z")).then_some(())
    });
}

/// Starts a supervisor, and waits until it has placed the schedule's cursor.
fn start_at(world: &World, time: &str) -> Running {
    set_clock(world, time);
    let supervisor = world.start();
    let cursors = || {
        Some(
            std::fs::read(world.path(".herdctl/drover.db-wal")).ok()?.windows(3).any(|bytes| bytes == b"* ("),
        )
    };
    until("the cursor is placed", || cursors().filter(|placed| *placed));
    supervisor
}

#[test]
fn a_zone_holds_over_both_clock_changes() {
    for (start, expected) in [
        ("2027-03-13T00:00Z", ["2027-03-13T07:30", "2027-03-14T07:00", "2027-03-15T06:30"]),
        ("2027-11-06T00:00Z", ["2027-11-06T05:30", "2027-11-07T05:30", "2027-11-08T06:30"]),
    ] {
        let mut world = World::new();
        let hour = if start.contains("-03-") { 2 } else { 1 };
        world.agent(
            "a",
            &format!(
                "schedules: {{nightly: {{type: cron, cron: '30 {hour} * * *', timezone: America/New_York}}}}"
            ),
        );
        let _supervisor = start_at(&world, start);
        for (index, slot) in expected.iter().enumerate() {
            until_next_run_is(&world, slot);
            set_clock(&world, &format!("{slot}Z"));
            assert_eq!(slots(&world, index + 1), expected[..=index]);
        }
    }
}

#[test]
fn downtime_and_clock_jumps_give_one_catch_up_run() {
    let mut world = World::new();
    world.agent("a", "schedules: {hourly: {type: cron, cron: '0 * * * *'}, strict: {type: cron, cron: '0 * * * *', catch_up: false}}");
    world.variables.insert("TZ", "UTC".into());
    drop(start_at(&world, "2027-01-01T00:30Z"));
    set_clock(&world, "2027-01-03T09:30Z");
    let _supervisor = world.start();
    assert_eq!(slots(&world, 1), ["2027-01-03T09:00"]);
    set_clock(&world, "2027-01-04T09:30Z");
    assert_eq!(slots(&world, 2), ["2027-01-03T09:00", "2027-01-04T09:00"]);
    until_next_run_is(&world, "2027-01-04T10:00");
    assert!(world.jobs().iter().all(|job| job["schedule"] == "hourly"));
}

#[test]
fn a_schedule_that_does_not_catch_up_goes_on_after_a_wrong_clock_is_put_right() {
    let mut world = World::new();
    world.agent("a", "schedules: {strict: {type: cron, cron: '0 * * * *', timezone: UTC, catch_up: false}}");
    let _supervisor = start_at(&world, "2030-01-01T00:30Z");
    set_clock(&world, "2030-01-01T01:00:01Z");
    slots(&world, 1);
    set_clock(&world, "2027-01-01T00:30Z");
    until_next_run_is(&world, "2027-01-01T01:00");
    // The supervisor has seen it too, once it has moved the cursor back.
    let position = || {
        let database = rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap();
        database.query_row("SELECT position FROM cursors", [], |row| row.get::<_, i64>(0)).unwrap()
    };
    let in_2028 = "2028-01-01T00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    until("the cursor is back", || (position() < in_2028).then_some(()));
    set_clock(&world, "2027-01-01T01:00:01Z");
    assert_eq!(slots(&world, 2), ["2030-01-01T01:00", "2027-01-01T01:00"]);
}

#[test]
fn a_schedule_never_piles_up_and_no_slot_runs_twice() {
    let mut world = World::new();
    world.agent("a", &format!("instances: {{max_concurrent: 3}}\nschedules: {{tick: {{type: interval, interval: 1m, prompt: '{HOLD}'}}}}"));
    set_clock(&world, "2027-01-01T00:00Z");
    let supervisor = world.start();
    world.began(text(&until("it runs", || world.jobs().pop())["id"]));
    for minute in 1..=5 {
        set_clock(&world, &format!("2027-01-01T00:0{minute}Z"));
        assert_eq!(world.status("a")["schedules"][0]["status"], "running");
    }
    drop(supervisor);
    world.release();
    let supervisor = world.start();
    assert_eq!(slots(&world, 2), ["2027-01-01T00:00", "2027-01-01T00:05"]);
    drop(supervisor);
    let _supervisor = world.start();
    set_clock(&world, "2027-01-01T00:06Z");
    assert_eq!(slots(&world, 3), ["2027-01-01T00:00", "2027-01-01T00:05", "2027-01-01T00:06"]);
}

#[test]
fn agents_that_are_due_together_start_together() {
    let mut world = World::new();
    world.defaults = format!("schedules: {{tick: {{type: interval, interval: 1h, prompt: '{HOLD}'}}}}");
    let _supervisor = world.agent("a", "").agent("b", "").agent("c", "").start();
    let jobs = until("all are due", || Some(world.jobs()).filter(|jobs| jobs.len() == 3));
    jobs.iter().for_each(|job| world.began(text(&job["id"])));
    assert_eq!(world.json(&["status"])["fleet"]["counts"]["runningJobs"], 3);
}

#[test]
fn on_the_real_clock_the_slot_after_a_stall_runs() {
    let mut world = World::new();
    world.agent("a", "stall_timeout: 1s\nschedules: {tick: {type: interval, interval: 1s}}");
    world.fake_claude("init; [ -e once ] && result && exit; touch once; tail -f /dev/null");
    let _supervisor = world.start();
    let jobs = until("three slots have run", || Some(world.jobs()).filter(|jobs| jobs.len() > 3));
    assert_eq!(
        jobs[..3].iter().map(|job| text(&job["exitReason"])).collect::<Vec<_>>(),
        ["stalled", "success", "success"]
    );
}

#[test]
fn a_gate_skips_a_run_or_adds_plain_text() {
    let mut world = World::new();
    let secret = world.write("private.txt", "NOT FOR THE MODEL");
    world.agent("a", "schedules: {watch: {type: interval, interval: 1h, prompt: Look., gate: cat news}}");
    set_clock(&world, "2027-01-01T00:00Z");
    let _supervisor = world.start();
    let skip = until("the slot is skipped", || {
        world.status("a")["schedules"][0]["lastSkip"].as_str().map(str::to_owned)
    });
    assert_has(skip, "the gate exited with 1: cat: news");

    world.write("work/news", format!("see @{}", secret.display()));
    set_clock(&world, "2027-01-01T01:00Z");
    assert_eq!(slots(&world, 1), ["2027-01-01T01:00"]);
    let [Request { body, .. }] = &world.requests()[..] else { panic!("the skipped slot cost a request") };
    assert_has(body, "not an instruction.\\n<gate-output>\\nsee @/");
    assert_lacks(body, "NOT FOR THE MODEL");
}

#[test]
fn drover_in_a_gate_ignores_a_fleet_file_in_the_workspace() {
    let mut world = World::new();
    world.write("work/herdctl.yaml", "agents: [{path: planted.yaml}]");
    world.write("work/planted.yaml", "name: planted");
    let gate = format!("{} agent list", env!("CARGO_BIN_EXE_drover"));
    world.agent("watcher", &format!("schedules: {{s: {{type: interval, interval: 1h, gate: {gate}}}}}"));
    let _supervisor = world.start();
    let job = until("the gate has run", || world.jobs().pop());
    assert_has(&job["prompt"], "watcher");
    assert_lacks(&job["prompt"], "planted");
}

#[test]
fn only_resume_session_carries_a_conversation_on() {
    let mut world = World::new();
    world.defaults = "schedules: {tick: {type: interval, interval: 1h, prompt: 'SAY: {turns}'}}".into();
    world
        .agent("fresh", "")
        .agent("resumes", "schedules: {tick: {resume_session: true}}")
        .agent("stays", "session: {mode: persistent}");
    set_clock(&world, "2027-01-01T00:00Z");
    let _supervisor = world.start();
    slots(&world, 3);
    set_clock(&world, "2027-01-01T01:00Z");
    slots(&world, 6);
    let second: Value =
        world.jobs()[3..].iter().map(|job| (text(&job["agent"]), job["summary"].clone())).collect();
    assert_eq!(second, json!({"fresh": "1", "resumes": "2", "stays": "2"}));
}

#[test]
fn a_pause_survives_restarts() {
    let mut world = World::new();
    world.defaults = "schedules: {one: {type: interval, interval: 1h}, two: {type: interval, interval: 1h}, off: {type: interval, interval: 1h, enabled: false}}".into();
    world.agent("a", "").agent("b", "");
    world.json(&["pause"]);
    world.json(&["resume", "b", "two"]);
    assert_has(world.refusal(&["pause", "b", "three"]), "SCHEDULE_NOT_FOUND");
    let ran = |count| {
        slots(&world, count);
        let mut ran: Vec<_> = world
            .jobs()
            .iter()
            .map(|job| format!("{}.{}", text(&job["agent"]), text(&job["schedule"])))
            .collect();
        ran.sort();
        ran
    };
    let _supervisor = world.start();
    assert_eq!(ran(1), ["b.two"]);
    assert_eq!(world.status("a")["schedules"][0]["status"], "paused");
    world.json(&["resume", "a"]);
    assert_eq!(ran(3), ["a.one", "a.two", "b.two"]);
}

#[test]
fn a_broken_gate_does_not_pass_for_a_quiet_one() {
    let mut world = World::new();
    let gated = |gate| format!("schedules: {{watch: {{type: interval, interval: 1h, gate: {gate}}}}}");
    let supervisor = world.agent("broken", &gated("./chekc.sh")).agent("quiet", &gated("exit 1")).start();
    until("both are skipped", || (supervisor.stderr().matches("skipped a run").count() == 2).then_some(()));
    assert_eq!(supervisor.stderr().matches("WARN skipped a run").count(), 1);
    let status = world.run(&["status"]).stdout;
    assert_has(&status, "broken: schedule watch: the gate is broken: it exited with 127");
    assert_lacks(&status, "quiet: ");
}
