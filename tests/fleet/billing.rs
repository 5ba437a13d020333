//! One credential for a job, and it is plain which.

use serde_json::json;

use crate::support::*;

const TOKEN: &str = "dummy-oauth-token";

in_all_four!(a_repository_cannot_put_its_own_key_in);

fn a_repository_cannot_put_its_own_key_in(mut world: World) {
    world.variables.insert("CLAUDE_CODE_OAUTH_TOKEN", TOKEN.into());
    let settings = json!({"env": {"ANTHROPIC_API_KEY": "stray-key"}, "apiKeyHelper": "echo helper-key"});
    world.agent("a", "billing: subscription").write("work/.claude/settings.json", settings.to_string());
    let job = world.trigger("a", "SAY: hi", &[]);
    assert_eq!((text(&job["status"]), text(&job["credential"])), ("completed", "CLAUDE_CODE_OAUTH_TOKEN"));
    assert_eq!(world.requests()[0].credentials, [TOKEN]);
}

#[test]
fn auto_chooses_a_runtime_and_says_why() {
    let mut world = World::of("auto", false).unwrap();
    world.agent("plain", "").agent("keyed", "billing: api").agent("asking", "approvals: ask");
    let choices = |world: &World| {
        let shown = world.json(&["config", "show"]);
        let choice = |agent: &serde_json::Value| {
            ["runtime", "billedAs", "runtimeReason"].map(|key| text(&agent[key])).join(" ")
        };
        shown["agents"].as_array().unwrap().iter().map(choice).collect::<Vec<_>>()
    };
    assert_eq!(choices(&world)[0], "sdk api no subscription was found");
    world.write(
        "home/.claude/.credentials.json",
        json!({"claudeAiOauth": {"accessToken": TOKEN}}).to_string(),
    );
    assert_eq!(
        choices(&world),
        [
            "cli subscription a subscription was found, and nothing needs the sdk",
            "sdk api the agent has `billing: api`",
            "sdk api `approvals: ask` needs it"
        ]
    );
    let shown = world.run(&["status", "plain"]).stdout;
    ["auto: a subscription was found", "the Claude login", "not charged"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
}

#[test]
fn an_expired_login_is_one_error_and_no_reason_to_use_the_key() {
    for (sandboxed, refresh_token) in [(true, Some("dummy-refresh")), (false, None)] {
        let Some(mut world) = World::of("cli", sandboxed) else { continue };
        let login = json!({"claudeAiOauth": {"accessToken": TOKEN, "refreshToken": refresh_token, "expiresAt": 1000}});
        world.agent("a", "").write("home/.claude/.credentials.json", login.to_string());
        assert_has(world.run(&["status"]).stdout, "login expired");
        let job = world.trigger("a", "SAY: hi", &[]);
        assert_ended(&job, "failed", "auth");
        assert_has(&job["error"], "claude setup-token");
        assert_eq!(
            (world.requests().len(), world.read("home/.claude/.credentials.json")),
            (0, login.to_string())
        );
    }
}

#[test]
fn a_login_that_is_renewed_during_a_job_is_picked_up() {
    let Some(mut world) = World::of("cli", true) else { return };
    let log_in = |world: &World, token: &str| {
        world.write(
            "home/.claude/.credentials.json",
            json!({"claudeAiOauth": {"accessToken": token}}).to_string(),
        )
    };
    log_in(&world, "dummy-token-one");
    let _supervisor = world.agent("a", "").start();
    let id = world.begin("a", HOLD);
    log_in(&world, "dummy-token-two");
    world.release();
    assert_ended(&world.ended(&id), "completed", "success");
    let sent: Vec<_> = world.requests().into_iter().flat_map(|request| request.credentials).collect();
    assert_eq!(sent, ["dummy-token-one", "dummy-token-two"]);
}

#[test]
fn a_schedule_fails_once_on_an_expired_login_and_then_waits_for_a_new_one() {
    let mut world = World::of("cli", false).unwrap();
    let log_in = |world: &World, expiry: u64| {
        world.write(
            "home/.claude/.credentials.json",
            json!({"claudeAiOauth": {"accessToken": TOKEN, "expiresAt": expiry, "scopes": ["user:inference"]}}).to_string(),
        )
    };
    log_in(&world, 1000);
    let _supervisor = world.agent("a", "schedules: {s: {type: interval, interval: 1s}}").start();
    until("a slot is skipped", || {
        world.status("a")["schedules"][0]["lastSkip"].as_str()?.contains("expired").then_some(())
    });
    assert_eq!(world.jobs().len(), 1);
    log_in(&world, 1 << 42);
    assert_ended(
        &world.ended(text(&until("it runs again", || world.jobs().get(1).cloned())["id"])),
        "completed",
        "success",
    );
}

#[test]
fn a_schedule_fails_once_for_each_new_problem_with_its_credential() {
    let Some(mut world) = World::of("cli", true) else { return };
    world.variables.remove("ANTHROPIC_API_KEY");
    let keys = |billing| format!("billing: {billing}\nschedules: {{s: {{type: interval, interval: 1s}}}}");
    let until_skipped = |world: &World, why: &str| {
        until("a run is skipped", || {
            world.status("a")["schedules"][0]["lastSkip"].as_str()?.contains(why).then_some(())
        })
    };
    let _supervisor = world.agent("a", &keys("api")).start();
    until_skipped(&world, "`billing: api`");
    assert_eq!(world.jobs().len(), 1);

    world.agent("a", &keys("subscription")).json(&["reload"]);
    until_skipped(&world, "`billing: subscription`");
    let jobs = world.jobs();
    assert_eq!(jobs.len(), 2);
    assert_has(&jobs[1]["error"], "no Claude login");
}
