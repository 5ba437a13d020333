//! `retry`: a failed job gets another attempt, as a new job.

use serde_json::{Value, json};

use crate::support::*;

in_all_four!(a_retry_carries_on_in_the_session_after_a_backoff_that_outlasts_a_crash);
in_both_places!(a_retry_builds_on_the_failed_attempts_change);

const NOON: &str = "2027-01-01T12:00Z";
const LATER: &str = "2027-01-01T12:30Z";

/// An overload that lasts from `NOON` until shortly before `LATER`.
const OVERLOAD: &str = "STATUS: 529 1798805000";

const HOOKS: &str = "hooks: {after_run: [{type: shell, command: 'cat >> after; echo >> after'}], \
                     on_error: [{type: shell, command: 'cat >> alarm; echo >> alarm'}]}";

fn impatient(mut world: World) -> World {
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    world
}

#[track_caller]
fn nth_job(world: &World, index: usize) -> Value {
    until("the job is queued", || world.jobs().get(index).cloned())
}

#[track_caller]
fn nth_ended(world: &World, index: usize) -> Value {
    world.ended(text(&nth_job(world, index)["id"]))
}

fn last_prompt(world: &World) -> String {
    let messages = world.requests().pop().unwrap().body["messages"].take();
    messages.as_array().unwrap().iter().rfind(|message| message["role"] == "user").unwrap().to_string()
}

fn a_retry_carries_on_in_the_session_after_a_backoff_that_outlasts_a_crash(world: World) {
    let mut world = impatient(world);
    world.write("faults/clock", NOON);
    let supervisor = world.agent("a", "retry: {delay: 10m}").start();
    let first =
        world.ended(&world.detach("a", &format!("RUN: echo once >> ran\n{OVERLOAD}\nSAY: done"), &[]));
    assert_ended(&first, "failed", "error");
    assert_eq!((&first["transient"], &first["attempt"]), (&json!(true), &json!(1)));
    let due = nth_job(&world, 1)["retryAt"].take();
    assert!(("2027-01-01T12:10".."2027-01-01T12:12:31").contains(&text(&due)), "{due}");

    drop(supervisor);
    let _supervisor = world.start();
    assert_has(&world.status("a")["waiting"][0]["reason"], "it is a retry, and due at");
    assert_eq!(world.trigger("a", "SAY: the slot is free", &["--fresh"])["summary"], "the slot is free");
    world.write("faults/clock", LATER);
    let second = nth_ended(&world, 1);
    assert_eq!(
        (&second["summary"], &second["attempt"], &second["retryAt"]),
        (&json!("done"), &json!(2), &due)
    );
    assert_eq!([&second["parentId"], &second["runId"]], [&first["id"]; 2]);
    assert_eq!(second["sessionId"], first["sessionId"]);
    assert_eq!(world.read("work/ran"), "once\n");
}

#[test]
fn trigger_waits_for_every_attempt_and_on_error_fires_after_the_last() {
    let mut world = impatient(World::new());
    world.agent("a", &format!("retry: {{attempts: 3, delay: 10ms}}\n{HOOKS}"));
    let output = world.run(&["trigger", "a", "--json", "-p", "STATUS: 500"]);
    assert_eq!((&output.job()["attempt"], &output.last()["run"]["status"]), (&json!(3), &json!("failed")));
    assert_eq!(output.lines().iter().filter(|line| line["type"] == "job").count(), 2);

    let heard = |file| {
        let payloads = world.read(file).lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
        payloads
            .iter()
            .map(|payload| json!([payload["job"]["attempt"], payload["job"]["willRetry"]]))
            .collect::<Value>()
    };
    assert_eq!(heard("work/after"), json!([[1, true], [2, true], [3, false]]));
    assert_eq!(heard("work/alarm"), json!([[3, false]]));
    assert_has(last_prompt(&world), "STATUS: 500");
}

#[test]
fn failures_are_transient_by_their_type_and_not_by_their_words() {
    let mut world = impatient(World::new());
    world.agent("a", "retry: {attempts: 2, delay: 10ms}\nmax_turns: 1");
    let attempts = |world: &World, prompt| {
        let job = world.trigger("a", prompt, &["--fresh"]);
        assert_eq!((&job["status"], &job["transient"]), (&json!("failed"), &json!(job["attempt"] == 2)));
        job["attempt"].as_u64().unwrap()
    };
    for prompt in ["STATUS: 529", "STATUS: 503", "STATUS: 429", "CUT: 2"] {
        assert_eq!(attempts(&world, prompt), 2, "{prompt}");
    }
    for prompt in ["STATUS: 400", "STATUS: 401", "STATUS: 529-overloaded", "RUN: true\nRUN: true"] {
        assert_eq!(attempts(&world, prompt), 1, "{prompt}");
    }

    let hangs_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    world.variables.insert("ANTHROPIC_BASE_URL", format!("http://{}", hangs_up.local_addr().unwrap()));
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    assert_eq!(attempts(&world, "hi"), 2);
    world.variables.insert("DROVER_CLAUDE", oldest_claude());
    assert_eq!(attempts(&world, "hi"), 2);

    world.variables.insert("DOCKER_HOST", format!("unix://{}", world.path("no-engine.sock").display()));
    world.agent("a", "retry: {attempts: 2, delay: 10ms}\ndocker: {enabled: true}");
    assert_eq!(attempts(&world, "hi"), 2);
}

