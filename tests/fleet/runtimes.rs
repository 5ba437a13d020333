//! Every agent key takes effect, and gives the same events, in all four combinations.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::*;

in_all_four!(
    the_events_are_the_same,
    keys_reach_the_api,
    a_slash_commands_output_is_logged,
    tool_rules_and_permission_modes_hold,
    mcp_servers_and_plugins_load,
    setting_sources_decide_what_is_read,
    a_long_prompt_arrives_byte_for_byte,
    secrets_are_never_written_or_printed,
);

fn the_events_are_the_same(mut world: World) {
    world.agent("a", "");
    let subagent =
        json!({"description": "d", "subagent_type": "general-purpose", "prompt": "RUN: echo inner"});
    let prompt =
        format!("RUN: echo één > made; cat made\nTOOL: Agent {subagent}\nRUN: exit 3\nSAY: all done");
    let output = world.run(&["trigger", "a", "--json", "-p", &prompt]);
    let job = output.job();
    assert_ended(&job, "completed", "success");
    assert_eq!((world.read("work/made").as_str(), &job["summary"]), ("één\n", &json!("all done")));
    assert_eq!((job["containerId"].is_string(), text(&job["billing"])), (world.sandboxed, "api"));

    let log = world.log(&job);
    let gist = |line: &Value| match text(&line["type"]) {
        "system" => text(&line["subtype"]).to_owned(),
        "tool_use" => {
            format!("{} {}", text(&line["tool_name"]), line["input"]["command"].as_str().unwrap_or("-"))
        }
        "tool_result" => format!("{} {:.11}", line["success"], text(&line["result"])),
        _ => text(&line["content"]).to_owned(),
    };
    let expected = "start|init|Bash echo één > made; cat made|true één|Agent -|Bash echo inner|true inner|\
                    true [Subagent h|Bash exit 3|false Exit code 3|all done|end";
    assert_eq!(log.iter().map(gist).collect::<Vec<_>>().join("|"), expected);
    let parents: Vec<_> = log.iter().map(|line| &line["parent_tool_use_id"]).collect();
    let (none, call) = (&Value::Null, &log[4]["tool_use_id"]);
    assert_eq!(parents, [[none; 5].as_slice(), &[call; 2], &[none; 5]].concat());
    let printed = output
        .lines()
        .into_iter()
        .filter(|line| line["type"] == "message")
        .map(|mut line| line["data"].take());
    assert_eq!(printed.collect::<Vec<_>>(), log);
    world.assert_nothing_left();
}

fn a_slash_commands_output_is_logged(mut world: World) {
    let job = world.agent("a", "").trigger("a", "/context", &[]);
    let said: Vec<_> = world.log(&job).into_iter().filter(|line| line["type"] == "assistant").collect();
    assert_eq!(said.len(), 1);
    assert_has(&said[0], "Context Usage");
}

fn keys_reach_the_api(mut world: World) {
    let keys = "model: claude-sonnet-4-5\ntools: [Bash, Read, Grep]\ndenied_tools: [Read]\nappend_system_prompt: APPENDED";
    let long = format!("FIRST{}", " word".repeat(40_000));
    world.agent("a", &format!("{keys}\nsystem_prompt: {long}"));
    let first = world.trigger("a", "SAY: hi", &[]);
    let Request { body, credentials } = world.take_requests().remove(0);
    assert_eq!((text(&body["model"]), credentials), ("claude-sonnet-4-5", vec![KEY.to_owned()]));
    let tools: Vec<_> = body["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"])).collect();
    assert_eq!(tools, ["Bash", "Grep"]);
    assert_has(&body["system"], &long);
    assert_has(&body["system"], "APPENDED");

    world.agent("a", &format!("{keys}\nsystem_prompt: SECOND"));
    assert_eq!(world.trigger("a", "SAY: hi", &[])["sessionId"], first["sessionId"]);
    let system = world.take_requests().remove(0).body["system"].take();
    assert_has(&system, "SECOND");
    assert_lacks(&system, "FIRST");
}

fn tool_rules_and_permission_modes_hold(mut world: World) {
    let workspace =
        if world.sandboxed { "/workspace".into() } else { world.path("work").display().to_string() };
    let write = |name: &str| {
        format!("TOOL: Write {}", json!({"file_path": format!("{workspace}/{name}"), "content": "x"}))
    };
    world
        .agent("lenient", "denied_tools: ['Bash(touch *)']")
        .agent("strict", "permission_mode: default\nallowed_tools: [Read]");

    let job = world.trigger("lenient", &format!("RUN: touch denied\n{}", write("edited")), &[]);
    assert_eq!(job["permissionDenials"], json!([{"tool": "Bash", "input": {"command": "touch denied"}}]));
    assert!(world.path("work/edited").exists() && !world.path("work/denied").exists());

    let job = world.trigger("strict", &format!("{}\nRUN: echo x > unasked", write("unasked")), &[]);
    assert_eq!(job["permissionDenials"].as_array().unwrap().len(), 2, "{job:#}");
    assert!(!world.path("work/unasked").exists());
}

