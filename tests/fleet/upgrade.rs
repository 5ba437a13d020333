//! Upgrades a live fleet of the last release. `scripts/check-upgrade` builds that release, and runs this.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

#[test]
#[ignore = "it needs the released binary, in DROVER_RELEASED"]
fn a_live_fleet_keeps_its_queue_hooks_containers_and_sessions() {
    let mut world = World::of("sdk", true).unwrap();
    let hook = "hooks: {after_run: [{type: shell, timeout: 10m, command: 'until [ -e upgraded ]; do sleep 0.1; done; echo >> rung'}]}";
    world
        .agent("boxed", "docker: {keep: failed}")
        .agent("host", "runtime: cli\ndocker: {enabled: false}")
        .agent("hooked", &format!("docker: {{enabled: false}}\n{hook}"))
        .agent("timed", "schedules: {tick: {type: interval, interval: 1h, prompt: 'SAY: tick'}}");
    let installed = world.path("drover");
    fs::copy(std::env::var("DROVER_RELEASED").unwrap(), &installed).unwrap();
    let spawn = |arguments: &[&str]| {
        Running::new(
            Command::new(&installed)
                .args(arguments)
                .current_dir(world.path(""))
                .env_clear()
                .envs(&world.variables),
        )
    };
    let trigger =
        |arguments: &[&str]| spawn(&[&["trigger", "--json"], arguments].concat()).wait().last()["job"].take();
    let id = |job: &Value| text(&job["id"]).to_owned();

    let old = spawn(&["start"]);
    until("it is up", || old.stderr().contains("supervising").then_some(()));
    let talks = ["boxed", "host"].map(|agent| trigger(&[agent, "-p", "SAY: {turns}"]));
    let failed = trigger(&["boxed", "--fresh", "-p", "STATUS: 400"]);
    let hooked = trigger(&["hooked", "-p", "SAY: ring"]);
    let running = ["boxed", "host"].map(|agent| id(&trigger(&[agent, "-d", "--fresh", "-p", HOLD])));
    running.iter().for_each(|job| world.began(job));
    let queued = ["boxed", "host"]
        .map(|agent| id(&trigger(&[agent, "-d", "--fresh", "-p", &format!("RUN: echo >> {agent}")])));
    world.ended(&id(&world.json(&["jobs", "--agent=timed"])["jobs"][0]));

    fs::remove_file(&installed).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_drover"), &installed).unwrap();
    world.json(&["config", "validate"]);
    assert_has(world.refusal(&["status"]), "drover stop --wait");
    let stop = spawn(&["stop", "--wait"]);
    until("it waits", || stop.stderr().contains("Waiting").then_some(()));
    world.release();
    stop.wait().succeeds();
    old.wait().succeeds();
    running.iter().for_each(|job| assert_ended(&world.job(job), "completed", "success"));
    queued.iter().for_each(|job| assert_eq!(world.job(job)["status"], "pending"));
    assert_eq!(world.job(&id(&hooked))["hooks"][0]["status"], "pending");
    assert_eq!(world.json(&["backup", "before.tgz"])["backup"]["jobs"], 9);

    world.write("work/upgraded", "");
    let _new = world.start();
    queued.iter().for_each(|job| assert_ended(&world.ended(job), "completed", "success"));
    until("the hook is delivered", || {
        (world.job(&id(&hooked))["hooks"][0]["status"] == "delivered").then_some(())
    });
    assert_eq!(["boxed", "host", "rung"].map(|file| world.read(&format!("work/{file}"))), ["\n"; 3]);
    for talk in &talks {
        assert_eq!(
            world.trigger(text(&talk["agent"]), "SAY: {turns}", &["--resume", &id(talk)])["summary"],
            "2"
        );
    }
    assert_eq!(world.lasting_containers(), [text(&failed["containerId"])]);
    assert_eq!(world.json(&["containers"])["containers"][0]["state"], json!("stopped"));
    assert_eq!(world.jobs().len(), 11, "the schedule has run again");
    assert_eq!(world.processes(), []);
}
