//! Running for good: pruning, watching, and systemd.

use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn quick() -> World {
    let mut world = World::new();
    world.agent("a", "").fake_claude("init; [ -e hold ] && tail -f /dev/null; result");
    world
}

#[test]
fn prune_removes_the_oldest_with_their_logs_and_a_dry_run_nothing() {
    let world = quick();
    let jobs = [(); 3].map(|()| world.trigger("a", "hi", &["--fresh"]));
    assert_has(world.refusal(&["prune"]), "give --keep");
    assert_eq!(world.json(&["prune", "--keep=1d"])["jobs"], json!([]));
    for (flags, left) in [(&["--dry-run"][..], 3), (&[], 1)] {
        assert_eq!(
            world.json(&[&["prune", "--keep=1"], flags].concat())["jobs"],
            json!([jobs[0]["id"], jobs[1]["id"]])
        );
        let logs = jobs.iter().filter(|job| Path::new(text(&job["outputFile"])).exists()).count();
        let sessions = world.json(&["sessions", "--all"])["sessions"].as_array().unwrap().len();
        assert_eq!([world.jobs().len(), logs, sessions], [left; 3]);
    }
}

#[test]
fn the_supervisor_prunes_by_itself_but_nothing_unfinished() {
    for keep in ["0", "1s"] {
        let mut world = quick();
        world.settings = format!("history: {{keep: {keep}}}");
        let _supervisor = world.save().start();
        world.trigger("a", "hi", &[]);
        world.write("work/hold", "");
        let running = world.detach("a", "hi", &[]);
        assert_eq!(
            until("one is left", || Some(world.jobs()).filter(|jobs| jobs.len() == 1))[0]["id"],
            running
        );
    }
}

#[test]
fn the_supervisor_prunes_on_after_a_run_that_is_larger_than_a_batch() {
    let mut world = World::new();
    world
        .pipeline(&["{agent: fix, for_each: findings, max: 600}"])
        .agent("fix", "budget: {per_day_usd: 0.000001}");
    world.run_pipeline(&["SAY: fixed"; 600]);
    world.trigger("audit", &answer(json!({})), &[]);
    world.settings = "history: {keep: 0}".into();
    let _supervisor = world.save().start();
    until("none is left", || world.jobs().is_empty().then_some(()));
}

#[test]
fn status_can_be_watched() {
    let world = quick();
    let watch = world.spawn(&["status", "--watch"]);
    until("it shows", || watch.stdout().contains("stopped").then_some(()));
    let _supervisor = world.start();
    until("it shows the change", || watch.stdout().contains("running (pid").then_some(()));
    watch.signal(Signal::INT);
    watch.wait().succeeds();
}

#[test]
fn systemd_hears_of_readiness_reloads_and_the_stop() {
    let mut world = World::new();
    let systemd = UnixDatagram::bind(world.path("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
    world.variables.insert("NOTIFY_SOCKET", world.path("notify").display().to_string());
    let heard = || {
        let mut message = [0; 256];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).lines().next().unwrap().to_owned()
    };
    let supervisor = world.agent("a", "").spawn(&["start"]);
    assert_eq!(heard(), "READY=1");
    assert_eq!(world.output_of("a", "echo socket=$NOTIFY_SOCKET"), "socket=");
    supervisor.signal(Signal::HUP);
    assert_eq!([heard(), heard()], ["RELOADING=1", "READY=1"]);
    supervisor.signal(Signal::TERM);
    assert_eq!(heard(), "STOPPING=1");
}
