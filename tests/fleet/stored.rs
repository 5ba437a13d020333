//! What a release has stored opens whole. Each folder in `tests/fixtures/stored` is of one format.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stored");

fn fleet() -> World {
    let mut world = World::new();
    world.write("faults/clock", "2027-01-01T12:00Z");
    world
        .agent("a", "hooks: {after_run: [{type: shell, name: bell, command: 'echo rung'}]}")
        .agent("b", "runtime: cli\nschedules: {tick: {type: interval, interval: 1h, prompt: 'SAY: tick'}, tock: {type: cron, cron: '0 9 * * *'}}")
        .pipeline(&[FIX, "{agent: review, prompt: 'SAY: reviewed', on_failure: continue}"])
        .agent("fix", "retry: {attempts: 2, delay: 10m, on: [error]}");
    world
}

/// The database and the logs.
fn copy_state(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("jobs")).unwrap();
    let logs =
        fs::read_dir(from.join("jobs")).unwrap().map(|log| Path::new("jobs").join(log.unwrap().file_name()));
    for file in logs.chain([PathBuf::from("drover.db")]) {
        fs::copy(from.join(&file), to.join(&file)).unwrap();
    }
}

/// All that the commands show of the store.
fn shown(world: &World) -> Value {
    let whole = |job: Value| {
        let mut job = world.job(text(&job["id"]));
        job.as_object_mut().unwrap().remove("outputFile");
        json!({"log": world.run(&["logs", "--json", "--job", text(&job["id"])]).lines(), "job": job})
    };
    json!({
        "jobs": world.jobs().into_iter().map(whole).collect::<Vec<_>>(),
        "costs": world.json(&["costs"]),
        "sessions": world.json(&["sessions", "--all"]),
        "schedules": world.status("b")["schedules"],
    })
}

