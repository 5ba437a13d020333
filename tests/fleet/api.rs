//! The HTTP API, the metrics, and who gets in.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn every_route_wants_the_token_and_no_other_site_gets_in() {
    let mut world = World::new();
    let (_supervisor, address, token) = world.agent("a", "").start_web();
    let status = |request: &str, headers: &[&str]| http(&address, request, headers, "").status;
    let (bearer, own) = (format!("authorization: Bearer {token}"), format!("origin: http://{address}"));
    for request in
        ["GET /", "GET /agents/a", "GET /app.js", "GET /api/status", "GET /metrics", "POST /api/pause"]
    {
        assert_eq!(
            [&[][..], &["authorization: Bearer wrong"], &[&bearer]].map(|headers| status(request, headers)),
            [401, 401, 200]
        );
        for foreign in ["host: rebound.example", "origin: http://127.0.0.1:1", "origin: null"] {
            assert_eq!(status(request, &[&bearer, foreign]), 403, "{request} {foreign}");
        }
    }
    assert_eq!(
        ["GET /nowhere", "GET /api/events", "GET /?token=wrong", "GET /jobs/x/later?at=0"]
            .map(|request| status(request, &[])),
        [401; 4]
    );

    let welcome = http(&address, &format!("GET /agents/a?token={token}"), &[], "").head;
    ["location: /agents/a#key=", "HttpOnly; SameSite=Lax", "default-src 'none'"]
        .iter()
        .for_each(|part| assert_has(&welcome, part));
    let cookie = format!(
        "cookie: other=1; {}",
        welcome.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap()
    );
    let key = format!("drover-key: {}", welcome.split("#key=").nth(1).unwrap().lines().next().unwrap());
    assert_eq!(status("GET /", &[&cookie]), 200);
    assert_eq!(
        [&[&*cookie, &own][..], &[&key, &own], &[&cookie, &key, &own]]
            .map(|headers| status("POST /api/pause", headers)),
        [403, 401, 200]
    );
}

#[test]
fn a_token_of_the_users_is_never_printed_or_inherited() {
    let mut world = World::new();
    world.settings = "web: {token_env: DASH, allowed_hosts: [fleet.example]}".into();
    assert_has(world.agent("a", "").refusal(&["start", "--web-port=0"]), "set DASH");
    world.write(".env", "DASH=my-own-token");
    let (supervisor, address, _) = world.start_web();
    assert_eq!(
        http(&address, "GET /", &["authorization: Bearer my-own-token", "host: fleet.example"], "").status,
        200
    );
    assert_eq!(world.output_of("a", "echo token=$DASH"), "token=");
    world.write(".env", "DASH=my-own-token\nOTHER=another-token");
    world.settings = "web: {token_env: OTHER}".into();
    assert_has(
        world.save().run(&["reload"]).stdout,
        "only at the next start: web.allowed_hosts, web.token_env, OTHER",
    );
    assert_eq!(world.output_of("a", "echo token=$DASH"), "token=");
    assert_lacks(supervisor.stderr(), "my-own-token");
}

#[test]
fn it_gives_what_the_commands_give() {
    let mut world = World::new();
    let (_supervisor, address, token) =
        world.agent("a", "schedules: {s: {type: cron, cron: '0 0 29 2 *'}}").start_web();
    let call = |request: &str, body: Value| {
        let reply = http(&address, request, &[&format!("authorization: Bearer {token}")], &body.to_string());
        (reply.status, reply.json())
    };
    let (status, first) = call("POST /api/agents/a/trigger", json!({"prompt": "SAY: hi"}));
    let first = text(&first["job"]["id"]);
    assert_eq!((status, text(&world.ended(first)["triggerType"])), (202, "web"));
    let (_, second) = call(&format!("POST /api/jobs/{first}/follow-up"), json!({"prompt": HANG}));
    let second = text(&second["job"]["id"]);
    world.began(second);
    let (_, cancelled) = call(&format!("POST /api/jobs/{second}/cancel"), json!({}));
    assert_eq!(
        (text(&cancelled["terminationType"]), &cancelled["job"]["sessionId"]),
        ("graceful", &world.job(first)["sessionId"])
    );

    for (path, command) in [
        ("jobs?status=completed&limit=5", &["jobs", "-S", "completed", "-l5"][..]),
        (&format!("jobs/{first}"), &["job", first]),
        ("costs", &["costs"]),
        ("sessions", &["sessions"]),
        ("approvals", &["approvals"]),
        ("containers", &["containers"]),
    ] {
        assert_eq!(call(&format!("GET /api/{path}"), json!({})), (200, world.json(command)));
    }
    assert_eq!(call("GET /api/agents/a", json!({})).1["agent"], world.status("a"));
    assert_eq!(
        call(&format!("GET /api/jobs/{first}/logs"), json!({})).1["logs"],
        json!(world.run(&["logs", "--json", "--job", first]).lines())
    );
    let page = |query: &str| call(&format!("GET /api/jobs/{first}/logs?{query}"), json!({})).1;
    let (all, last) = (page("")["logs"].as_array().unwrap().clone(), page("limit=1"));
    assert_eq!(page(&format!("before={}", last["start"]))["logs"], json!(all[..all.len() - 1]));
    for (action, status) in [("pause", "paused"), ("resume", "idle")] {
        call(&format!("POST /api/{action}"), json!({"agent": "a"}));
        assert_eq!(world.status("a")["schedules"][0]["status"], status);
    }
    for (request, body, status, code) in [
        ("POST /api/agents/nobody/trigger", json!({}), 404, "AGENT_NOT_FOUND"),
        ("POST /api/agents/a/trigger", json!({"promt": "x"}), 400, "BAD_REQUEST"),
        ("POST /api/agents/a/trigger", json!({"fresh": true, "fork": true}), 400, "BAD_REQUEST"),
        ("GET /api/jobs?status=bogus", json!({}), 400, "BAD_REQUEST"),
        ("GET /api/jobs?agent=nobody", json!({}), 404, "AGENT_NOT_FOUND"),
        ("GET /api/reload", json!({}), 405, "METHOD_NOT_ALLOWED"),
        (&format!("POST /api/jobs/{first}/cancel"), json!({}), 409, "JOB_NOT_RUNNING"),
    ] {
        let (found, reply) = call(request, body);
        assert_eq!((found, text(&reply["error"]["code"])), (status, code));
    }
}

