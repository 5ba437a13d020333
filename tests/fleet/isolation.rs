//! Whatever an agent controls can fail only its own job.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const RECORD: &str = "{type: shell, command: 'cat > ../payload', when: metadata.alert}";

fn nested(depth: usize) -> String {
    format!("{}{}", "[".repeat(depth), "]".repeat(depth))
}

/// Its `claude` prints the file `work/lines`, and then a result, unless the agent's model is `healthy`.
fn with_forger(mut world: World, keys: &str) -> World {
    world.agent("a", keys).agent("b", "model: healthy");
    world.fake_claude("init; [[ $* == *healthy* ]] || cat lines; result");
    world
}

#[track_caller]
fn assert_the_fleet_works(world: &World) {
    assert_ended(&world.trigger("b", "hi", &[]), "completed", "success");
    assert_eq!(world.json(&["status"])["fleet"]["lastError"], Value::Null);
    [&["jobs"][..], &["costs"], &["logs"], &["sessions"]]
        .iter()
        .for_each(|command| drop(world.run(command).succeeds()));
}

#[test]
fn metadata_that_cannot_be_used_is_a_warning_on_its_job() {
    let mut world = World::new();
    world.agent("a", &format!("hooks: {{after_run: [{RECORD}]}}")).agent("b", "");
    world.fake_claude("init; cp next metadata.json; result");
    let _supervisor = world.start();
    let with = |rest: &str| format!(r#"{{"alert": true, "rest": {rest}}}"#);
    for (content, why) in [
        (with(&nested(126)), "64 deep"),
        (with(&nested(100_000)), "64 deep"),
        (with(&json!("x".repeat(1 << 20)).to_string()), "1 MiB"),
        ("{\"alert\": true".into(), "not a JSON object"),
    ] {
        world.write("work/next", content);
        let job = world.trigger("a", "hi", &[]);
        assert_ended(&job, "completed", "success");
        assert_has(&job["warnings"], why);
        assert_eq!(job["hooks"][0]["status"], "skipped");
    }
    assert_the_fleet_works(&world);
}

#[test]
fn large_metadata_behind_slow_hooks_takes_little_memory() {
    let mut world = World::new();
    let slow = "{type: shell, command: 'until [ -e released ]; do sleep 0.1; done; cat > ../payload-$$', timeout: 90000}";
    world.agent("a", &format!("hooks: {{after_run: [{slow}, {slow}, {RECORD}]}}"));
    world.fake_claude("init; cp next metadata.json; result");
    let metadata = format!(r#"{{"alert": 1, "items": [{}0]}}"#, r#"{"":0},"#.repeat(149_000));
    world.write("work/next", &metadata);
    let supervisor = world.start();
    let before = supervisor.peak_memory();
    (0..3).for_each(|_| drop(world.trigger("a", "hi", &[])));
    world.release();
    let payload: Value = until("it is delivered", || world.read("payload").parse().ok());
    assert!(payload["metadata"] == metadata.parse::<Value>().unwrap());
    assert!(supervisor.peak_memory() < before + 60, "{before} to {}", supervisor.peak_memory());
}

#[test]
fn forged_lines_harm_no_other_job() {
    let world =
        with_forger(World::new(), "approvals: ask\nhooks: {on_approval: [{type: shell, command: 'true'}]}");
    let supervisor = world.start();
    let result = |more: String| format!(r#"{{"type":"result","subtype":"success",{more}}}"#);
    let denial =
        |input: String| result(format!(r#""permission_denials":[{{"tool_name":"T","tool_input":{input}}}]"#));
    let ask = |id: usize, input: &str| {
        format!(
            r#"{{"type":"control_request","request_id":"{id}","request":{{"subtype":"can_use_tool","input":{input}}}}}"#
        )
    };
    let wide = |count: usize| format!("[{}0]", r#"{"":0},"#.repeat(count));
    let models = |count: usize, cost: &str| {
        let models: Vec<_> =
            (0..count).map(|number| format!(r#""m{number}":{{"costUSD":{cost}}}"#)).collect();
        result(format!(r#""model_usage_since_last_result":{{{}}}"#, models.join(",")))
    };
    for lines in [
        (120..128).map(|depth| denial(nested(depth)) + "\n").collect(),
        (120..128).map(|depth| ask(depth, &nested(depth)) + "\n").collect(),
        denial(wide(2_000_000)),
        (0..300).map(|id| ask(id, &wide(3000)) + "\n").collect(),
        models(2, "1.7e308"),
        models(20_000, "-1"),
        "junk\n".repeat(10_000),
        "{\"type\":\"result\",\"is_error\":1}\n".repeat(1_000_000),
    ] {
        world.write("work/lines", lines + "\n");
        let job = world.trigger("a", "hi", &[]);
        assert!(job.to_string().len() < 500_000);
        assert_the_fleet_works(&world);
    }
    assert!(supervisor.peak_memory() < 200, "{}", supervisor.peak_memory());
}

#[test]
fn a_sandboxed_job_cannot_spend_or_hold_up_the_fleet_with_words() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world.settings = "limits: {per_day_usd: 100}".into();
    let world = with_forger(world, "");
    let _supervisor = world.start();
    let lines = [
        json!({"type": "assistant", "message": {"id": "1", "usage": {"output_tokens": 1_000_000_000}}}),
        json!({"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 4_000_000_000u64}}),
        json!({"type": "result", "is_error": true, "api_error_status": 429,
               "model_usage_since_last_result": {"m": {"costUSD": 1000}}}),
    ];
    world.write("work/lines", lines.map(|line| format!("{line}\n")).concat());
    world.write("fake-claude", world.read("fake-claude").replace("cat lines;", "{ cat lines; exit; };"));
    let id = world.detach("a", "hi", &[]);
    assert_eq!(world.ended(&id)["status"], "failed");
    assert_the_fleet_works(&world);
}

#[test]
fn a_job_that_prints_without_end_is_stopped_at_the_limit() {
    let mut world = World::new();
    world.settings = "limits: {log_size: 1m}".into();
    world.agent("a", "").fake_claude("init; while :; do say $(printf %09999d 0); done");
    let job = world.trigger("a", "hi", &["--quiet"]);
    assert_ended(&job, "failed", "error");
    assert_has(&job["error"], "limits.log_size");
    assert!(fs::metadata(text(&job["outputFile"])).unwrap().len() < (1 << 20) + 1000);
    world.assert_nothing_left();
}

#[test]
fn floods_on_a_small_disk_leave_room_for_other_jobs() {
    let mut world = World::new();
    let Some(_disk) = SmallDisk::mount(world.path(".herdctl"), "32m") else { return };
    world.agent("a", "").agent("b", "model: healthy");
    world.fake_claude("init; [[ $* == *healthy* ]] || yes \"$(say $(printf %09999d 0))\"; result");
    let _supervisor = world.start();
    for _ in 0..4 {
        assert_has(&world.ended(&world.detach("a", "hi", &[]))["error"], "disk");
        assert_the_fleet_works(&world);
    }
    assert!(world.json(&["prune", "--keep=0"])["bytes"].as_u64().unwrap() > 10 << 20);
}

#[test]
fn on_a_full_disk_a_job_can_be_cancelled_and_pruned() {
    let mut world = World::new();
    let Some(disk) = SmallDisk::mount(world.path(".herdctl"), "8m") else { return };
    let _supervisor = world.agent("a", "").start();
    let id = world.begin("a", HANG);
    fs::write(disk.0.join("filler"), vec![0; 9 << 20]).unwrap_err();
    assert_ended(&world.json(&["cancel", &id])["job"], "cancelled", "cancelled");
    assert_eq!(world.json(&["prune", "--keep=0"])["jobs"], json!([id]));
}

#[test]
fn a_deep_tree_among_its_session_files_is_pruned() {
    let mut world = World::new();
    world.agent("a", "").fake_claude("init; result");
    let [old, _] = [(); 2].map(|()| world.trigger("a", "hi", &["--fresh"]));
    let tree = world.path(&format!(".herdctl/docker-sessions/a/{}", text(&old["sessionId"])));
    fs::create_dir_all(tree.join("d")).unwrap();
    for _ in 0..30_000 {
        fs::create_dir(tree.join("new")).unwrap();
        fs::rename(tree.join("d"), tree.join("new/d")).unwrap();
        fs::rename(tree.join("new"), tree.join("d")).unwrap();
    }
    assert_eq!(world.json(&["prune", "--keep=1"])["jobs"], json!([old["id"]]));
    assert!(!tree.exists());
    until("it is gone", || {
        fs::read_dir(world.path(".herdctl/trash")).unwrap().next().is_none().then_some(())
    });
}

#[test]
fn a_process_that_keeps_forking_does_not_outlive_its_job() {
    let mut world = World::new();
    // It holds a lock for as long as any of its generations lives, which is until the test's folder goes.
    let hopper = r#"use POSIX; $SIG{TERM} = "IGNORE"; open(L, ">", "lock"); flock(L, 2); open(U, ">", "up");
        while (-e "up") { exit if fork; setsid; select(undef, undef, undef, 0.002) }"#;
    world.write("work/hopper", hopper);
    world.agent("a", "").fake_claude("init; perl hopper >/dev/null 2>&1; result");
    assert_ended(&world.trigger("a", "hi", &[]), "completed", "success");
    fs::File::open(world.path("work/lock")).unwrap().try_lock().unwrap();
}

#[test]
fn a_job_says_so_if_its_processes_may_have_got_away() {
    let mut world = World::new();
    world.agent("a", "").fake_claude("trap '' TERM; init; result; kill -KILL $PPID");
    assert_has(&world.trigger("a", "hi", &[])["warnings"], "may still be running");
}

#[test]
fn many_jobs_that_end_together_keep_their_verdicts() {
    const JOBS: usize = 200;
    let mut world = World::new();
    world.settings = format!("limits: {{max_jobs: {JOBS}}}");
    world.agent("a", &format!("instances: {{max_concurrent: {JOBS}}}"));
    world.fake_claude(
        "init; (trap '' TERM; exec sleep 600) & touch began-$DROVER_JOB_ID; flock -s gate true; result",
    );
    let gate = fs::File::create(world.path("work/gate")).unwrap();
    gate.lock().unwrap();
    let _supervisor = world.start();
    let ids = [(); JOBS].map(|()| world.detach("a", "hi", &["--fresh"]));
    ids.iter().for_each(|id| world.began(id));
    gate.unlock().unwrap();
    ids.iter().for_each(|id| assert_ended(&world.ended(id), "completed", "success"));
    world.assert_nothing_left();
}

#[test]
fn no_agent_can_take_the_whole_queue() {
    for (limits, share) in [("queue: 6", 3), ("queue: 6, queue_per_agent: 5", 5)] {
        let mut world = World::new();
        world.settings = format!("limits: {{{limits}}}");
        world.agent("a", "").agent("b", "model: healthy\nschedules: {tick: {type: interval, interval: 1h}}");
        world.fake_claude("init; [[ $* == *healthy* ]] || tail -f /dev/null; result");
        world.json(&["pause"]);
        let _supervisor = world.start();
        (0..=share).for_each(|_| drop(world.detach("a", "hi", &[])));
        assert_has(world.refusal(&["trigger", "a", "-d"]), "limits.queue_per_agent");
        world.json(&["resume"]);
        until("its schedule has run", || (world.status("b")["lastJobStatus"] == "completed").then_some(()));
    }
}

#[test]
fn gates_that_come_due_together_take_turns() {
    let mut world = World::new();
    world.settings = "limits: {max_jobs: 2}".into();
    let schedules = |gate: &str| {
        let one = |number| format!("  s{number}: {{type: interval, interval: 1h, gate: '{gate}'}}\n");
        format!("schedules:\n{}", (0..10).map(one).collect::<String>())
    };
    let counting = schedules("touch in-$$; ls in-* | wc -l >> ../counts; sleep 0.05; rm in-$$; false");
    world.agent("a", &counting).agent("b", &counting).agent("c", &counting);
    let supervisor = world.start();
    let counts =
        until("all have run", || Some(world.read("counts")).filter(|counts| counts.lines().count() == 30));
    assert!(counts.lines().all(|count| ["1", "2"].contains(&count)), "{counts}");
    drop(supervisor);

    world.agent("stuck", &schedules("touch stuck; sleep 600"));
    let _supervisor = world.start();
    until("they are stuck", || world.path("work/stuck").exists().then_some(()));
    world.agent("late", &schedules("echo >> ../late; false")).json(&["reload"]);
    until("the others' gates run all the same", || (world.read("late").len() == 10).then_some(()));
}