#[test]
fn an_interrupted_job_is_retried_only_if_that_is_named() {
    let mut world = World::new();
    world.agent("named", "retry: {delay: 10ms, on: [interrupted]}").agent("other", "retry: {delay: 10ms}");
    let supervisor = world.start();
    let (named, other) = (world.begin("named", HOLD), world.begin("other", HOLD));
    drop(supervisor);
    world.release();

    // A one-off owner records the crash, and leaves the retry to a supervisor.
    world.trigger("other", "hi", &["--fresh"]);
    assert_eq!(world.json(&["job", &other])["run"]["status"], "failed");
    assert_eq!(
        (&nth_job(&world, 2)["parentId"], &nth_job(&world, 2)["status"]),
        (&json!(named), &json!("pending"))
    );
    let _supervisor = world.start();
    assert_ended(&nth_ended(&world, 2), "completed", "success");
}

#[test]
fn a_cancel_ends_the_attempts() {
    let mut world = impatient(World::new());
    let _supervisor = world.agent("a", "retry: {delay: 1h}").start();
    world.json(&["cancel", &world.begin("a", HOLD)]);
    let failed = world.detach("a", "STATUS: 500", &["--fresh"]);
    let retry = nth_job(&world, 2);
    assert_has(world.run(&["cancel", &failed]).stderr, "its run goes on");
    world.json(&["cancel", text(&retry["id"])]);

    let trigger = world.spawn(&["trigger", "a", "--fresh", "-p", "STATUS: 500"]);
    until("it says why it waits", || trigger.stderr().contains("it is a retry").then_some(()));
    trigger.signal(rustix::process::Signal::INT);
    assert_eq!(trigger.wait().code, Some(130));
    let statuses: Value = world.jobs().iter().map(|job| job["status"].clone()).collect();
    assert_eq!(statuses, json!(["cancelled", "failed", "cancelled", "failed", "cancelled"]));
}

#[test]
fn a_subjects_next_job_waits_for_the_retry() {
    let mut world = impatient(World::new());
    world.write("faults/clock", NOON);
    let supervisor = world.agent("a", "retry: {}").start();
    let first = world.detach("a", &format!("{OVERLOAD}\nRUN: echo first >> order"), &["--subject=s"]);
    let second = world.detach("a", "RUN: echo second >> order", &["--subject=s"]);
    world.ended(&first);
    drop(supervisor);
    let _supervisor = world.start();
    assert_has(&world.status("a")["waiting"], "an earlier job has the subject");
    world.write("faults/clock", LATER);
    world.ended(&second);
    assert_eq!(world.read("work/order"), "first\nsecond\n");
}

#[test]
fn a_retry_is_given_its_task_again_if_its_session_has_moved_on_or_is_gone() {
    let mut world = impatient(World::new());
    let _supervisor = world.agent("a", "retry: {}").start();
    for (retry, is_gone) in [(1, false), (4, true)] {
        world.write("faults/clock", NOON);
        let first =
            world.ended(&world.detach("a", &format!("RUN: true\n{OVERLOAD}\nSAY: the task"), &["--fresh"]));
        if is_gone {
            std::fs::remove_dir_all(world.path("home/.claude/projects")).unwrap();
        } else {
            world.trigger("a", "SAY: something else", &["--resume", text(&first["id"])]);
        }
        world.write("faults/clock", LATER);
        let second = nth_ended(&world, retry);
        assert_eq!(
            (&second["summary"], second["sessionId"] != first["sessionId"]),
            (&json!("the task"), is_gone)
        );
        assert_has(&world.requests().pop().unwrap().body["messages"], "An earlier attempt at this task");
    }
}

fn a_retry_builds_on_the_failed_attempts_change(world: World) {
    let mut world = impatient(world);
    let repository = Repository::new(&world);
    let keys =
        format!("checkout: {}\npublish: {{as: branch, protected: [locked]}}\nretry: {{}}", repository.url);
    let _supervisor = world.agent("a", &keys).start();
    for (retry, file) in [(1, "one"), (3, "locked")] {
        world.write("faults/clock", NOON);
        world.ended(&world.detach(
            "a",
            &format!("RUN: touch {file}\n{OVERLOAD}\nRUN: touch two"),
            &["--fresh"],
        ));
        world.write("faults/clock", LATER);
        assert_eq!(changed(&nth_ended(&world, retry)), [file, "two"]);
    }
    let [first, second, _, refused] = &world.jobs()[..] else { panic!() };
    assert_eq!(second["changes"]["branch"], format!("drover/a/{}", text(&first["id"])));
    assert_eq!(second["changes"]["published"], true);
    assert_ended(refused, "failed", "publish");
}

