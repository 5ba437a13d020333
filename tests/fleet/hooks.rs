//! Hooks run for every outcome, tell the truth, and are never lost.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::*;

const RECORD: &str = "{type: shell, command: 'cat >> ../payloads; echo >> ../payloads'}";

in_all_four!(metadata_decides_and_a_stale_file_does_not);

fn payloads(world: &World, count: usize) -> Vec<Value> {
    until("the hooks have run", || {
        let text = world.read("payloads");
        (text.matches('\n').count() == count)
            .then(|| text.lines().map(|line| line.parse().unwrap()).collect())
    })
}

/// Each hook's status and its number of attempts.
fn results(world: &World, job: &Value) -> Vec<String> {
    let hooks = world.job(text(&job["id"]))["hooks"].take();
    hooks
        .as_array()
        .unwrap()
        .iter()
        .map(|hook| format!("{} {}", text(&hook["status"]), hook["attempts"]))
        .collect()
}

fn metadata_decides_and_a_stale_file_does_not(mut world: World) {
    let hook =
        |path: &str| format!("{{type: shell, command: 'echo {path} >> ../fired', when: metadata.{path}}}");
    let hooks = ["alert", "quiet", "deep.list", "deep.list.length"].map(hook).join(", ");
    let prompt = r#"RUN: echo '{"alert": true, "quiet": 0, "deep": {"list": []}}' > metadata.json"#;
    let schedule = format!("schedules: {{s: {{type: interval, interval: 1h, prompt: {}}}}}", json!(prompt));
    let supervisor = world.agent("a", &format!("hooks: {{after_run: [{hooks}]}}\n{schedule}")).start();
    until("the scheduled job's hooks have run", || {
        (world.read("fired") == "alert\ndeep.list\n").then_some(())
    });
    world.run(&["stop"]).succeeds();
    supervisor.wait();

    world.write("outside.json", r#"{"alert": true}"#);
    let link =
        format!("RUN: touch ../outside.json; ln -sf {} metadata.json", world.path("outside.json").display());
    for prompt in ["SAY: nothing new", &link] {
        assert_eq!(results(&world, &world.trigger("a", prompt, &[])), ["skipped 0"; 4]);
    }
}

#[test]
fn the_payload_is_herdctls_and_a_one_off_trigger_delivers_it() {
    let mut world = World::new();
    let keys = format!(
        "identity: {{name: Ada}}\nschedules: {{s: {{type: chat}}}}\nhooks: {{after_run: [{RECORD}]}}"
    );
    let job = world.agent("a", &keys).trigger("a", &format!("SAY: done with {KEY}"), &["-S", "s"]);
    let payload: Value = world.read("payloads").parse().unwrap();
    let (times, milliseconds) =
        (&payload["job"], (job["durationSeconds"].as_f64().unwrap() * 1000.0).round() as u64);
    let expected = json!({
        "event": "completed",
        "job": {
            "id": job["id"], "agentId": "a", "scheduleName": "s",
            "startedAt": times["startedAt"], "completedAt": times["completedAt"], "durationMs": milliseconds,
            "runId": job["id"], "attempt": 1, "transient": false, "willRetry": false,
        },
        "result": {"success": true, "output": "done with [redacted]"},
        "agent": {"id": "a", "name": "Ada"},
    });
    assert_eq!(payload, expected);
    assert_eq!(
        text(&times["completedAt"]).parse::<jiff::Timestamp>().unwrap(),
        text(&job["finishedAt"]).parse().unwrap()
    );
}

#[test]
fn every_outcome_has_its_event_and_a_crash_loses_none() {
    let mut world = World::new();
    let on_timeout = "{type: shell, command: 'echo >> ../timeouts', on_events: [timeout]}";
    world.defaults = format!("hooks: {{after_run: [{on_timeout}, {RECORD}], on_error: [{RECORD}]}}");
    let supervisor = world.agent("a", "").agent("slow", "timeout: 1s").start();
    world.trigger("a", "STATUS: 400", &["--fresh"]);
    payloads(&world, 2);
    world.trigger("slow", HANG, &[]);
    payloads(&world, 4);
    world.run(&["cancel", &world.begin("a", HANG)]).succeeds();
    payloads(&world, 5);
    world.begin("a", HANG);
    drop(supervisor);
    let _supervisor = world.start();
    let all = payloads(&world, 7);
    let events: Vec<_> = all.iter().map(|payload| text(&payload["event"])).collect();
    assert_eq!(events, ["failed", "failed", "timeout", "timeout", "cancelled", "failed", "failed"]);
    assert!(
        all.iter()
            .all(|payload| payload["result"]["success"] == false && payload["result"]["error"].is_string())
    );
    assert_eq!(world.read("timeouts"), "\n");
}

#[test]
fn a_slow_hook_blocks_no_job_and_survives_any_crash() {
    let mut world = World::new();
    let slow = "echo >> ../began; until [ -e released ]; do sleep 0.05; done; echo $HOOK_TOKEN >> ../done";
    world.write(".env", "HOOK_TOKEN=a-hooks-secret");
    let supervisor = world
        .agent("a", &format!("hooks: {{after_run: [{{type: shell, command: '{slow}', timeout: 5m}}]}}"))
        .start();
    let began = |times| until("the hooks have begun", || (world.read("began").len() == times).then_some(()));
    let jobs = [(); 2].map(|()| world.trigger("a", "SAY: hi", &[]));
    began(2);
    world.write("faults/hooks.fleet", "panic");
    began(4);
    drop(supervisor);
    until("nothing is left of them", || world.processes().is_empty().then_some(()));
    let _supervisor = world.start();
    began(6);
    world.release();
    until("both are delivered", || {
        jobs.iter().all(|job| results(&world, job) == ["delivered 1"]).then_some(())
    });
    assert_eq!(world.read("done"), "a-hooks-secret\n".repeat(2));
    assert_eq!(world.job(text(&jobs[0]["id"]))["status"], "completed");
}

#[test]
fn a_failing_hook_is_shown_and_changes_no_outcome() {
    let mut world = World::new();
    let hooks = "[{type: shell, name: vital, command: 'echo broken >&2; exit 3', continue_on_error: false}, \
                  {type: shell, command: 'tail -f /dev/null', timeout: 200}, {type: shell, command: 'true'}]";
    let output = world
        .agent("a", &format!("hooks: {{after_run: {hooks}}}"))
        .run(&["trigger", "a", "--json", "-p", "SAY: hi"]);
    let job = output.job();
    assert_ended(&job, "completed", "success");
    assert_has(output.stderr, "the hook vital failed: it exited with 3: broken");
    assert_eq!(results(&world, &job), ["failed 1", "failed 1", "delivered 1"]);
    assert_has(
        world.run(&["job", text(&job["id"])]).stdout,
        "after_run[1] (shell) failed: it ran for over 200ms",
    );
    assert_eq!(world.job(text(&job["id"]))["warnings"].as_array().unwrap().len(), 1);
    until("nothing is left of them", || world.processes().is_empty().then_some(()));
}

#[test]
fn a_webhook_retries_what_may_pass_and_waits_as_it_is_told() {
    let mut world = World::new();
    let server = Server::new(|visit, earlier| match (visit.uri.as_str(), earlier) {
        ("/gone", _) => (StatusCode::GONE, [("retry-after", "0")]),
        ("/tomorrow", _) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "86400")]),
        (_, 0) => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")]),
        (_, 1) => (StatusCode::BAD_GATEWAY, [("x", "")]),
        _ => (StatusCode::NO_CONTENT, [("x", "")]),
    });
    world.write(".env", "HOOK_TOKEN=a-hooks-secret");
    let hook = |path| {
        format!(
            "{{type: webhook, url: '{}/{path}', method: PUT, headers: {{Authorization: 'Bearer ${{HOOK_TOKEN}}'}}}}",
            server.url()
        )
    };
    let job = world
        .agent(
            "a",
            &format!("hooks: {{after_run: [{}]}}", ["flaky", "gone", "tomorrow"].map(hook).join(", ")),
        )
        .trigger("a", "SAY: hi", &[]);
    assert_eq!(results(&world, &job), ["delivered 3", "failed 1", "failed 1"]);

    let visits = server.visits();
    assert!((visits[1].time - visits[0].time).as_secs() >= 3);
    assert_eq!(
        (visits[2].method.as_str(), visits[2].header("authorization")),
        ("PUT", "Bearer a-hooks-secret")
    );
    assert_eq!(visits[2].body.parse::<Value>().unwrap()["job"]["id"], job["id"]);
    assert_eq!(visits[0].header("idempotency-key"), visits[2].header("idempotency-key"));
    assert_lacks(
        String::from_utf8_lossy(&std::fs::read(world.path(".herdctl/drover.db")).unwrap()),
        "a-hooks-secret",
    );
}

