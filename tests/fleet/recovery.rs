//! What was accepted survives whatever happens to the supervisor or its disk.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn the_next_start_ends_what_a_stuck_tether_left() {
    let (mut world, mut neighbour) = (World::new(), World::new());
    let (supervisor, _other) = (world.agent("a", "").start(), neighbour.agent("a", "").start());
    let (id, bystander) = (world.begin("a", HANG), neighbour.begin("a", HOLD));
    let (tether, _) =
        world.processes().into_iter().find(|(_, command)| command.contains("__tether")).unwrap();
    supervisor.signal(Signal::STOP);
    kill(tether, Signal::KILL);
    drop(supervisor);
    assert_ne!(world.processes(), []);
    assert_has(world.run(&["jobs"]).stderr, "was interrupted");

    let _supervisor = world.start();
    world.assert_nothing_left();
    assert_ended(&world.job(&id), "failed", "interrupted");
    neighbour.release();
    assert_ended(&neighbour.ended(&bystander), "completed", "success");
}

#[test]
fn a_torn_last_line_is_ignored() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    let id = world.begin("a", HANG);
    drop(supervisor);
    let log = format!(".herdctl/jobs/{id}.jsonl");
    world.write(&log, world.read(&log) + r#"{"type":"assis"#);
    let _supervisor = world.start();
    assert_eq!(world.json(&["logs", "--job", &id])["data"]["code"], "interrupted");
}

#[test]
fn a_damaged_database_is_reported_and_kept() {
    let mut world = World::new();
    world.agent("a", "").trigger("a", "SAY: hi", &[]);
    let supervisor = world.start();
    world.json(&["stop"]);
    supervisor.wait();
    let database = world.path(".herdctl/drover.db");
    let whole = fs::read(&database).unwrap();
    let scrambled = [&whole[..4096], &vec![0x55; whole.len() - 4096]].concat();
    for damaged in [scrambled, b"not a database at all".repeat(50), Vec::new()] {
        fs::write(&database, &damaged).unwrap();
        for command in [&["start"][..], &["jobs"], &["trigger", "a"]] {
            assert_has(world.refusal(command), "drover.db is damaged");
        }
        assert!(fs::read(&database).unwrap() == damaged);
    }
    let mut newer = whole;
    newer[63] = 99;
    fs::write(&database, newer).unwrap();
    assert_has(world.refusal(&["start"]), "a newer drover");
}

#[test]
fn a_full_disk_loses_nothing_and_work_goes_on() {
    let mut world = World::new();
    let Some(disk) = SmallDisk::mount(world.path(".herdctl"), "8m") else { return };
    let supervisor = world.agent("a", "").start();
    let running = world.begin("a", &format!("{HOLD}; seq 5000\nRUN: tail -f /dev/null"));
    let queued = world.detach("a", "SAY: waited", &["--fresh"]);
    let filler = disk.0.join("filler");
    fs::write(&filler, vec![0; 9 << 20]).unwrap_err();

    assert_has(world.refusal(&["trigger", "a", "-d"]), "disk is full");
    world.release();
    let why = until("status says why", || {
        world.json(&["status"])["fleet"]["lastError"].as_str().map(str::to_owned)
    });
    assert_has(why, "full");
    assert_eq!(world.processes(), []);
    assert_eq!(world.job(&queued)["status"], "pending");

    fs::remove_file(filler).unwrap();
    assert_eq!(world.ended(&queued)["summary"], "waited");
    assert_has(&world.job(&running)["error"], "cannot write the job's log");
    assert_eq!(world.jobs().len(), 2);
    assert!(world.json(&["status"])["fleet"]["lastError"].is_null());
    drop(supervisor);
}
