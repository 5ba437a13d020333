//! `drover send`: a message to a running job.

use serde_json::{Value, json};

use crate::support::*;

in_both_places!(a_message_joins_the_turn_and_shows_in_the_log);

fn messages(world: &World, job: &Value) -> Vec<Value> {
    world
        .log(job)
        .into_iter()
        .filter(|line| line["subtype"] == "message")
        .map(|mut line| line["content"].take())
        .collect()
}

fn last_request(world: &World) -> String {
    world.requests().last().unwrap().body["messages"].to_string()
}

fn a_message_joins_the_turn_and_shows_in_the_log(mut world: World) {
    let _supervisor = world.agent("a", "").start();
    world.write("work/notes.txt", "attached by mistake");
    // It is sent before `claude` has begun.
    let id = world.detach("a", HOLD, &[]);
    assert_eq!(world.json(&["send", &id, "/clear"]), json!({"success": true, "jobId": id}));
    world.began(&id);
    world.json(&["send", &id, &format!("Mind the gap in @notes.txt, with {KEY}.")]);
    world.release();

    let job = world.ended(&id);
    assert_ended(&job, "completed", "success");
    assert_eq!(job["warnings"], json!([]));
    assert_eq!(messages(&world, &job), ["/clear", "Mind the gap in @notes.txt, with [redacted]."]);
    assert_eq!(world.requests().len(), 2, "the messages have had a turn of their own");
    assert_has(last_request(&world), "Mind the gap");
    assert_has(last_request(&world), "/clear");
    assert_lacks(last_request(&world), "attached by mistake");
    assert_has(world.refusal(&["send", &id, "hello"]), "JOB_NOT_RUNNING: the message came too late");
}

#[test]
fn a_message_during_the_last_reply_is_answered_before_the_job_ends() {
    for claude in [None, Some(oldest_claude())] {
        let mut world = World::new();
        world.variables.extend(claude.map(|path| ("DROVER_CLAUDE", path)));
        let _supervisor = world.agent("a", "allowed_tools: []\npermission_mode: dontAsk").start();
        let id = world.detach("a", "RUN: touch denied\nWAIT: 5\nSAY: first", &[]);
        until("the model is at its last reply", || (world.requests().len() == 2).then_some(()));
        // Its turn takes longer than `claude` is given to exit after a result.
        world.json(&["send", &id, "WAIT: 4\nSAY: second"]);
        let job = world.ended(&id);
        assert_ended(&job, "completed", "success");
        assert_eq!((&job["summary"], &job["warnings"]), (&json!("second"), &json!([])));
        assert_eq!(job["permissionDenials"].as_array().unwrap().len(), 1);
        assert_eq!(job["usage"]["outputTokens"], 300);
    }
}

#[test]
fn each_message_in_a_race_with_the_end_is_either_answered_or_refused() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    let (mut accepted, mut refused) = (0, 0);
    for round in 0..8 {
        world.take_requests();
        let id = world.detach("a", "WAIT: 0.2", &["--fresh"]);
        until("the model is asked", || world.requests().pop());
        // These spread the messages over the moment of the job's end.
        std::thread::sleep(std::time::Duration::from_millis(round * round * 30));
        let sent = world.run(&["send", &id, "SAY: heard"]);
        let job = world.ended(&id);
        assert_ended(&job, "completed", "success");
        if sent.code == Some(0) {
            assert_eq!((&job["summary"], messages(&world, &job).len()), (&json!("heard"), 1));
            accepted += 1;
        } else {
            assert_has(sent.stderr, "too late");
            assert_eq!((&job["summary"], messages(&world, &job).len()), (&json!("ok"), 0));
            refused += 1;
        }
    }
    assert_eq!(accepted + refused, world.jobs().len());
}

#[test]
fn an_unread_message_neither_undoes_a_failure_nor_outlives_a_cancel() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    let failing = world.detach("a", "WAIT: 3\nSTATUS: 403", &[]);
    until("the model is asked", || world.requests().pop());
    world.json(&["send", &failing, "SAY: all is well"]);
    assert_eq!(world.ended(&failing)["status"], "failed");
    assert_has(&world.job(&failing)["warnings"], "may not have reached the model");

    let cancelled = world.begin("a", HOLD);
    world.json(&["send", &cancelled, "RUN: touch after-cancel"]);
    assert_has(&world.json(&["cancel", &cancelled])["job"]["warnings"], "may not have reached the model");
    assert!(!world.path("work/after-cancel").exists());
}

#[test]
fn a_job_that_cannot_take_a_message_says_why() {
    let mut world = World::new();
    let check = "verify: touch checking; until [ -e released ]; do sleep 0.05; done";
    let supervisor = world.agent("cli", "runtime: cli").agent("a", check).start();
    let cli = world.begin("cli", HOLD);
    assert_has(world.refusal(&["send", &cli, "hi"]), "UNSUPPORTED_RUNTIME");
    assert_has(world.refusal(&["send", &cli, " "]), "INVALID_PROMPT");

    let (checked, queued) = (world.detach("a", "hi", &[]), world.detach("a", "hi", &[]));
    until("the check has begun", || world.path("work/checking").exists().then_some(()));
    assert_has(world.refusal(&["send", &checked, "hi"]), "came too late");
    assert_has(world.refusal(&["send", &queued, "hi"]), "is still queued");
    drop(supervisor);
    assert_has(world.refusal(&["send", &cli, "hi"]), "drover is not running");
}

#[test]
fn a_job_that_a_standby_has_taken_is_steered_too() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "standby: true").start();
    until("there is a standby", || (world.status("a")["standby"] == true).then_some(()));
    let id = world.begin("a", HOLD);
    world.json(&["send", &id, "Mind the gap."]);
    world.release();
    assert_has(json!(world.log(&world.ended(&id))), "started ahead");
    assert_has(last_request(&world), "Mind the gap");
}

#[test]
fn a_message_that_a_crash_may_have_swallowed_is_a_warning_and_reaches_the_retry() {
    let mut world = World::new();
    let supervisor = world.agent("a", "retry: {delay: 1ms, on: [interrupted]}").start();
    let id = world.begin("a", HOLD);
    world.json(&["send", &id, &format!("Do not deploy with {KEY}.")]);
    let database = rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap();
    let stored: String =
        until("it is stored", || database.query_row("SELECT text FROM messages", [], |row| row.get(0)).ok());
    assert_lacks(stored, KEY);
    drop(supervisor);

    let _supervisor = world.start();
    assert_has(&world.ended(&id)["warnings"], "may not have reached the model");
    let retry = world.job_in_run(&id, 1);
    world.release();
    assert_ended(&world.ended(&retry), "completed", "success");
    assert_has(&world.requests().pop().unwrap().body["system"], &format!("Do not deploy with {KEY}."));
}
