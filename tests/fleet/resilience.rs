//! A fleet recovers by itself, and says why it failed.

use std::fs;
use std::io::Read;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

in_all_four!(
    a_session_that_the_api_rejects_is_passed_over,
    a_stalled_job_has_its_stderr,
    a_tool_within_its_limit_is_no_stall
);

fn a_session_that_the_api_rejects_is_passed_over(mut world: World) {
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    world.agent("a", "").trigger("a", "SAY: hi", &[]);
    assert_ended(&world.trigger("a", "STATUS: 500", &[]), "failed", "error");
    assert_eq!(world.trigger("a", "SAY: turn {turns}", &[])["summary"], "turn 3");

    assert_ended(&world.trigger("a", "REJECT: 400", &[]), "failed", "error");
    let next = world.trigger("a", "SAY: turn {turns}", &[]);
    assert_eq!(next["summary"], "turn 1");
    assert_has(json!(world.log(&next)), "starting a fresh session");
}

#[test]
fn a_session_that_claude_keeps_dying_on_is_passed_over() {
    let mut world = World::new();
    world.agent("a", "").fake_claude("[[ $* == *--resume* ]] && exit 1; init; result");
    let statuses = [(); 5].map(|()| world.trigger("a", "hi", &[])["status"].take());
    assert_eq!(statuses, ["completed", "failed", "failed", "failed", "completed"]);
}

#[test]
fn a_rejected_key_raises_one_alert_and_is_tried_again_later() {
    let mut world = World::new();
    let start: Timestamp = "2027-01-01T00:00Z".parse().unwrap();
    let set_clock = |world: &World, seconds| {
        world.write("faults/clock", (start + Duration::from_secs(seconds)).to_string())
    };
    set_clock(&world, 0);
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    let prompt = format!("STATUS: 401 {}", start.as_second() + 1000);
    let keys = format!(
        "schedules: {{s: {{type: interval, interval: 5s, prompt: '{prompt}'}}}}\n\
         hooks: {{on_error: [{{type: shell, command: 'echo alert >> ../alerts'}}]}}"
    );
    let agents = ["a", "b", "c"];
    agents.iter().for_each(|name| _ = world.agent(name, &keys));
    let _supervisor = world.start();
    let count = |status: &str| world.jobs().iter().filter(|job| job["status"] == status).count();
    let until_all_wait = |failed: usize| {
        until("they all wait", || (count("failed") == failed && count("pending") == 3).then_some(()));
        assert_has(&world.status("a")["waiting"][0]["reason"], "rejected");
    };
    until("each has failed", || (count("failed") == 3).then_some(()));
    set_clock(&world, 5);
    until_all_wait(3);
    set_clock(&world, 500);
    until("one has tried again", || (count("failed") == 4).then_some(()));
    set_clock(&world, 505);
    until_all_wait(4);

    set_clock(&world, 2000);
    until("all work again", || {
        agents.iter().all(|name| world.status(name)["lastJobStatus"] == "completed").then_some(())
    });
    assert_eq!((count("failed"), world.read("alerts")), (4, "alert\n".into()));
}

#[test]
fn one_agents_rejection_holds_up_no_other_and_is_told_of_once() {
    for refusal in [
        r#""api_error_status":401"#,
        r#""api_error_status":400,"result":"Credit balance is too low""#,
        r#""api_error_status":400,"result":"API Error: 400 This organization has been disabled.""#,
    ] {
        let mut world = World::new();
        let start: Timestamp = "2027-01-01T00:00Z".parse().unwrap();
        world.write("faults/clock", start.to_string());
        let keys = "schedules: {s: {type: interval, interval: 5s}}\n\
                    hooks: {on_error: [{type: shell, command: 'echo alert >> ../alerts'}]}";
        world.agent("good", keys).agent("bad", &format!("model: bad\n{keys}"));
        world.fake_claude(&format!(
            r#"init; [[ $* == *=bad* ]] && echo '{{"type":"result","is_error":true,{refusal}}}' || result"#
        ));
        let _supervisor = world.start();
        let count = |status: &str| world.jobs().iter().filter(|job| job["status"] == status).count();
        for (round, failures) in [1, 1, 1, 2, 2].into_iter().enumerate() {
            world.write("faults/clock", (start + Duration::from_secs(5 * round as u64)).to_string());
            until("the round is over", || {
                (count("completed") == round + 1 && count("failed") == failures).then_some(())
            });
        }
        assert_eq!(world.read("alerts"), "alert\n");
    }
}

