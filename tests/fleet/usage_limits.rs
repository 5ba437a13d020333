//! A subscription that is used up makes its jobs wait, and nobody else's.

use crate::support::*;

in_all_four!(the_job_carries_on_in_its_session_after_a_restart);

fn subscribed(mut world: World) -> World {
    world.variables.insert("CLAUDE_CODE_OAUTH_TOKEN", "dummy-oauth-token".into());
    world.defaults += "\nbilling: subscription";
    world
}

fn tomorrow() -> i64 {
    jiff::Timestamp::now().as_second() + 86_400
}

fn until_it_waits(world: &World) {
    until("the job waits", || {
        world.status("a")["waiting"][0]["reason"].as_str()?.contains("usage limit").then_some(())
    });
}

fn the_job_carries_on_in_its_session_after_a_restart(world: World) {
    let mut world = subscribed(world);
    let reset = tomorrow();
    let supervisor = world
        .agent("a", "timeout: 1h\nmax_turns: 3")
        .agent("sibling", "")
        .agent("keyed", "billing: api")
        .start();
    let id = world.detach("a", &format!("RUN: echo once >> ran\nLIMIT: {reset}\nRUN: true\nSAY: done"), &[]);
    until_it_waits(&world);
    let waiting = world.job(&id);
    assert_eq!(waiting["status"], "pending");
    world.assert_nothing_left();

    drop(supervisor);
    let until_when = jiff::Timestamp::from_second(reset).unwrap().to_string();
    assert_eq!(world.status("a")["usageLimitUntil"], until_when);
    let supervisor = world.start();
    let behind = world.detach("sibling", "SAY: hi", &[]);
    assert_ended(&world.trigger("keyed", "SAY: hi", &[]), "completed", "success");
    assert!(world.job(&behind)["startedAt"].is_null());

    drop(supervisor);
    world.write("faults/clock", until_when);
    let _supervisor = world.start();
    let job = world.ended(&id);
    assert_eq!(
        (text(&job["summary"]), &job["sessionId"], world.read("work/ran")),
        ("done", &waiting["sessionId"], "once\n".into())
    );
    assert_eq!(job["usage"]["inputTokens"], 3000);
    assert_ended(&world.ended(&behind), "completed", "success");
}

#[test]
fn a_trigger_waits_for_the_reset() {
    let mut world = subscribed(World::new());
    let soon = jiff::Timestamp::now().as_second() + 8;
    let output =
        world.agent("a", "").run(&["trigger", "a", "-p", &format!("LIMIT: {soon}\nSAY: done")]).succeeds();
    assert_has(&output.stdout, "usage limit is reached until");
    assert_has(&output.stdout, "\ndone\n");
}

#[test]
fn a_waiting_job_can_be_cancelled_and_keeps_its_cost() {
    let mut world = subscribed(World::new());
    let _supervisor = world.agent("a", "").agent("impatient", "on_usage_limit: fail").start();
    let script = format!("RUN: true\nLIMIT: {}", tomorrow());
    let id = world.detach("a", &script, &[]);
    until_it_waits(&world);
    assert_ended(&world.trigger("impatient", &script, &[]), "failed", "usage_limit");
    let job = world.json(&["cancel", &id])["job"].take();
    assert_ended(&job, "cancelled", "cancelled");
    assert_eq!(job["usage"]["inputTokens"], 1000);
}

#[test]
fn a_distant_reset_is_probed_within_hours_and_resume_lifts_the_hold() {
    let mut world = subscribed(World::new());
    world.write("faults/clock", "2027-01-01T00:00Z");
    let _supervisor = world.agent("a", "").agent("sibling", "").start();
    world.detach("a", "LIMIT: 4102444800", &[]);
    let probes = || world.take_requests().len();
    until_it_waits(&world);
    assert_eq!(probes(), 1);

    world.write("faults/clock", "2027-01-01T03:00Z");
    until("it has tried again", || (probes() > 0).then_some(()));
    until_it_waits(&world);
    let behind = world.detach("sibling", "SAY: hi", &[]);
    assert!(world.job(&behind)["startedAt"].is_null());
    world.json(&["resume"]);
    assert_ended(&world.ended(&behind), "completed", "success");
}

#[test]
fn extra_usage_is_no_hold() {
    let mut world = subscribed(World::new());
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    let _supervisor = world.agent("a", "").start();
    let id = world.detach("a", &format!("OVERAGE: {}\nRUN: true\nSTATUS: 529", tomorrow()), &[]);
    assert_ended(&world.ended(&id), "failed", "error");
    assert!(world.status("a")["usageLimitUntil"].is_null());
}

#[test]
fn a_models_limit_holds_that_model_only() {
    let mut world = subscribed(World::new());
    let _supervisor =
        world.agent("a", "").agent("opus", "model: opus").agent("sonnet", "model: sonnet").start();
    world.detach("a", &format!("LIMIT: {} seven_day_opus", tomorrow()), &[]);
    until_it_waits(&world);
    let [held, free] = ["opus", "sonnet"].map(|agent| world.detach(agent, "SAY: hi", &[]));
    assert_ended(&world.ended(&free), "completed", "success");
    assert!(world.job(&held)["startedAt"].is_null());
    assert_eq!(world.requests().len(), 2);
}
