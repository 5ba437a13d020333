//! `completed` with no warning means that everything asked for was there, and finished.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::*;

in_all_four!(background_work_is_not_offered_or_is_reported, a_cut_stream_is_booked_once);

#[track_caller]
fn assert_warns(job: &Value, warnings: &[&str]) {
    assert_ended(job, "completed", "success");
    assert_eq!(job["warnings"].as_array().unwrap().len(), warnings.len(), "{}", job["warnings"]);
    warnings.iter().for_each(|warning| assert_has(&job["warnings"], warning));
}

fn background_work_is_not_offered_or_is_reported(mut world: World) {
    world.agent("a", "allowed_tools: [Bash, Monitor]");
    let monitor = r#"TOOL: Monitor {"command": "sleep 12", "description": "d", "timeout_ms": 60000, "persistent": false}"#;
    assert_has(&world.trigger("a", &format!("{monitor}\nSAY: {{output}}"), &[])["summary"], "No such tool");
    let offered = world.requests()[0].body["tools"].as_array().unwrap().clone();
    for name in ["Monitor", "ScheduleWakeup", "Workflow", "CronCreate"] {
        assert!(offered.iter().all(|tool| tool["name"] != name), "{name}");
    }
    assert_warns(&world.trigger("a", "RUN: true", &[]), &[]);
    assert_warns(&world.trigger("a", "RUN: nohup sleep 600 >/dev/null 2>&1 &", &[]), &["was still running"]);
}

#[test]
fn a_background_task_that_claude_knows_of_is_reported() {
    let mut world = World::new();
    let tasks = json!({"type": "system", "subtype": "background_tasks_changed", "tasks": [{"description": "the build"}]});
    world.agent("a", "").fake_claude(&format!("init; echo '{tasks}'; result"));
    assert_warns(&world.trigger("a", "hi", &[]), &["the build"]);
}

#[test]
fn what_the_config_names_and_claude_did_not_load_is_a_warning() {
    let mut world = World::new();
    world.variables.insert("MCP_TIMEOUT", "2000".into());
    let locked = Server::new(|_, _| StatusCode::UNAUTHORIZED);
    let servers = format!(
        "{{exits: {{command: 'false'}}, locked: {{url: '{}'}}, mute: {{command: sleep, args: ['600']}}}}",
        locked.url()
    );
    world.write("broken/.claude-plugin/plugin.json", "{");
    world
        .agent("servers", &format!("mcp_servers: {servers}"))
        .agent("tools", "tools: [Bash, Agent, Teleport]\nallowed_tools: [Bash, mcp__absent__search]")
        .agent("plugin", "plugins: [broken]");
    assert_warns(&world.trigger("servers", "hi", &[]), &["exits", "locked", "mute"]);
    assert_warns(&world.trigger("tools", "hi", &[]), &["Teleport", "mcp__absent__search"]);
    assert_warns(&world.trigger("plugin", "hi", &[]), &["plugin"]);
    assert_has(world.run(&["jobs"]).stdout, "completed !");
    assert_has(world.run(&["trigger", "tools", "--quiet"]).stdout, "2 warnings");
}