#[test]
fn a_refusal_of_the_account_costs_no_session() {
    let mut world = World::new();
    let said = "API Error: 400 You have reached your specified API usage limits.";
    let refusal = json!({"type": "result", "is_error": true, "api_error_status": 400, "result": said});
    world.agent("a", "").fake_claude(&format!("init; grep -q refuse && echo '{refusal}' || result"));
    world.defaults = "runtime: cli".into();
    let sessions =
        ["hi", "refuse", "hi"].map(|prompt| world.save().trigger("a", prompt, &[])["sessionId"].take());
    assert_eq!(sessions[0], sessions[2]);
}

#[test]
fn an_mcp_call_within_its_limit_is_no_stall() {
    let mut world = World::new();
    let call = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1", "name": "mcp__my_srv__hi"}]}});
    world.agent("a", "stall_timeout: 2s\nmcp_servers: {my.srv: {command: x, timeout: 60000}}");
    world.fake_claude(&format!("init; echo '{call}'; sleep 4; result"));
    assert_ended(&world.trigger("a", "hi", &[]), "completed", "success");
}

#[test]
fn the_socket_is_made_again() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    fs::remove_file(world.path(".herdctl/drover.sock")).unwrap();
    until("it answers", || (world.json(&["status"])["fleet"]["state"] == "running").then_some(()));
}

#[test]
fn a_job_that_ran_under_a_wrong_clock_does_not_stay_the_latest() {
    let mut world = World::new();
    world.settings = "history: {keep: 30d}".into();
    world.agent("a", "").fake_claude("init; result");
    let run_at = |year: u32, flags: &[&str]| {
        world.write("faults/clock", format!("{year}-01-01T00:00Z"));
        world.trigger("a", "hi", flags)
    };
    let [old, _, recent] = [2026, 2028, 2027].map(|year| run_at(year, &["--fresh"]));
    assert_eq!(run_at(2027, &[])["sessionId"], recent["sessionId"]);
    world.write("faults/clock", "2028-01-01T00:00Z");
    let _supervisor = world.start();
    until("the old one is gone", || world.jobs().iter().all(|job| job["id"] != old["id"]).then_some(()));
    assert_eq!(world.jobs().len(), 3);
}

fn a_stalled_job_has_its_stderr(mut world: World) {
    world
        .agent("a", "stall_timeout: 2s")
        .fake_claude("echo cannot reach the keychain >&2; tail -f /dev/null");
    let job = world.trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "stalled");
    assert_has(&job["error"], "cannot reach the keychain");
}

fn a_tool_within_its_limit_is_no_stall(mut world: World) {
    world.agent("a", "stall_timeout: 5s");
    let job = world.trigger(
        "a",
        "RUN: for n in 1 2 3 4 5 6 7; do echo $n; sleep 1; done; touch done\nWAIT: 600",
        &[],
    );
    assert_ended(&job, "failed", "stalled");
    assert!(world.path("work/done").exists());
}

#[test]
fn the_time_that_the_supervisor_was_frozen_counts_against_no_job() {
    let mut world = World::new();
    world.agent("a", "timeout: 10s\nstall_timeout: 5s\ninstances: {max_concurrent: 6}");
    world.fake_claude(
        "init; touch began-$DROVER_JOB_ID; until [ -e released ]; do say on; sleep 0.2; done; result",
    );
    let supervisor = world.start();
    let ids = [(); 6].map(|()| world.detach("a", "hi", &["--fresh"]));
    ids.iter().for_each(|id| world.began(id));
    supervisor.signal(Signal::STOP);
    let frozen = Instant::now();
    until("both limits have passed", || (frozen.elapsed().as_secs() >= 11).then_some(()));
    world.release();
    supervisor.signal(Signal::CONT);
    ids.iter().for_each(|id| assert_ended(&world.ended(id), "completed", "success"));
}