#[test]
fn it_steers_cancels_and_reruns_a_run() {
    let mut world = World::new();
    let (_supervisor, address, token) = world.pipeline(&[FIX]).start_web();
    let call = |request: &str, body: Value| {
        let reply = http(&address, request, &[&format!("authorization: Bearer {token}")], &body.to_string());
        (reply.status, reply.json())
    };
    let body =
        json!({"schedule": "nightly", "prompt": answer(json!({"findings": [HOLD]})), "idempotencyKey": "k"});
    let [first, second] =
        [(); 2].map(|()| call("POST /api/agents/audit/trigger", body.clone()).1["job"]["id"].take());
    assert_eq!(first, second);
    let (run, held) = (text(&first), world.job_in_run(text(&first), 1));
    world.began(&held);

    let send = || call(&format!("POST /api/jobs/{held}/send"), json!({"text": "<b>Mind the gap.</b>"})).0;
    let rerun = || call(&format!("POST /api/jobs/{held}/rerun"), json!({}));
    assert_eq!((send(), rerun().0), (200, 409));
    let page =
        http(&address, &format!("GET /jobs/{held}"), &[&format!("authorization: Bearer {token}")], "").body;
    assert_has(&page, "Mind the gap.");
    assert_lacks(&page, "<b>Mind");
    assert_eq!(
        call(&format!("POST /api/jobs/{run}/cancel"), json!({"run": true})).1["run"]["status"],
        "cancelled"
    );
    world.release();
    let (status, again) = rerun();
    assert_eq!((send(), status, text(&again["job"]["triggerType"])), (409, 202, "web"));
    assert_eq!(world.run_ended(run)["status"], "completed");
    assert_eq!(call(&format!("GET /api/jobs?run={held}"), json!({})).1, world.json(&["jobs", "--run", run]));
}

#[test]
fn metrics_count_what_happened_and_outlast_a_prune() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world.agent("a", "model: claude-haiku-4-5");
    for prompt in ["SAY: hi", "SAY: hi", "STATUS: 400"] {
        world.trigger("a", prompt, &[]);
    }
    world.json(&["prune", "--keep=0"]);
    let (_supervisor, address, token) = world.start_web();
    world.write("faults/agent.a", "panic");
    until("it has restarted", || (world.status("a")["restarts"] == 1).then_some(()));
    world.detach("a", "WAIT: 600", &["--fresh"]);
    world.detach("a", "SAY: hi", &[]);
    until("it has its container", || world.status("a")["running"][0]["containerId"].as_str().map(drop));
    let metrics = http(&address, "GET /metrics", &[&format!("authorization: Bearer {token}")], "").body;
    for sample in [
        r#"jobs_total{agent="a",status="completed",exit_reason="success"} 2"#,
        r#"jobs_total{agent="a",status="failed",exit_reason="error"} 1"#,
        r#"job_duration_seconds_bucket{le="+Inf",agent="a"} 3"#,
        r#"queue_depth{agent="a"} 1"#,
        r#"cost_usd_total{agent="a"} 0.003"#,
        r#"agent_restarts_total{agent="a"} 1"#,
        r#"containers{agent="a",state="busy"} 1"#,
    ] {
        assert_has(&metrics, &format!("\ndrover_{sample}"));
    }
}

#[test]
fn the_demo_keeps_running_behind_its_dashboard() {
    let world = World::new();
    let demo = world.spawn(&["demo", "--web-port=0"]);
    let url = until("it gives its address", || {
        Some(demo.stdout().split("http://").nth(1)?.split_once('\n')?.0.to_owned())
    });
    let (address, token) = url.split_once("/?token=").unwrap();
    let page = || http(address, "GET /", &[&format!("authorization: Bearer {token}")], "").body;
    until("a job has failed, and another asks", || {
        (page().contains("What failed") && page().contains("Waiting for you")).then_some(())
    });
    demo.signal(Signal::INT);
    demo.wait().succeeds();
}

#[test]
fn the_config_switches_it_on_and_a_quiet_log_still_gives_the_address() {
    let mut world = World::new();
    world.settings = "web: {enabled: true, port: 0}".into();
    world.variables.insert("DROVER_LOG", "warn".into());
    let supervisor = world.agent("a", "").spawn(&["start"]);
    until("it is up", || (world.json(&["status"])["fleet"]["state"] == "running").then_some(()));
    until("it gives its address", || {
        supervisor.stderr().contains("dashboard: http://127.0.0.1:").then_some(())
    });
    assert_lacks(supervisor.stderr(), "supervising");
}

#[test]
fn the_health_route_takes_no_token_and_opens_no_other() {
    let mut world = World::new();
    let (_supervisor, address, _) = world.agent("a", "").start_web();
    let reply = http(&address, "GET /healthz", &["host: drover.default.svc"], "");
    assert_eq!((reply.status, &*reply.body), (200, "ok\n"));
    for path in ["/healthz/", "/healthz/../api/status", "/healthz/api/status"] {
        assert_eq!(http(&address, &format!("GET {path}"), &[], "").status, 401, "{path}");
    }
}