/// A later release may add fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match then {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, then)| assert_holds(&now[key], then, &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{place}");
            items
                .iter()
                .enumerate()
                .for_each(|(at, then)| assert_holds(&now[at], then, &format!("{place}.{at}")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn every_format_opens_whole_and_carries_on() {
    let formats: Vec<_> = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!formats.is_empty());
    for format in formats {
        let world = fleet();
        copy_state(&format, &world.path(".herdctl"));
        let then: Value = fs::read_to_string(format.join("shown.json")).unwrap().parse().unwrap();
        assert_holds(&shown(&world), &then, &format.display().to_string());

        assert_eq!(world.json(&["jobs", "--search=hello echo"])["total"], 1, "{}", format.display());

        let _supervisor = world.start();
        let [.., running, queued] = &then["jobs"].as_array().unwrap()[..] else { panic!() };
        assert_ended(&world.ended(text(&running["job"]["id"])), "failed", "interrupted");
        assert_eq!(world.ended(text(&queued["job"]["id"]))["summary"], "from the queue");
        assert_eq!(world.status("b")["schedules"][1]["status"], "paused");
        assert_eq!(world.jobs().len(), then["jobs"].as_array().unwrap().len(), "a settled slot ran again");
    }
}

#[test]
fn a_backup_of_format_1_changes_nothing_and_restores_whole() {
    let (world, fixture) = (fleet(), Path::new(FIXTURES).join("1"));
    copy_state(&fixture, &world.path(".herdctl"));
    world.json(&["backup", "b.tgz"]);
    assert_eq!(format_of(&world.path(".herdctl/drover.db")), 1);

    fs::remove_dir_all(world.path(".herdctl")).unwrap();
    world.json(&["restore", "b.tgz", "--keep-queue"]);
    let then: Value = fs::read_to_string(fixture.join("shown.json")).unwrap().parse().unwrap();
    assert_holds(&shown(&world), &then, "restored");
}

/// It was made from the fixture of format 10, with one file of each kind of session.
#[test]
fn a_backup_of_the_first_layout_restores_whole() {
    let (world, fixtures) = (fleet(), Path::new(FIXTURES));
    let backup = fixtures.with_file_name("backups/1.tar.gz");
    world.json(&["restore", backup.to_str().unwrap(), "--keep-queue"]);
    let then: Value = fs::read_to_string(fixtures.join("10/shown.json")).unwrap().parse().unwrap();
    assert_holds(&shown(&world), &then, "restored");
    let session = text(&then["sessions"]["sessions"][0]["sessionId"]);
    assert_has(world.read(&format!("home/.claude/projects/-work/{session}.jsonl")), "user");
    assert_has(world.read(".herdctl/docker-sessions/a/memory/MEMORY.md"), "remembered");
}

#[test]
fn a_run_of_format_7_goes_on_from_its_waiting_retry() {
    let mut world = fleet();
    copy_state(&Path::new(FIXTURES).join("7"), &world.path(".herdctl"));
    let first = world.json(&["jobs", "--agent=audit"])["jobs"][0]["id"].take();
    assert_eq!(outline(&world.run_of(text(&first))), ["audit completed", "fix failed", "fix pending"]);

    // With no stages in the config, the last one can come only from the store.
    world.audit("type: chat", &[]).write("faults/clock", "2027-01-01T12:30Z");
    let _supervisor = world.start();
    let run = world.run_ended(text(&first));
    assert_eq!(outline(&run), ["audit completed", "fix failed", "fix failed", "review completed"]);
}

fn format_of(database: &Path) -> u32 {
    let database = rusqlite::Connection::open(database).unwrap();
    database.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

#[test]
fn only_an_owner_migrates_and_it_keeps_a_copy_that_opens_whole() {
    let (world, fixture) = (fleet(), Path::new(FIXTURES).join("1"));
    let [database, copy] = ["drover.db", "drover.format-1.db"].map(|name| world.path(".herdctl").join(name));
    copy_state(&fixture, &world.path(".herdctl"));
    let in_database = || (world.jobs(), world.json(&["costs"]), world.json(&["sessions", "--all"]));
    let before = in_database();
    assert_eq!((format_of(&database), copy.exists()), (1, false));

    world.json(&["pause"]);
    assert!(format_of(&database) > 1);
    assert_eq!(format_of(&copy), 1);
    fs::rename(copy, database).unwrap();
    assert_eq!(in_database(), before);
}

/// Format 1 named the secret in a hook's header by that hook's place in the list.
#[test]
fn a_pending_hook_of_format_1_is_delivered_with_its_own_token_or_not_at_all() {
    let mut world = fleet();
    let [kept, removed] = [(); 2].map(|()| Server::new(|_, _| "ok"));
    let hook =
        format!("{{type: webhook, url: '{}', headers: {{Authorization: 'Bearer token-one'}}}}", kept.url());
    world.agent("a", &format!("hooks: {{after_run: [{hook}]}}"));
    copy_state(&Path::new(FIXTURES).join("1"), &world.path(".herdctl"));
    let database = rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap();
    for (id, server) in [(1, &kept), (2, &removed)] {
        let start = format!(
            r#"{{"type":"webhook","url":"{}","method":"POST","headers":{{"Authorization":"Bearer "#,
            server.url()
        );
        let action = json!([{"text": start}, {"secret": "a: hooks.0.headers.Authorization"}, {"text": r#""},"timeout":"10s"}"#}]);
        let sql = "UPDATE hooks SET status = 'pending', directory = '/', action = ?, payload = '{\"old\":1}' WHERE id = ?";
        database.execute(sql, (action.to_string(), id)).unwrap();
    }
    drop(database);

    let _supervisor = world.start();
    let statuses = until("both are settled", || {
        let statuses = [1, 2].map(|job| world.jobs()[job]["hooks"][0]["status"].clone());
        statuses.iter().all(|status| status != "pending").then_some(statuses)
    });
    assert_eq!(statuses, ["delivered", "failed"]);
    assert_eq!(kept.visits()[0].header("authorization"), "Bearer token-one");
    assert!(removed.visits().is_empty());
}

#[test]
#[ignore = "run it once for each new format, and commit what it writes"]
fn write_the_fixture_of_this_format() {
    let world = fleet();
    let supervisor = world.start();
    world.ended(text(&until("the schedule has run", || world.jobs().pop())["id"]));
    world.json(&["pause", "b", "tock"]);
    for (prompt, flag) in
        [("RUN: echo héllo\nSAY: {output}", "--fresh"), ("SAY: again", "--fork"), ("STATUS: 400", "--fresh")]
    {
        let id = world.trigger("a", prompt, &[flag])["id"].take();
        until("its hook has run", || (world.job(text(&id))["hooks"][0]["status"] != "pending").then_some(()));
    }
    world.job_in_run(&world.detach_pipeline(&["STATUS: 400"]), 2);
    world.begin("a", HOLD);
    world.detach("a", "SAY: from the queue", &["--fresh"]);
    supervisor.signal(Signal::KILL);
    supervisor.wait();

    let folder = Path::new(FIXTURES).join(format_of(&world.path(".herdctl/drover.db")).to_string());
    assert!(!folder.exists(), "a fixture is never rewritten");
    copy_state(&world.path(".herdctl"), &folder);
    fs::write(folder.join("shown.json"), format!("{:#}\n", shown(&world))).unwrap();
}