#[test]
fn a_schedule_waits_for_its_retry_and_shows_no_error_once_that_has_succeeded() {
    let mut world = impatient(World::new());
    world.write("faults/clock", NOON);
    let schedule = format!("schedules: {{tick: {{type: interval, interval: 1m, prompt: '{OVERLOAD}'}}}}");
    let _supervisor = world.agent("a", &format!("retry: {{delay: 10m}}\n{schedule}")).start();
    nth_ended(&world, 0);
    world.write("faults/clock", "2027-01-01T12:05Z");
    world.trigger("a", "hi", &["--fresh"]);
    assert_eq!((world.jobs().len(), &world.status("a")["schedules"][0]["status"]), (3, &json!("running")));
    world.json(&["pause"]);
    world.write("faults/clock", LATER);
    assert_ended(&nth_ended(&world, 1), "completed", "success");
    assert_eq!(world.status("a")["schedules"][0]["lastError"], Value::Null);
}

#[test]
fn what_a_failed_attempt_left_uncommitted_is_in_no_commit_that_its_retry_pushes() {
    let mut world = impatient(World::new());
    let repository = Repository::new(&world);
    world.write("faults/clock", NOON);
    let keys =
        format!("checkout: {{repo: {}, setup: touch built}}\npublish: branch\nretry: {{}}", repository.url);
    let _supervisor = world.agent("a", &keys).start();
    let before =
        "RUN: touch own; git add own; git commit -qm Own; touch good scratch kept.log; git add -f kept.log";
    let first = world.detach(
        "a",
        &format!("{before}\n{OVERLOAD}\nRUN: rm scratch; git commit -qm Later\nSAY: Title"),
        &[],
    );
    world.ended(&first);
    world.write("faults/clock", LATER);
    assert_ended(&nth_ended(&world, 1), "completed", "success");
    let log =
        repository.ask(&format!("git log --format=%s --name-only origin/main..origin/drover/a/{first}"));
    assert_eq!(
        log.split_whitespace().collect::<Vec<_>>(),
        ["Title", "good", "Later", "kept.log", "Own", "own"]
    );
}

#[test]
fn a_repository_that_cannot_be_reached_is_transient_and_one_that_is_missing_is_not() {
    let mut world = World::new();
    let down = Server::new(|_, _| axum::http::StatusCode::SERVICE_UNAVAILABLE);
    for (repo, is_transient) in
        [(format!("{}/team/app.git", down.url()), true), ("missing.git".into(), false)]
    {
        let job = world.agent("a", &format!("checkout: {repo}")).trigger("a", "hi", &[]);
        assert_eq!((&job["exitReason"], &job["transient"]), (&json!("setup"), &json!(is_transient)));
    }
}

#[test]
fn a_retry_does_not_build_on_an_open_conflict_or_a_stash() {
    let mut world = impatient(World::new());
    let repository = Repository::new(&world);
    repository.push("other", "echo theirs > a");
    let _supervisor =
        world.agent("a", &format!("checkout: {}\npublish: branch\nretry: {{}}", repository.url)).start();
    let mine = "echo mine > a; git commit -qam Mine";
    let left = [
        format!("{mine}; git merge origin/other"),
        format!("{mine}; git rebase origin/other"),
        "touch n; git stash -u".into(),
    ];
    for (round, command) in left.iter().enumerate() {
        world.write("faults/clock", NOON);
        let first = world.ended(&world.detach(
            "a",
            &format!("RUN: {command}\n{OVERLOAD}\nRUN: touch b"),
            &["--fresh"],
        ));
        assert!(first["changes"]["unfinished"].is_string(), "{first:#}");
        world.write("faults/clock", LATER);
        let second = nth_ended(&world, 2 * round + 1);
        assert_eq!(changed(&second), ["b"]);
        assert_has(&second["warnings"], "starts without the change of");
        assert_has(&world.requests().pop().unwrap().body["system"], "none of its edits are here");
    }
}

#[test]
fn setup_runs_before_the_failed_attempts_work_comes_back() {
    let mut world = impatient(World::new());
    let repository = Repository::new(&world);
    world.write("faults/clock", NOON);
    let checkout = format!("checkout: {{repo: {}, setup: 'grep -x one a'}}", repository.url);
    let _supervisor = world.agent("a", &format!("{checkout}\npublish: branch\nretry: {{}}")).start();
    world.ended(&world.detach("a", &format!("RUN: echo half > a\n{OVERLOAD}\nRUN: echo whole >> a"), &[]));
    world.write("faults/clock", LATER);
    assert_eq!(repository.file(&nth_ended(&world, 1), "a"), "half\nwhole");
}
