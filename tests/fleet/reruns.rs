//! `drover rerun` repeats a request, and an idempotency key keeps one from being repeated.

use serde_json::json;

use crate::support::*;

#[test]
fn a_rerun_is_a_new_job_with_the_same_request() {
    let mut world = World::new();
    world.agent("a", "").write("work/notes.txt", "attached");
    let first = world.trigger(
        "a",
        &format!("Read @notes.txt with {KEY}\nSAY: {{turns}}"),
        &["--fresh", "--subject=s"],
    );
    world.take_requests();
    let second = world.run(&["rerun", text(&first["id"]), "--json"]).job();
    for key in ["agent", "prompt", "subject", "summary", "runId"] {
        assert_eq!(second[key], first[key], "{key}");
    }
    assert_eq!((&second["parentId"], &second["attempt"]), (&first["id"], &json!(2)));
    assert_ne!(second["sessionId"], first["sessionId"]);
    assert_each(&world.requests(), |request| {
        [KEY, "attached"].iter().all(|part| request.body.to_string().contains(part))
    });
    assert_has(world.remove_agent("a").refusal(&["rerun", text(&first["id"])]), "AGENT_NOT_FOUND");
}

#[test]
fn a_rerun_has_its_own_retries_and_not_the_session_that_a_retry_continued() {
    let mut world = World::new();
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    let retry =
        world.agent("a", "retry: {attempts: 2, delay: 1ms}").trigger("a", "STATUS: 500", &["--fresh"]);
    let last = world.run(&["rerun", text(&retry["id"]), "--json"]).job();
    assert_eq!(last["attempt"], 4);
    assert_ne!(last["sessionId"], retry["sessionId"]);
}

#[test]
fn the_stages_after_a_rerun_follow_and_no_other_step_is_repeated() {
    let mut world = World::new();
    world.pipeline(&[FIX, REVIEW]).agent("fix", "verify: {command: test ! -e broken, attempts: 1}");
    let run = world.run_pipeline(&["a", "RUN: [ -e mended ] || touch broken"]).last()["run"].take();
    assert_eq!(outline(&run), ["audit completed", "fix completed", "fix failed"]);

    std::fs::rename(world.path("work/broken"), world.path("work/mended")).unwrap();
    let mended = world.run(&["rerun", text(&run["jobs"][2]["id"]), "--json"]).succeeds().last();
    assert_eq!(outline(&mended["run"])[3..], ["fix completed", "review completed"]);
    assert_eq!(text(&mended["job"]["prompt"]).matches("\"completed\"").count(), 2);
    assert_lacks(&mended["job"]["prompt"], "failed");

    // From its first job, a run takes the stages as they are configured now.
    world.audit("type: chat", &[REVIEW]);
    let anew = world.run(&["rerun", text(&run["id"]), "--json"]).succeeds().last();
    assert_eq!(outline(&anew["run"])[5..], ["audit completed", "review completed"]);
    assert_eq!(world.run(&["job", text(&run["id"])]).stdout.matches("─ job-").count(), 7);
    assert_has(world.refusal(&["rerun", text(&run["jobs"][1]["id"])]), "CANNOT_RERUN");
}

#[test]
fn a_rerun_may_join_its_stage_but_not_overtake_a_step() {
    let mut world = World::new();
    let _supervisor = world.pipeline(&[FIX, REVIEW]).agent("fix", "instances: {max_concurrent: 2}").start();
    let run = world.detach_pipeline(&["a", HOLD]);
    let (ended, held) = (world.job_in_run(&run, 1), world.job_in_run(&run, 2));
    world.ended(&ended);
    world.began(&held);
    for id in [&run, &held] {
        assert_has(world.refusal(&["rerun", id]), &format!("{held} is still running"));
    }
    let rerun = world.spawn(&["rerun", &ended, "--json"]);
    world.ended(&world.job_in_run(&run, 3));
    world.release();
    assert_eq!(rerun.wait().job()["summary"], "reviewed");
    assert_eq!(world.jobs().len(), 5);
}

#[test]
fn a_cancelled_run_goes_on_after_a_rerun() {
    let mut world = World::new();
    let _supervisor = world.pipeline(&[FIX, REVIEW]).start();
    let run = world.detach_pipeline(&[HOLD]);
    let held = world.job_in_run(&run, 1);
    world.json(&["cancel", "--run", &held]);
    world.release();
    assert_eq!(world.run(&["rerun", &held, "--json"]).job()["summary"], "reviewed");
}

#[test]
fn requests_with_one_key_share_one_job() {
    let mut world = World::new();
    world.agent("a", "").agent("b", "");
    let args = ["trigger", "a", "--json", "--idempotency-key=deploy 7", "-p", "RUN: echo once >> ran"];
    let at_once = [(); 3].map(|()| world.spawn(&args));
    let ids = at_once.map(|trigger| trigger.wait().job()["id"].take());
    assert!(ids.iter().all(|id| *id == ids[0]));

    let _supervisor = world.start();
    let again = world.run(&args);
    assert_eq!(again.job()["id"], ids[0]);
    assert_has(again.stderr, "already has that idempotency key");
    assert_eq!(world.detach("a", "other words", &["--idempotency-key=deploy 7"]), ids[0]);
    assert_eq!(world.read("work/ran"), "once\n");

    let failed = world.trigger("b", "STATUS: 400", &["--idempotency-key=deploy 7"]);
    assert_eq!(world.trigger("b", "hi", &["--idempotency-key=deploy 7"])["id"], failed["id"]);
    assert_has(world.refusal(&["trigger", "a", "--idempotency-key="]), "INVALID_IDEMPOTENCY_KEY");
    assert_eq!(world.jobs().len(), 2);
}

#[test]
fn interrupting_a_duplicate_leaves_the_first_requests_job_running() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    let id = world.detach("a", HOLD, &["--idempotency-key=k"]);
    let duplicate = world.spawn(&["trigger", "a", "--idempotency-key=k"]);
    until("it has found the job", || duplicate.stderr().contains("already has").then_some(()));
    duplicate.signal(rustix::process::Signal::INT);
    assert_eq!(duplicate.wait().code, Some(130));
    world.release();
    assert_ended(&world.ended(&id), "completed", "success");
}