#[test]
fn an_mcp_server_runs_in_its_directory() {
    let mut world = World::new();
    let server = r#"pwd > where; while read -r line; do
        [[ $line =~ \"id\":([0-9]+) ]] && echo '{"jsonrpc":"2.0","id":'${BASH_REMATCH[1]}',"result":
        {"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}}' | tr -d '\n' && echo
    done"#;
    world.write("my tools/serve", server);
    world.agent("a", "mcp_servers: {s: {command: bash, args: [serve], cwd: my tools, description: Files}}");
    assert_warns(&world.trigger("a", "hi", &[]), &[]);
    assert!(world.read("my tools/where").ends_with("/my tools\n"));
}

#[test]
fn what_the_prompt_names_and_claude_did_not_find_is_a_warning() {
    let mut world = World::new();
    world.agent("a", "").write("work/.claude/commands/tidy.md", "SAY: tidy");
    world.write("work/notes.md", "notes");
    world.write("work/large.txt", "some words\n".repeat(30_000));
    for (prompt, warnings) in [
        ("/tidy up", &[][..]),
        ("/tidi up", &["/tidi"]),
        ("/etc/hosts is wrong", &[]),
        ("/tmp is full", &[]),
        ("/cost", &[]),
        ("Read @notes.md, and ask @alice or a@example.com about @types/node.", &[]),
        ("Read @docs/plan.md.", &["docs/plan.md"]),
        ("Read @main.c, @src/ and @large.txt.", &["main.c", "src/", "large.txt"]),
    ] {
        assert_warns(&world.trigger("a", prompt, &["--fresh"]), warnings);
    }
}

#[test]
fn a_job_that_never_got_to_the_model_fails() {
    let mut world = World::new();
    world
        .agent("a", "")
        .write("work/.claude/commands/bang.md", "---\nallowed-tools: Bash\n---\nStatus: !`exit 3`");
    assert_has(&world.trigger("a", "/bang", &[])["error"], "Shell command failed");
    let hook = json!({"hooks": [{"type": "command", "command": r#"echo '{"continue": false}'"#}]});
    world.write("work/.claude/settings.json", json!({"hooks": {"UserPromptSubmit": [hook]}}).to_string());
    assert_has(&world.trigger("a", "hi", &[])["error"], "hook");
    assert!(world.requests().is_empty());
}

#[test]
fn settings_that_claude_cannot_read_are_a_warning() {
    let mut world = World::new();
    world
        .agent("a", "")
        .write("work/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(touch *)"],}"#);
    world.write("work/.mcp.json", "{");
    assert_warns(&world.trigger("a", "hi", &[]), &["settings.json", ".mcp.json"]);
}

#[test]
fn the_details_that_claude_adds_to_a_tools_result_may_be_large() {
    let mut world = World::new();
    let result = json!({"content": [{"type": "tool_result", "tool_use_id": "1", "content": "written"}]});
    let line = json!({"type": "user", "message": result, "tool_use_result": vec![""; 200_000]});
    world.write("work/line", format!("{line}\n"));
    world.agent("a", "").fake_claude("init; cat line; result");
    let job = world.trigger("a", "hi", &[]);
    assert_warns(&job, &[]);
    assert_has(json!(world.log(&job)), "written");
}

#[test]
fn a_reply_that_is_unfinished_or_empty_is_no_plain_success() {
    for runtime in ["sdk", "cli"] {
        let mut world = World::of(runtime, false).unwrap();
        let paused = world.agent("a", "").trigger("a", "STOP: \"pause_turn\"", &["--fresh"]);
        assert_ended(&paused, "failed", "error");
        assert_has(&paused["error"], "pause_turn");
        for (prompt, warning) in
            [("STOP: null", "may be cut short"), ("SAY: {output}", "no answer"), ("THINK: hm", "no answer")]
        {
            assert_warns(&world.trigger("a", prompt, &["--fresh"]), &[warning]);
        }
    }
}

fn a_cut_stream_is_booked_once(mut world: World) {
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    let job = world.agent("a", "").trigger("a", "CUT: 3", &[]);
    assert_ended(&job, "failed", "error");
    assert_eq!(job["usage"]["inputTokens"], 1000, "{job:#}");
}

#[test]
fn a_result_that_states_no_cost_for_metered_tokens_gets_the_meters() {
    let mut world = World::new();
    let reply = json!({"id": "1", "model": "claude-haiku-4-5", "usage": {"input_tokens": 1_000_000}});
    let (turn, models) =
        (json!({"type": "assistant", "message": reply}), json!({"m": {"inputTokens": 1_000_000}}));
    let result = json!({"type": "result", "subtype": "success", "model_usage_since_last_result": models});
    world.agent("a", "").fake_claude(&format!("init; echo '{turn}'; echo '{result}'"));
    let job = world.trigger("a", "hi", &[]);
    assert_eq!((&job["costUsd"], &job["costEstimated"]), (&json!(1.0), &json!(true)));
}

/// The first job's cost is `claude`'s own. The second is cut short after the same call, and so is an estimate.
#[test]
fn estimates_agree_with_claudes_own_cost() {
    let mut world = World::new();
    world.variables.insert("DISABLE_AUTO_COMPACT", "1".into());
    let advice = json!({"type": "advisor_message", "model": "claude-fable-5", "input_tokens": 9000, "output_tokens": 900});
    let cases = [
        ("haiku-5-5", json!({})),
        ("haiku-5-5", json!({"cache_read_input_tokens": 100_000})),
        ("3-5-haiku", json!({})),
        ("mythos-5-1", json!({"cache_read_input_tokens": 100_000})),
        ("mythos-5-2", json!({"speed": "fast"})),
        ("fable-5-2", json!({"speed": "fast"})),
        ("opus-5-6", json!({"speed": "fast", "inference_geo": "us"})),
        ("opus-4-8", json!({"speed": "fast"})),
        ("opus-4-6", json!({"speed": "fast"})),
        ("sonnet-5", json!({"speed": "fast", "server_tool_use": {"web_search_requests": 3}})),
        ("sonnet-5-6", json!({"cache_creation": {"ephemeral_1h_input_tokens": 200}})),
        ("opus-5-6", json!({"iterations": [{"type": "message", "input_tokens": 1000}, advice]})),
    ];
    let _supervisor = world.save().start();
    for (model, mut usage) in cases {
        let basic = json!({"input_tokens": 1000, "output_tokens": 100, "cache_creation_input_tokens": 300});
        usage.as_object_mut().unwrap().extend(basic.as_object().unwrap().clone());
        world.agent("a", &format!("model: claude-{model}")).json(&["reload"]);
        let stated = world.trigger("a", &format!("USAGE: {usage}"), &["--fresh"]);
        let id = world.detach("a", &format!("USAGE: {usage}\n{HANG}"), &["--fresh"]);
        world.began(&id);
        let estimated = world.json(&["cancel", "--force", &id])["job"].take();
        assert_eq!([&stated["costEstimated"], &estimated["costEstimated"]], [false, true], "{model} {usage}");
        let [stated, estimated] = [stated, estimated].map(|job| job["costUsd"].as_f64().unwrap());
        assert!((stated - estimated).abs() < 1e-9, "{model} {usage}: {stated} and {estimated}");
    }
}