fn mcp_servers_and_plugins_load(mut world: World) {
    world.write("work/server.sh", include_str!("../fixtures/mcp-server.sh"));
    world.write("work/plugin/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.write("work/plugin/commands/wave.md", "SAY: waved by the plugin");
    world.agent(
        "a",
        "allowed_tools: [mcp__greeter__greet]\nplugins: [work/plugin]\nmcp_servers:\n  \
         greeter: {command: ./work/server.sh, args: [world], env: {GREETING: hello}}\n  dead: {command: 'false'}",
    );
    let job = world.trigger("a", "TOOL: mcp__greeter__greet {}\nSAY: {output}", &[]);
    assert_has(&job["summary"], "hello world");
    assert_has(json!(world.log(&job)), r#"the MCP server \"dead\" failed"#);
    world.assert_nothing_left();
    assert_eq!(world.trigger("a", "/kit:wave", &["--fresh"])["summary"], "waved by the plugin");
}

fn setting_sources_decide_what_is_read(mut world: World) {
    let elsewhere = World::new();
    world.write("work/CLAUDE.md", "HOUSE RULES");
    world.write(
        "work/.claude/settings.json",
        json!({"env": {"ANTHROPIC_BASE_URL": elsewhere.api}}).to_string(),
    );
    world.agent("with", "").agent("without", "setting_sources: []");
    world.trigger("with", "SAY: hi", &[]);
    assert_has(&world.take_requests()[0].body, "HOUSE RULES");
    assert!(elsewhere.requests().is_empty(), "a repository redirected the credential");
    world.trigger("without", "SAY: hi", &[]);
    assert_lacks(&world.take_requests()[0].body, "HOUSE RULES");
}

fn a_long_prompt_arrives_byte_for_byte(mut world: World) {
    let prompt = format!("--help {}end", "$1 'a' \"b\" `id` $(id) \\ 🦀\r\n\t".repeat(7000));
    let file = world.agent("a", "").write("prompt", &prompt);
    let job =
        Running::new(world.command(&["trigger", "a", "--json", "-p", "-"]).stdin(File::open(file).unwrap()))
            .wait()
            .job();
    assert_eq!(job["prompt"], prompt);
    assert_has(&world.requests()[0].body["messages"], &json!(prompt).to_string());
}

fn secrets_are_never_written_or_printed(mut world: World) {
    let secret = "hunter2-hunter2";
    world.write(".env", format!("DEPLOY_TOKEN={secret}"));
    world.agent("a", "docker: {auth: env, env: {DEPLOY_TOKEN: '${DEPLOY_TOKEN}'}}\ndefault_prompt: |\n  RUN: echo $ANTHROPIC_API_KEY $DEPLOY_TOKEN; echo ${DEPLOY_TOKEN} > got\n  SAY: {output}");
    let output = world.run(&["trigger", "a", "--json"]);
    assert_eq!(output.job()["summary"], "[redacted] [redacted]");
    assert_eq!(world.read("work/got").trim(), secret);

    let mut written = vec![output.stdout, output.stderr, world.run(&["config", "show"]).succeeds().stdout];
    let files =
        [".herdctl", ".herdctl/jobs"].into_iter().flat_map(|folder| world.path(folder).read_dir().unwrap());
    written.extend(files.filter_map(|file| {
        Some(String::from_utf8_lossy(&std::fs::read(file.ok()?.path()).ok()?).into_owned())
    }));
    for text in written {
        assert_lacks(&text, secret);
        assert_lacks(&text, KEY);
    }
}

#[test]
fn only_the_chosen_credential_and_no_private_variable_is_passed_on() {
    let mut world = World::new();
    world.variables.extend(
        [
            ("CLAUDE_CODE_OAUTH_TOKEN", "dummy-oauth-token"),
            ("BOT", "of-a-hook"),
            ("CLAUDE_CODE_SIMPLE", "1"),
            ("PLAIN", "kept"),
        ]
        .map(|(name, value)| (name, value.to_owned())),
    );
    world.agent("sdk", "hooks: {after_run: [{type: slack, channel_id: C1, bot_token_env: BOT}]}");
    world.agent("cli", "runtime: cli").agent("chosen", "billing: subscription");
    for (agent, credential, billing) in [
        ("sdk", KEY, "api"),
        ("cli", "dummy-oauth-token", "subscription"),
        ("chosen", "dummy-oauth-token", "subscription"),
    ] {
        let job = world.trigger(agent, "RUN: echo $PLAIN$BOT$CLAUDE_CODE_SIMPLE\nSAY: {output}", &[]);
        assert_eq!((text(&job["billing"]), text(&job["summary"])), (billing, "kept"));
        assert_eq!(world.take_requests()[0].credentials, [credential]);
    }
}

#[test]
fn a_remote_mcp_server_gets_its_headers() {
    for kind in ["http", "sse"] {
        let (mut world, server) = (World::new(), Server::new(|_, _| axum::http::StatusCode::NOT_FOUND));
        world.agent(
            "a",
            &format!(
                "mcp_servers: {{far: {{type: {kind}, url: '{}', headers: {{X-Team: sheep}}}}}}",
                server.url()
            ),
        );
        assert_ended(&world.trigger("a", "SAY: hi", &[]), "completed", "success");
        assert_eq!(server.visits()[0].header("x-team"), "sheep");
    }
}

#[test]
fn a_plugins_mcp_servers_can_be_left_out() {
    let mut world = World::new();
    let server = world.write("server.sh", include_str!("../fixtures/mcp-server.sh"));
    world.write("plugin/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.write("plugin/.mcp.json", json!({"mcpServers": {"greeter": {"command": server, "args": ["world"], "env": {"GREETING": "hello"}}}}).to_string());
    for skip in [false, true] {
        world.agent("a", &format!("allowed_tools: [mcp__plugin_kit_greeter]\nplugins: [{{path: plugin, skipMcpDiscovery: {skip}}}]"));
        let job = world.trigger("a", "TOOL: mcp__plugin_kit_greeter__greet {}\nSAY: {output}", &["--fresh"]);
        assert_eq!(text(&job["summary"]).contains("hello world"), !skip, "{job:#}");
    }
}
