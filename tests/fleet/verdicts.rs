//! A failure is never called a success.

use crate::support::*;

in_all_four!(
    api_errors_fail_the_job,
    limits_fail_the_job,
    a_killed_claude_fails_the_job,
    a_blocked_prompt_fails_the_job
);

fn api_errors_fail_the_job(mut world: World) {
    world.agent("a", "model: claude-opus-4-5");
    let refused = world.trigger("a", "STATUS: 400", &[]);
    assert_ended(&refused, "failed", "error");
    assert_has(&refused["error"], "400");
    assert_each(&world.take_requests(), |request| request.body["model"] == "claude-opus-4-5");

    let rejected = world.trigger("a", "STATUS: 401", &["--fresh"]);
    assert_ended(&rejected, "failed", "auth");
    assert_has(&rejected["error"], "ANTHROPIC_API_KEY");
    assert!(rejected["durationSeconds"].as_f64().unwrap() < 15.0);

    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "1".into());
    let overloaded = world.trigger("a", "STATUS: 529", &["--fresh"]);
    assert_ended(&overloaded, "failed", "error");
    assert_has(&overloaded["error"], "529");
}

fn limits_fail_the_job(mut world: World) {
    world.variables.insert("CLAUDE_CODE_OAUTH_TOKEN", "dummy-oauth-token".into());
    world
        .agent("brief", "max_turns: 1")
        .agent("thrifty", "budget: {per_job_usd: 0.001}")
        .agent("subscriber", "billing: subscription\non_usage_limit: fail");
    let job = world.trigger("brief", "RUN: true\nRUN: touch too-far", &[]);
    assert_ended(&job, "failed", "max_turns");
    assert!(job["costUsd"].as_f64().unwrap() > 0.0 && !world.path("work/too-far").exists());
    assert_ended(&world.trigger("thrifty", "RUN: true\nRUN: true", &[]), "failed", "budget");
    let tomorrow = jiff::Timestamp::now().as_second() + 86_400;
    assert_ended(&world.trigger("subscriber", &format!("LIMIT: {tomorrow}"), &[]), "failed", "usage_limit");
}

fn a_blocked_prompt_fails_the_job(mut world: World) {
    let hook = r#"{"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "echo not today >&2; exit 2"}]}]}}"#;
    world.agent("a", "").write("work/.claude/settings.json", hook);
    let job = world.trigger("a", "SAY: hi", &[]);
    assert_ended(&job, "failed", "error");
    assert_has(&job["error"], "not today");
}

fn a_killed_claude_fails_the_job(mut world: World) {
    let _supervisor = world.agent("a", "").start();
    let id = world.begin("a", HANG);
    kill(world.claudes()[0], rustix::process::Signal::KILL);
    let job = world.ended(&id);
    assert_ended(&job, "failed", "error");
    assert_has(&job["error"], "signal 9 before it gave a result");
    world.assert_nothing_left();
}

#[test]
fn exiting_without_a_result_fails_with_the_end_of_stderr() {
    for runtime in ["sdk", "cli"] {
        let mut world = World::of(runtime, false).unwrap();
        world
            .agent("a", "")
            .fake_claude("init; seq 100000 >&2; echo out of cheese $ANTHROPIC_API_KEY >&2; exit 0");
        let job = world.trigger("a", "hi", &[]);
        assert_ended(&job, "failed", "error");
        assert!(
            text(&job["error"]).ends_with("100000\nout of cheese [redacted]")
                && text(&job["error"]).len() < 2200
        );
    }
}

#[test]
fn what_is_missing_is_named_before_anything_runs() {
    let mut world = World::new();
    world.agent("a", "").agent("homeless", "working_directory: nowhere").agent("keyed", "billing: api");
    assert_has(&world.trigger("homeless", "hi", &[])["error"], "nowhere does not exist");
    world.variables.remove("ANTHROPIC_API_KEY");
    for agent in ["a", "keyed"] {
        let job = world.trigger(agent, "hi", &[]);
        assert_ended(&job, "failed", "auth");
        assert_has(&job["error"], "ANTHROPIC_API_KEY");
    }
    world.variables.insert("DROVER_CLAUDE", world.path("absent").display().to_string());
    assert_has(&world.trigger("a", "hi", &[])["error"], "install Claude Code");
    assert!(world.requests().is_empty());
}

#[test]
fn bypassing_permissions_works_except_as_root() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world.defaults = "permission_mode: bypassPermissions".into();
    world.agent("a", "allowed_tools: [Read]").agent("root", "docker: {user: 0}");
    assert_eq!(
        world.trigger("a", "RUN: echo $(echo free) > /tmp/x; cat /tmp/x\nSAY: {output}", &[])["summary"],
        "free"
    );
    assert_has(&world.trigger("root", "hi", &[])["error"], "bypassPermissions` as root");
}

#[test]
fn bypassing_permissions_on_the_host_is_refused_for_root() {
    let mut world = World::new();
    let job = world.agent("a", "permission_mode: bypassPermissions").trigger("a", "hi", &[]);
    let is_refused = job["error"].to_string().contains("bypassPermissions` as root");
    assert_eq!((is_refused, world.requests().is_empty()), [rustix::process::geteuid().is_root(); 2].into());
}
