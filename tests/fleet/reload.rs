//! Reload is all or nothing, and disturbs no running job.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn changes_are_listed_and_apply_to_the_next_job() {
    let mut world = World::new();
    let schedule = "schedules: {tick: {type: interval, interval: 1h}}";
    world
        .agent("same", schedule)
        .agent("changed", "model: claude-opus-4-5")
        .agent("removed", "")
        .agent("boxed", "docker: {enabled: true}");
    let _supervisor = world.start();
    let running = ["changed", "removed"].map(|agent| world.begin(agent, HOLD));
    let queued = world.detach("removed", "RUN: touch never", &[]);

    world
        .agent("changed", "model: claude-sonnet-4-5")
        .remove_agent("removed")
        .agent("added", "")
        .agent("boxed", "");
    world.write(".env", "GREETING=reloaded");
    let diff = world.run(&["reload"]).succeeds().stdout;
    let expected = [
        "+ added",
        "- removed",
        "~ changed: model",
        "~ boxed: docker.enabled",
        "! boxed: SANDBOX LOOSENED: its jobs now run on the host",
        "~ .env: GREETING",
    ];
    assert_eq!(diff.lines().skip(1).map(str::trim).collect::<Vec<_>>(), expected);

    assert_ended(&world.ended(&queued), "cancelled", "cancelled");
    assert_has(world.refusal(&["trigger", "removed"]), "AGENT_NOT_FOUND");
    world.release();
    running.iter().for_each(|id| assert_ended(&world.ended(id), "completed", "success"));
    assert_each(&world.take_requests(), |request| request.body["model"] != "claude-sonnet-4-5");
    world.trigger("changed", "RUN: echo $GREETING > greeting", &[]);
    assert_eq!(world.read("work/greeting"), "reloaded\n");
    assert_eq!(world.requests()[0].body["model"], "claude-sonnet-4-5");
    assert_eq!(world.json(&["jobs", "--agent", "same"])["total"], 1, "an unchanged schedule lost its cursor");
}

#[test]
fn a_bad_config_changes_nothing() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    world.agent("b", "").agent("a", "promt: x");
    let output = world.run(&["reload"]);
    assert_eq!(output.code, Some(1));
    assert_has(output.stderr, "a.yaml:2");
    assert_has(supervisor.stderr(), "a.yaml:2");
    assert_has(world.refusal(&["status", "b"]), "AGENT_NOT_FOUND");
    assert_ended(&world.trigger("a", "SAY: hi", &[]), "completed", "success");

    world.agent("a", "");
    supervisor.signal(Signal::HUP);
    until("SIGHUP has reloaded", || supervisor.stderr().contains("reloaded: + b").then_some(()));
    assert_ended(&world.trigger("b", "SAY: hi", &[]), "completed", "success");
}

#[test]
fn every_loosening_is_marked() {
    let mut world = World::new();
    world.variables.insert("DOCKER_HOST", format!("unix://{}", world.path("absent.sock").display()));
    world.defaults = "docker: {enabled: true, cpus: 1, shadow: [target], workspace_mode: ro}".into();
    let _supervisor = world.agent("a", "").start();
    for (keys, mark) in [
        ("docker: {network: host}", "more of the network"),
        ("docker: {egress: [example.com]}", "more hosts"),
        ("docker: {auth: file}", "less well hidden"),
        ("docker: {user: 0}", "as root"),
        ("docker: {read_only: false}", "root file system"),
        ("docker: {workspace_mode: rw}", "workspace is writable"),
        ("docker: {cpus: 2}", "limits are higher"),
        ("docker: {memory: 3g}", "limits are higher"),
        ("docker: {shadow: []}", "shadowed"),
        ("docker: {env: {A: b}}", "new variable"),
        ("docker: {volumes: ['cache:/cache']}", "new volume"),
        ("hooks: {on_error: [{type: shell, command: 'true'}]}", "on the host"),
    ] {
        assert_has(&world.agent("a", keys).json(&["reload"])["changes"]["changed"][0]["loosened"], mark);
        assert_lacks(world.agent("a", "").run(&["reload"]).succeeds().stdout, "LOOSENED");
    }
}

#[test]
fn a_removed_agents_queue_is_cancelled_though_the_fleet_is_full() {
    let mut world = World::new();
    world.settings = "limits: {max_jobs: 1}".into();
    let _supervisor = world.agent("a", "").agent("b", "").start();
    let running = world.begin("a", HOLD);
    let queued = world.detach("b", "SAY: hi", &[]);
    world.remove_agent("b").json(&["reload"]);
    assert_ended(&world.ended(&queued), "cancelled", "cancelled");
    assert_eq!(world.job(&running)["status"], "running");
}