#[test]
fn chat_messages_fit_and_ping_nobody() {
    let mut world = World::new();
    let server = Server::new(|visit, earlier| match earlier {
        0 => r#"{"ok": false, "error": "ratelimited"}"#,
        _ if visit.body.contains("C-GONE") => r#"{"ok": false, "error": "channel_not_found"}"#,
        _ => r#"{"ok": true}"#,
    });
    let url = server.url();
    world.write(
        ".env",
        format!(
            "DROVER_SLACK_API={url}\nDROVER_DISCORD_API={url}\nSLACK_BOT_TOKEN=slack-token\nBOT=discord-token"
        ),
    );
    let hooks = "[{type: slack, channel_id: C1}, {type: slack, channel_id: C-GONE}, {type: discord, channel_id: '42', bot_token_env: BOT}]";
    world.settings = "web: {url: 'https://fleet.example/'}".into();
    let prompt = format!("SAY: @everyone <!channel> <@U1> \u{202e} {}", "🐑&".repeat(3000));
    let job = world.agent("a", &format!("hooks: {{after_run: {hooks}}}")).trigger("a", &prompt, &[]);
    assert_eq!(results(&world, &job), ["delivered 2", "failed 1", "delivered 1"]);
    assert_has(world.run(&["job", text(&job["id"])]).stdout, "Slack refused it: channel_not_found");

    let [_, slack, _, discord] = &server.visits()[..] else { panic!("{:?}", server.visits()) };
    assert_eq!(
        (slack.uri.as_str(), slack.header("authorization")),
        ("/chat.postMessage", "Bearer slack-token")
    );
    assert_eq!(
        (discord.uri.as_str(), discord.header("authorization")),
        ("/channels/42/messages", "Bot discord-token")
    );
    let [slack, discord] = [slack, discord].map(|visit| visit.body.parse::<Value>().unwrap());
    assert_eq!(discord["allowed_mentions"], json!({"parse": []}));
    assert_has(&slack["text"], "&lt;!channel&gt; &lt;@U1&gt; &lt;U+202E&gt;");
    let link = json!(format!("https://fleet.example/jobs/{}", text(&job["id"])));
    assert_eq!([&slack["attachments"][0]["title_link"], &discord["embeds"][0]["url"]], [&link; 2]);
    for (message, limit) in [(&slack["text"], 4000), (&discord["embeds"][0]["description"], 4096)] {
        assert_lacks(message, "@everyone");
        assert!((3000..=limit).contains(&text(message).encode_utf16().count()));
    }
}

#[test]
fn a_triggered_job_can_fire_a_hook_from_a_file_of_its_choice() {
    let mut world = World::new();
    world.agent(
        "a",
        "metadata_file: m.json\nhooks: {after_run: [{type: shell, command: 'true', when: metadata.alert}]}",
    );
    let job = world.trigger("a", r#"RUN: echo '{"alert": true}' > m.json"#, &[]);
    assert_eq!(results(&world, &job), ["delivered 1"]);
}

#[test]
fn a_hook_that_an_empty_variable_leaves_blank_is_a_warning() {
    let mut world = World::new();
    world.write(".env", "CHANNEL=#general");
    world.agent(
        "a",
        "hooks: {on_error: [{type: slack, channel_id: '${CHANNEL}'}, {type: shell, command: ' '}]}",
    );
    let warnings = world.json(&["config", "validate"])["warnings"].take();
    ["`channel_id` is empty", "`command` is empty"].iter().for_each(|said| assert_has(&warnings, said));
}
