//! One process at a time owns a state directory.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_second_start_is_refused() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    assert_has(world.refusal(&["start"]), &format!("(pid {})", supervisor.pid()));
    let fleet = world.json(&["status"])["fleet"].take();
    assert_eq!((&fleet["state"], &fleet["pid"]), (&json!("running"), &json!(supervisor.pid())));
    assert_eq!(world.path(".herdctl").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(world.read(".herdctl/.gitignore"), "*\n");

    world.write("other.yaml", world.read("herdctl.yaml"));
    assert_has(world.refusal(&["trigger", "a", "-c", "other.yaml"]), "a --state of its own");
    assert_has(world.refusal(&["stop", "-c", "other.yaml"]), "a --state of its own");
}

#[test]
fn racing_triggers_each_run_once() {
    let mut world = World::new();
    world.agent("a", "instances: {max_concurrent: 2}\nschedules: {never: {type: interval, interval: 1s}}");
    let prompts = (0..6).map(|number| format!("RUN: echo {number} >> ran"));
    let triggers: Vec<_> =
        prompts.map(|prompt| world.spawn(&["trigger", "a", "--json", "-p", &prompt])).collect();
    triggers.into_iter().for_each(|trigger| assert_ended(&trigger.wait().job(), "completed", "success"));
    let ran = world.read("work/ran");
    let mut ran: Vec<_> = ran.lines().collect();
    ran.sort();
    assert_eq!((ran, world.jobs().len()), (vec!["0", "1", "2", "3", "4", "5"], 6));
}

#[test]
fn a_start_waits_for_a_trigger_and_takes_over_its_queue() {
    let mut world = World::new();
    world.agent("a", "");
    let first = world.spawn(&["trigger", "a", "--json", "-p", HOLD]);
    world.began(text(&until("the job is there", || world.jobs().pop())["id"]));
    assert_eq!(world.json(&["status"])["fleet"]["state"], "stopped");
    let second = world.spawn(&["trigger", "a", "--json", "-p", "SAY: second"]);
    until("the second says why it waits", || second.stderr().contains("max_concurrent").then_some(()));
    let supervisor = world.spawn(&["start"]);
    until("start waits", || supervisor.stderr().contains("waiting for `drover trigger`").then_some(()));

    world.release();
    assert_ended(&first.wait().job(), "completed", "success");
    assert_eq!(second.wait().job()["summary"], "second");
    until("it has taken over", || {
        (world.json(&["status"])["fleet"]["pid"] == supervisor.pid()).then_some(())
    });
    assert_eq!(world.jobs().len(), 2);
}

#[test]
fn a_trigger_outlives_its_supervisor_and_tells_the_truth() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let trigger = world.spawn(&["trigger", "a", "--json", "-p", HANG]);
    world.began(text(&until("the job is there", || world.jobs().pop())["id"]));
    drop(supervisor);
    assert_ended(&trigger.wait().job(), "failed", "interrupted");
    assert_eq!(world.requests().len(), 1);
}

#[test]
fn a_deep_state_directory_still_gets_a_socket() {
    let mut world = World::new();
    let state = world.agent("a", "").path(&"deep/".repeat(30)).display().to_string();
    assert_ended(&world.trigger("a", "SAY: hi", &["--state", &state]), "completed", "success");
}

#[test]
fn different_versions_say_so() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let socket = world.path(".herdctl/drover.sock");
    let mut stream = UnixStream::connect(&socket).unwrap();
    writeln!(stream, "{}", json!({"protocol": 99, "request": "dance"})).unwrap();
    let answer: Value = BufReader::new(stream).lines().nth(1).unwrap().unwrap().parse().unwrap();
    assert_eq!(answer["Err"]["code"], "VERSION_MISMATCH");

    // The supervisor now seems to be of another version, and `stop` must still end it.
    std::fs::remove_file(&socket).unwrap();
    let (impostor, hello) = (
        UnixListener::bind(&socket).unwrap(),
        json!({"protocol": 99, "version": "9.0.0", "pid": supervisor.pid()}),
    );
    std::thread::spawn(move || {
        impostor.incoming().take(3).for_each(|stream| writeln!(stream.unwrap(), "{hello}").unwrap())
    });
    assert_has(world.refusal(&["status"]), "version 9.0.0) speaks protocol 99");
    assert_has(world.refusal(&["stop", "--wait"]), "a signal may cancel its jobs");
    world.json(&["stop"]);
    supervisor.wait().succeeds();
}

