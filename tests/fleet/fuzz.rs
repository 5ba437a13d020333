//! Damaged input crashes no parser, and stops nothing else from working.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_config::{Environment, load};
use serde_json::{Value, json};

use crate::support::*;

fn files_under(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let inside = |path: PathBuf| match path.is_dir() {
        true => files_under(&path, extension),
        false => Vec::from_iter(path.extension().is_some_and(|found| found == extension).then_some(path)),
    };
    let mut files: Vec<_> =
        fs::read_dir(folder).unwrap().flat_map(|entry| inside(entry.unwrap().path())).collect();
    files.sort();
    files
}

fn open(socket: &Path, request: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let _ = stream.write_all(request);
    stream
}

/// Fails if the other side neither answers nor hangs up.
fn read_all(mut stream: UnixStream) -> String {
    let mut answer = Vec::new();
    let error = stream.read_to_end(&mut answer).err().map(|error| error.kind());
    assert_ne!(error, Some(std::io::ErrorKind::WouldBlock));
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn the_config_loader() {
    let (world, root) = (World::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let read = |folder: &str, kind| {
        files_under(&root.join(folder), kind).into_iter().map(|file| fs::read_to_string(file).unwrap())
    };
    let pages: String = read("docs", "md").collect();
    let blocks = pages.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned());
    let named = |text: String| {
        if text.starts_with("name:") || text.contains("\nname:") { text } else { format!("name: a\n{text}") }
    };
    let samples: Vec<_> = read("examples", "yaml").chain(blocks).collect();
    let agents: Vec<_> = samples.iter().cloned().map(named).collect();
    let environment = Environment::from_iter([("HOME", "/home/me")]);
    let mut loaded = 0;
    fuzz(|mutator| {
        for case in 0..1500 {
            let fleet =
                if case % 3 == 0 { mutator.one_of(&samples) } else { b"agents: [{path: a.yaml}]".into() };
            let variables =
                b"GITHUB_TOKEN='a b' # c\nexport SLACK_CHANNEL=\"x\\n\"\nALERT_TOKEN=1\nWEBHOOK_SECRET=2\n";
            world.write(".env", if case % 10 == 1 { mutator.mutate(variables) } else { variables.into() });
            world.write("a.yaml", mutator.one_of(&agents));
            match load(&world.write("herdctl.yaml", fleet), &environment) {
                Ok(found) => loaded += usize::from(found.fleet.to_json().is_object()),
                Err(problems) => assert!(
                    problems.errors().all(|error| !error.help.is_empty()) && !problems.to_string().is_empty()
                ),
            }
        }
    });
    assert!(loaded > 30, "only {loaded} cases got through the loader");
}

#[test]
fn the_stream_and_the_session_file() {
    let mut world = World::new();
    let claude = world.variables["DROVER_CLAUDE"].clone();
    world
        .agent("sdk", "")
        .agent("cli", "runtime: cli")
        .fake_claude(&format!("'{claude}' \"$@\" | tee -a ../recorded"));
    assert_ended(&world.trigger("sdk", "RUN: echo hi\nSAY: {output}", &[]), "completed", "success");
    let session = fs::read_to_string(&files_under(&world.path("home/.claude/projects"), "jsonl")[0]).unwrap();
    let rare = [
        json!({"type": "rate_limit_event", "rate_limit_info": {"status": "allowed", "resetsAt": 1800000000}}),
        json!({"type": "control_request", "request_id": "1", "request": {"subtype": "can_use_tool", "tool_name": "Bash", "input": {}}}),
        json!({"type": "system", "subtype": "api_retry", "attempt": 1, "max_retries": 9, "error_status": 529, "error": "overloaded"}),
    ];
    let recorded = world.read("recorded") + &session + &rare.map(|line| format!("{line}\n")).concat();
    let samples: Vec<_> = recorded.lines().filter(|line| line.len() < 5000).collect();

    world.fake_claude(r#"cat <&0 >/dev/null & init; cat ../lines >> "$transcript"; cat ../lines"#);
    let supervisor = world.start();
    fuzz(|mutator| {
        for agent in ["sdk", "cli"].repeat(10) {
            world.write("lines", (0..200).map(|_| mutator.one_of(&samples)).collect::<Vec<_>>().join(&b'\n'));
            let job = world.trigger(agent, "hi", &["--fresh"]);
            assert_lacks(supervisor.stderr(), "panicked");
            let last = world.log(&job).pop().unwrap();
            assert!(last["subtype"] == "end" || last["type"] == "error", "{last}");
            for command in [
                &["job", text(&job["id"])][..],
                &["logs", "--job", text(&job["id"])],
                &["costs"],
                &["status"],
            ] {
                world.run(command).succeeds();
            }
        }
    });
}

#[test]
fn the_control_protocol() {
    let mut world = World::new();
    world.agent("a", "schedules: {s: {type: cron, cron: '0 0 29 2 *'}}").fake_claude("init; result");
    let (supervisor, job) = (world.start(), "job-2027-01-01-abc123");
    let submit = |session| {
        json!({"submit": {"id": job, "created_at": "2027-01-01T00:00:00Z", "agent": "a", "schedule": "s",
                                             "prompt": "hi", "session": session, "no_sandbox": false}})
    };
    let page = json!({"start": 10, "end": 20});
    let requests = [
        submit(json!("latest")),
        submit(json!({"resume": job})),
        json!({"wait_for_run": job}),
        json!({"send": {"job": job, "text": "hi"}}),
        json!({"cancel_run": {"run": job, "force": true}}),
        json!({"cancel": {"job": job, "force": true}}),
        json!({"set_paused": {"scope": {"schedule": ["a", "s"]}, "paused": true}}),
        json!({"answer": {"id": "abc123", "answer": {"deny": "no"}}}),
        json!({"prune": "30d"}),
        json!({"status": "whole"}),
        json!({"status": {"agent": "a"}}),
        json!({"status": {"pages": {"agents": page, "name": "a", "failures": page, "warnings": page, "pull_requests": page}}}),
    ];
    let socket = world.path(".herdctl/drover.sock");
    let greeting: Value =
        serde_json::from_str(read_all(open(&socket, b"\n")).lines().next().unwrap()).unwrap();
    let samples =
        requests.map(|request| json!({"protocol": greeting["protocol"], "request": request}).to_string());
    let mut answers = String::new();
    fuzz(|mutator| {
        for _ in 0..1500 {
            let request = [mutator.one_of(&samples), b"\n".into()].concat();
            answers += &read_all(open(&socket, &request));
        }
        assert_lacks(supervisor.stderr(), "panicked");
        assert_ended(&world.trigger("a", "hi", &["--fresh"]), "completed", "success");
        assert_has(std::mem::take(&mut answers), "\"Ok\"");
    });
}

/// No host is listed, and the one that is asked for is the test's own.
#[test]
fn the_proxy_and_the_broker() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let server = Server::new(|_, _| "reached");
    let address = server.url().replace("http://", "").trim_end_matches('/').to_owned();
    let supervisor = world.agent("a", "docker: {network: bridge, egress: []}").start();
    let bridge =
        "socat UNIX-LISTEN:gateway.sock,fork,mode=666 TCP:${ANTHROPIC_BASE_URL#http://} >/dev/null 2>&1 &";
    let (id, socket) = (world.begin("a", &format!("RUN: {bridge}\n{HOLD}")), world.path("work/gateway.sock"));
    until("the way to the gateway is open", || UnixStream::connect(&socket).ok());
    let targets = [format!("CONNECT {address} "), format!("GET http://{address}/"), "POST /v1/".to_owned()];
    let rest = [
        "HTTP/1.1\r\nHost: a\r\n",
        "path?query=1 HTTP/1.1\r\nUpgrade: h2c\r\n",
        "messages?beta=true HTTP/1.1\r\nx-api-key: guess\r\n",
    ];
    let endings = ["Content-Length: 2\r\n\r\n{}", "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"];
    fuzz(|mutator| {
        let mut answers = String::new();
        for case in 0..900 {
            let damaged = mutator.mutate([rest[case % 3], endings[case % 2]].concat().as_bytes());
            let mut stream = open(&socket, &[targets[case % 3].as_bytes(), &damaged, b"\r\n\r\n"].concat());
            // The gateway rightly waits for the rest of a request, and drops one whose sender has gone.
            stream.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
            let mut start = [0; 12];
            let _ = stream.read(&mut start);
            stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            let _ = stream.shutdown(Shutdown::Write);
            answers += &(String::from_utf8_lossy(&start) + read_all(stream).as_str());
        }
        assert_has(&answers, "HTTP/1.1 403");
        assert_lacks(&answers, "HTTP/1.1 200");
    });
    assert_lacks(supervisor.stderr(), "panicked");
    assert!(server.visits().is_empty());
    world.release();
    assert_ended(&world.ended(&id), "completed", "success");
}