#[test]
fn a_supervisor_whose_log_nobody_reads_works_and_counts_what_it_drops() {
    let mut world = World::new();
    let keys: String = (0..99).map(|number| format!("  s{number}: {{type: chat, gate: x}}\n")).collect();
    world.agent(&"a".repeat(60), &format!("schedules:\n{keys}")).agent("b", "").fake_claude("init; result");
    let (mut reader, writer) = std::io::pipe().unwrap();
    let supervisor = Running::with(&mut world.command(&["start"]), |command| command.stderr(writer));
    until("it is up", || (world.json(&["status"])["fleet"]["state"] == "running").then_some(()));
    // Each reload logs 99 warnings.
    let flood = || (0..60).for_each(|_| drop(world.json(&["reload"])));
    flood();
    assert_ended(&world.trigger("b", "hi", &[]), "completed", "success");
    let (mut log, mut chunk) = (String::new(), [0; 65_536]);
    while !log.contains("log lines were dropped") {
        let length = reader.read(&mut chunk).unwrap();
        log += &String::from_utf8_lossy(&chunk[..length]);
    }
    flood();
    supervisor.signal(Signal::TERM);
    supervisor.wait().succeeds();
}

#[test]
fn the_folder_of_logs_is_made_again() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    fs::remove_dir_all(world.path(".herdctl/jobs")).unwrap();
    assert_ended(&world.ended(&world.detach("a", "SAY: hi", &[])), "completed", "success");
}

#[test]
fn what_happens_while_the_database_is_locked_is_stored_afterwards() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    let id = world.begin("a", &format!("{HOLD}\nRUN: sleep 1; touch last"));
    let database = rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap();
    database.execute_batch("PRAGMA busy_timeout = 60000; BEGIN EXCLUSIVE").unwrap();
    world.release();
    let meanwhile = world.spawn(&["trigger", "a", "--json", "--fresh", "-p", "SAY: hi"]);
    until("status says why", || world.json(&["status"])["fleet"]["lastError"].as_str().map(drop));
    until("the job's processes have ended", || world.processes().is_empty().then_some(()));
    drop(database);
    let job = world.ended(&id);
    assert_ended(&job, "completed", "success");
    assert_eq!(job["usage"]["inputTokens"], 3000);
    assert_ended(&meanwhile.wait().job(), "completed", "success");
}

#[test]
fn a_jump_of_the_clock_deletes_no_history() {
    let mut world = World::new();
    world.settings = "history: {keep: 30d}".into();
    world.agent("a", "").fake_claude("init; result");
    world.write("faults/clock", "2026-01-01T00:00Z");
    let old = world.trigger("a", "hi", &[])["id"].take();
    world.write("faults/clock", "2027-01-01T00:00Z");
    let recent = world.trigger("a", "hi", &[])["id"].take();
    world.write("faults/clock", "2028-01-01T00:00Z");
    let _supervisor = world.start();
    // The old one shows that a round of pruning has run.
    until("the old one is gone", || world.jobs().iter().all(|job| job["id"] != old).then_some(()));
    assert_eq!(world.jobs().pop().map(|job| job["id"].clone()), Some(recent));
}

#[test]
fn ctrl_c_works_while_nobody_reads_the_output() {
    let mut world = World::new();
    world
        .agent("a", "")
        .fake_claude("init; yes \"$(say more)\" | head -n 100000; touch flooded; tail -f /dev/null");
    let (_reader, writer) = std::io::pipe().unwrap();
    let blocked = |args: &[&str]| {
        Running::with(&mut world.command(args), |command| command.stdout(writer.try_clone().unwrap()))
    };
    let trigger = blocked(&["trigger", "a"]);
    until("the pipe is full", || world.path("work/flooded").exists().then_some(()));
    let id = text(&world.jobs()[0]["id"]).to_owned();
    let follower = blocked(&["logs", "--follow", "--job", &id]);
    let writes = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("wchan")).unwrap_or_default().contains("pipe_write")
    };
    until("it is stuck", || {
        fs::read_dir(format!("/proc/{}/task", follower.pid())).ok()?.flatten().any(writes).then_some(())
    });
    for (command, code) in [(follower, 0), (trigger, 130)] {
        command.signal(Signal::INT);
        assert_eq!(command.wait().code, Some(code));
    }
    assert_ended(&world.job(&id), "cancelled", "cancelled");
}