#[test]
fn guests_of_a_trigger_get_todays_config_wait_for_no_other_agent_and_heed_a_stop() {
    let mut world = World::new();
    world.agent("a", "").agent("b", "").agent("c", "");
    let owner = world.spawn(&["trigger", "a", "--json", "-p", HOLD]);
    world.began(text(&until("the job is there", || world.jobs().pop())["id"]));
    let running = world.spawn(&["trigger", "b", "--json", "-p", HANG]);
    world.began(text(&until("the guest's job is there", || world.jobs().get(1).cloned())["id"]));
    world.release();
    until("the owner's own job is done", || owner.stdout().contains(r#""success":true,"job""#).then_some(()));

    world.agent("c", "denied_tools: [Bash]").trigger("c", "RUN: touch denied", &[]);
    assert!(!world.path("work/denied").exists());
    let queued = world.spawn(&["trigger", "b", "-p", "RUN: touch never"]);
    until("it waits", || queued.stderr().contains("max_concurrent").then_some(()));
    world.json(&["stop", "--force"]);
    assert_has(queued.wait().stderr, "stays queued");
    assert_ended(&running.wait().job(), "cancelled", "cancelled");
    assert!(!world.path("work/never").exists());
}

#[test]
fn a_folder_with_other_files_is_not_made_a_state_directory() {
    let mut world = World::new();
    world.agent("a", "").write("work/run/notes/job-list", "mine");
    assert_has(world.refusal(&["trigger", "a", "--state", "work"]), "holds other files");
    assert_eq!(world.path("work").read_dir().unwrap().count(), 1);
}

#[test]
fn a_supervisor_whose_state_is_deleted_gives_way_loudly() {
    let mut world = World::new();
    world.write("faults/clock", "2027-01-01T00:00Z");
    let first = world.agent("a", "schedules: {tick: {type: interval, interval: 1h}}").start();
    world.ended(text(&until("it has run", || world.jobs().pop())["id"]));
    std::fs::remove_dir_all(world.path(".herdctl")).unwrap();
    let second = world.start();
    world.write("faults/clock", "2027-01-01T01:00Z");
    let output = first.wait();
    assert_eq!(output.code, Some(1));
    assert_has(output.stderr, "was removed or replaced");
    assert_eq!(world.json(&["status"])["fleet"]["pid"], second.pid());
}

#[test]
fn a_request_whose_id_is_taken_runs_once_under_another() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "").start();
    let first = world.trigger("a", "SAY: first", &[]);

    // From here on, each submission is given the first job's id, and is sent twice.
    let (socket, real, taken) =
        (world.path(".herdctl/drover.sock"), world.path("real.sock"), first["id"].clone());
    std::fs::rename(&socket, &real).unwrap();
    let go_between = UnixListener::bind(&socket).unwrap();
    let pass_on = move |mut client: UnixStream| {
        let connect = || UnixStream::connect(&real).unwrap();
        let line = |stream: &UnixStream, number| BufReader::new(stream).lines().nth(number)?.ok();
        writeln!(client, "{}", line(&connect(), 0)?).ok()?;
        let mut request: Value = line(&client, 0)?.parse().unwrap();
        let is_submission = request.pointer_mut("/request/submit/id").map(|id| *id = taken.clone()).is_some();
        let ask = || {
            let mut owner = connect();
            writeln!(owner, "{request}").unwrap();
            line(&owner, 1)
        };
        is_submission.then(ask);
        writeln!(client, "{}", ask()?).ok()
    };
    std::thread::spawn(move || {
        for client in go_between.incoming().flatten() {
            let pass_on = pass_on.clone();
            std::thread::spawn(move || pass_on(client));
        }
    });

    assert_has(world.run(&["trigger", "a", "-p", "SAY: second"]).succeeds().stdout, "second");
    let summaries: Vec<_> = world.jobs().iter().map(|job| job["summary"].clone()).collect();
    assert_eq!(summaries, ["first", "second"]);
}

/// As on macOS.
#[test]
fn without_a_subreaper_a_jobs_orphans_are_ended_all_the_same() {
    let mut world = World::new();
    world.agent("a", "").write("faults/no-subreaper", "");
    let job = world.trigger("a", "RUN: (setsid tail -f /dev/null >/dev/null 2>&1 &)\nSAY: done", &[]);
    assert_ended(&job, "completed", "success");
    assert_has(&job["warnings"], "(tail)");
    world.assert_nothing_left();
}
