//! A secret goes only where it was meant to go.

use std::fs;

use axum::http::StatusCode;
use serde_json::json;

use crate::support::*;

/// Everything in the state directory's database and logs.
fn stored(world: &World) -> String {
    let files = [".herdctl", ".herdctl/jobs"]
        .into_iter()
        .flat_map(|folder| fs::read_dir(world.path(folder)).unwrap());
    files
        .filter_map(|file| Some(String::from_utf8_lossy(&fs::read(file.ok()?.path()).ok()?).into_owned()))
        .collect()
}

#[test]
fn a_pending_hook_never_gets_the_token_of_another() {
    let mut world = World::new();
    let first = Server::new(|_, _| (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "600")]));
    let second = Server::new(|_, _| "ok");
    let [one, two] = [(&first, "token-one"), (&second, "token-two")].map(|(server, token)| {
        format!("{{type: webhook, url: '{}', headers: {{Authorization: 'Bearer {token}'}}}}", server.url())
    });
    let supervisor = world.agent("a", &format!("hooks: {{after_run: [{one}, {two}]}}")).start();
    let id = world.trigger("a", "SAY: hi", &[])["id"].take();
    until("the first has been tried", || first.visits().pop());
    drop(supervisor);

    let _supervisor = world.agent("a", &format!("hooks: {{after_run: [{two}]}}")).start();
    assert_eq!(
        until("the second is delivered", || second.visits().pop()).header("authorization"),
        "Bearer token-two"
    );
    assert_eq!(world.job(text(&id))["hooks"][0]["status"], "failed");
    let tokens: Vec<_> =
        first.visits().iter().map(|visit| visit.header("authorization").to_owned()).collect();
    assert_eq!(tokens, ["Bearer token-one"]);
}

#[test]
fn a_token_that_is_replaced_while_its_job_runs_is_not_stored() {
    let mut world = World::new();
    let server = Server::new(|_, _| (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "600")]));
    world.write(".env", "HOOK_TOKEN=old-token-1");
    let hook =
        format!("{{type: webhook, url: '{}', headers: {{Authorization: '${{HOOK_TOKEN}}'}}}}", server.url());
    let _supervisor = world.agent("a", &format!("hooks: {{after_run: [{hook}]}}")).start();
    world.begin("a", HOLD);
    world.write(".env", "HOOK_TOKEN=new-token-1");
    world.json(&["reload"]);
    world.release();
    assert_eq!(until("it is tried", || server.visits().pop()).header("authorization"), "old-token-1");
    assert_lacks(stored(&world), "old-token-1");
}

#[test]
fn cleaning_text_for_a_terminal_reveals_nothing_and_hides_nothing() {
    let mut world = World::new();
    world.variables.insert("GITHUB_TOKEN", "ghp_0123456789abcdef".into());
    let prompt = r"RUN: env | grep --color=always ghp_; printf 'a\033]0;title\nb\033Pdevice\nc\rd'";
    let job = world.agent("a", "").trigger("a", &format!("{prompt}\nSAY: {{output}}"), &[]);
    assert_lacks(stored(&world), "0123456789abcdef");
    for command in [&["job", text(&job["id"])][..], &["logs", "--job", text(&job["id"])]] {
        let shown = world.run(command).stdout;
        ["GITHUB_TOKEN=[redacted]", "a␛]0;title", "b␛Pdevice", "c␍d"]
            .iter()
            .for_each(|part| assert_has(&shown, part));
        assert_lacks(shown, "\x1b");
    }
}

#[test]
fn every_field_that_an_agent_writes_is_redacted() {
    let mut world = World::new();
    let call = json!({"type": "tool_use", "id": KEY, "name": KEY, "input": {}});
    let lines = [
        json!({"type": "assistant", "message": {"id": "1", "model": KEY, "usage": {"input_tokens": 1}, "content": [call]}}),
        json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": KEY}]}}),
        json!({"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool", "tool_name": KEY}}),
        json!({"type": "result", "subtype": "success", "permission_denials": [{"tool_name": KEY}], "modelUsage": {KEY: {}}}),
    ];
    world.write("work/lines", lines.map(|line| format!("{line}\n")).concat());
    world.write("work/found", json!({KEY: [KEY]}).to_string().replace('-', r"\u002d"));
    let hooks = "[{type: shell, command: 'cat >> ../payloads'}]";
    world
        .agent("a", &format!("approvals: ask\nhooks: {{after_run: {hooks}, on_approval: {hooks}}}"))
        .fake_claude("init; cp found metadata.json; cat lines");
    assert_ended(&world.trigger("a", "hi", &[]), "completed", "success");
    assert_has(world.read("payloads"), r#""metadata":{"[redacted]":["[redacted]"]}"#);
    assert_lacks(stored(&world) + &world.read("payloads"), KEY);
}

#[test]
fn a_secret_is_not_left_over_by_a_cut_or_written_as_a_number() {
    let mut world = World::new();
    world.variables.insert("PIN_SECRET", "48151623".into());
    let cut = "printf $ANTHROPIC_API_KEY >&2; head -c 65525 /dev/zero | tr -c . . >&2; false";
    let hooks = format!("[{{type: shell, command: 'cat > ../payload'}}, {{type: shell, command: '{cut}'}}]");
    world.agent("a", &format!("hooks: {{after_run: {hooks}}}"));
    world.fake_claude(r#"init; echo '{"pin": 48151623, "n": -1.5e3}' > metadata.json; result"#);
    let id = world.trigger("a", "hi", &[])["id"].take();
    assert_has(world.read("payload"), r#"{"pin":"[redacted]","n":-1.5e3}"#);
    assert_lacks(world.job(text(&id)), &KEY[KEY.len() - 10..]);
}

#[test]
fn a_gateways_token_in_claudes_settings_goes_to_no_other_address() {
    let mut world = World::of("cli", false).unwrap();
    world.variables.remove("ANTHROPIC_API_KEY");
    let gateway = Server::new(|_, _| StatusCode::BAD_REQUEST);
    let settings = |url: &str| {
        json!({"env": {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": "gateway-1"}}).to_string()
    };
    world.agent("a", "").write("home/.claude/settings.json", settings(&gateway.url()));
    let job = world.trigger("a", "SAY: hi", &[]);
    assert_ended(&job, "failed", "auth");
    assert_has(&job["error"], "set ANTHROPIC_BASE_URL");
    assert_has(world.run(&["doctor"]).stdout, "settings.json");
    assert!(world.requests().is_empty());

    world.write("home/.claude/settings.json", settings(&world.api));
    assert_ended(&world.trigger("a", "SAY: hi", &[]), "completed", "success");
    assert_each(&world.requests(), |request| request.credentials == ["gateway-1"]);
}

in_all_four!(a_console_login_is_an_api_key);

fn a_console_login_is_an_api_key(mut world: World) {
    world.variables.remove("ANTHROPIC_API_KEY");
    world.agent("a", "billing: api").write("home/.claude.json", r#"{"primaryApiKey": "dummy-console-key"}"#);
    let job = world.trigger("a", "SAY: dummy-console-key", &[]);
    assert_eq!(
        [&job["credential"], &job["billing"], &job["summary"]],
        ["the Console login", "api", "[redacted]"]
    );
    assert_each(&world.requests(), |request| request.credentials == ["dummy-console-key"]);
}
