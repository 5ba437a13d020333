//! Jobs with one subject run in order, and share one session.

use serde_json::json;

use crate::support::*;

#[test]
fn a_subject_may_hold_no_secret() {
    let mut world = World::new();
    assert_has(
        world.agent("a", "").refusal(&["trigger", "a", "--subject", &format!("x-{KEY}")]),
        "INVALID_SUBJECT",
    );
}

#[test]
fn a_subject_has_a_session_that_no_other_job_gets() {
    let mut world = World::new();
    world.agent("a", "session: {timeout: 1ms}").agent("b", "");
    let turns = |agent, flags: &[&str]| world.trigger(agent, "SAY: {turns}", flags);
    let first = turns("a", &["--subject=one"]);
    assert_eq!(turns("a", &["--subject=two"])["summary"], "1");
    assert_eq!(turns("b", &["--subject=one"])["summary"], "1");
    assert_eq!(turns("b", &[])["summary"], "1");
    let second = turns("a", &["--subject= one "]);
    assert_eq!(json!([second["summary"], second["sessionId"]]), json!(["2", first["sessionId"]]));

    let resumed = turns("a", &["--resume", text(&first["id"])]);
    assert_eq!(json!([resumed["summary"], resumed["subject"]]), json!(["3", "one"]));
    assert_eq!(turns("a", &["--fork", "--resume", text(&first["id"])])["subject"], json!(null));
    assert_has(world.refusal(&["trigger", "a", "--subject=two", "--resume", text(&first["id"])]), "`one`");
    assert_eq!(turns("a", &["--subject=one", "--fresh"])["summary"], "1");
    assert_eq!(turns("a", &["--subject=one"])["summary"], "2");
    for bad in ["", "two\nlines", &"x".repeat(201)] {
        assert_has(world.refusal(&["trigger", "a", "--subject", bad]), "INVALID_SUBJECT");
    }
}

#[test]
fn a_job_waits_for_its_subject_also_across_a_restart_and_others_pass_it() {
    let mut world = World::new();
    let supervisor = world.agent("a", "instances: {max_concurrent: 4}").start();
    world.began(&world.detach("a", HOLD, &["--subject=s"]));
    let waiting =
        ["2", "3"].map(|turn| world.detach("a", &format!("RUN: echo {turn} >> order"), &["--subject=s"]));
    assert_ended(&world.trigger("a", "SAY: hi", &["--subject=other"]), "completed", "success");
    let reasons = world.status("a")["waiting"].to_string();
    assert_eq!(reasons.matches("an earlier job has the subject `s`").count(), 2, "{reasons}");

    drop(supervisor);
    let _supervisor = world.start();
    let [second, third] = waiting.map(|id| world.ended(&id));
    assert_eq!(world.read("work/order"), "2\n3\n");
    assert_eq!(second["sessionId"], third["sessionId"]);
}
