//! Sessions resume and fork, and each job pays only for itself.

use std::collections::HashSet;

use serde_json::json;

use crate::support::*;

in_all_four!(resume_and_fork, a_deleted_transcript_is_explained);

fn resume_and_fork(mut world: World) {
    world.agent("a", "");
    let first = world.trigger("a", "SAY: turn {turns}", &[]);
    let session = text(&first["sessionId"]);
    let second = world.trigger("a", "SAY: turn {turns}", &[]);
    let fork = world.trigger("a", "SAY: turn {turns}", &["--fork"]);
    let fresh = world.trigger("a", "SAY: turn {turns}", &["--fresh"]);
    let third = world.trigger("a", "SAY: turn {turns}", &["--resume", session]);

    for (job, turn, same_session) in
        [(&second, 2, true), (&fork, 3, false), (&fresh, 1, false), (&third, 3, true)]
    {
        let said: Vec<_> = world
            .log(job)
            .into_iter()
            .filter(|line| line["type"] == "assistant")
            .map(|mut line| line["content"].take())
            .collect();
        assert_eq!(said, [format!("turn {turn}")]);
        assert_eq!(job["sessionId"] == session, same_session);
        assert_eq!((&job["costUsd"], &job["usage"]["outputTokens"]), (&first["costUsd"], &json!(100)));
    }
    assert!(first["costUsd"].as_f64().unwrap() > 0.0);
    assert_eq!((text(&fork["forkedFrom"]), text(&fork["triggerType"])), (session, "fork"));
    assert_eq!(world.path(&format!(".herdctl/docker-sessions/a/{session}.jsonl")).exists(), world.sandboxed);
}

fn a_deleted_transcript_is_explained(mut world: World) {
    world.agent("a", "");
    let first = world.trigger("a", "SAY: one", &[]);
    std::fs::remove_dir_all(world.path(if world.sandboxed {
        ".herdctl/docker-sessions"
    } else {
        "home/.claude/projects"
    }))
    .unwrap();

    let named = world.trigger("a", "SAY: two", &["--resume", text(&first["id"])]);
    assert_ended(&named, "failed", "error");
    assert_has(&named["error"], "transcript is gone");
    let implicit = world.trigger("a", "SAY: turn {turns}", &[]);
    assert_eq!(implicit["summary"], "turn 1");
    assert_has(json!(world.log(&implicit)), "starting a fresh session");
}

#[test]
fn a_session_never_changes_runtime_place_or_agent() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world.agent("a", "").agent("b", "");
    let session = world.trigger("a", "SAY: one", &[])["sessionId"].take();
    let resume =
        |world: &World, agent, flag| world.refusal(&["trigger", agent, "--resume", text(&session), flag]);
    assert_has(resume(&world, "a", "--no-sandbox"), "another place");
    assert_has(resume(&world, "b", "-q"), "belongs to the agent a");
    world.agent("a", "runtime: cli");
    assert_has(resume(&world, "a", "--fork"), "ran under the sdk runtime");
    assert_eq!(world.trigger("a", "SAY: turn {turns}", &[])["summary"], "turn 1");
    assert_eq!(world.trigger("a", "SAY: turn {turns}", &["--no-sandbox"])["summary"], "turn 1");
    assert_has(world.refusal(&["trigger", "a", "--resume", "nonsense"]), "SESSION_NOT_FOUND");
}

#[test]
fn an_expired_session_is_not_resumed() {
    let mut world = World::new();
    world.agent("a", "session: {timeout: 1h}").write("faults/clock", "2027-01-01T00:00Z");
    world.trigger("a", "SAY: one", &[]);
    world.write("faults/clock", "2027-01-01T01:01Z");
    let job = world.trigger("a", "SAY: turn {turns}", &[]);
    assert_eq!(job["summary"], "turn 1");
    assert_has(json!(world.log(&job)), "has expired");
}

#[test]
fn ten_agents_in_one_folder_keep_apart() {
    let mut world = World::of("cli", false).unwrap();
    let names: Vec<_> = (0..10).map(|number| format!("a{number}")).collect();
    for name in &names {
        world.agent(name, "");
    }
    let _supervisor = world.start();
    let ids: Vec<_> =
        names.iter().map(|name| world.detach(name, &format!("SAY: I am {name}"), &[])).collect();
    let mut sessions = HashSet::new();
    for (name, id) in names.iter().zip(ids) {
        let job = world.ended(&id);
        let said: Vec<_> = world
            .log(&job)
            .into_iter()
            .filter(|line| line["type"] == "assistant")
            .map(|mut line| line["content"].take())
            .collect();
        assert_eq!(said, [format!("I am {name}")]);
        assert!(sessions.insert(text(&job["sessionId"]).to_owned()));
    }
}

#[test]
fn a_session_opens_in_the_terminal_and_in_its_sandbox() {
    for sandboxed in [false, true] {
        let Some(mut world) = World::of("sdk", sandboxed) else { continue };
        let trusted = serde_json::json!({
            "hasCompletedOnboarding": true,
            "projects": {world.path("work").to_str().unwrap(): {"hasTrustDialogAccepted": true}},
            "customApiKeyResponses": {"approved": [&KEY[KEY.len() - 20..]]},
        });
        world.agent("a", "").write("home/.claude.json", trusted.to_string());
        world.trigger("a", "SAY: an older one", &[]);
        let job = world.trigger("a", "SAY: remember the walrus", &["--fresh"]);
        let listed = world.json(&["sessions"])["sessions"].take();
        assert_eq!(
            (&listed[0]["sessionId"], &listed[0]["jobCount"], listed.get(1)),
            (&job["sessionId"], &1.into(), None)
        );
        assert_has(world.run(&["sessions", "resume"]).stderr, "needs a terminal");

        let Some(terminal) =
            Terminal::open(&world, &format!("sessions resume {:.8}", text(&job["sessionId"])))
        else {
            return;
        };
        terminal.expect("remember the walrus").keys(&["RUN: pwd > where"]).expect("> where").keys(&["Enter"]);
        terminal.expect("● ok");
        assert_eq!(world.read("work/where") == "/workspace\n", sandboxed);
        terminal.keys(&["/exit"]).expect("/exit").keys(&["Enter"]).expect("exit 0");
        assert_each(&world.requests(), |request| request.credentials == [KEY]);
        assert_eq!(world.containers(true), [""; 0]);
        assert_eq!(world.trigger("a", "SAY: {turns}", &[])["summary"], "3");
    }
}

#[test]
fn a_one_off_trigger_says_that_the_job_it_follows_waits_for_a_supervisor() {
    let mut world = World::new();
    let supervisor = world.agent("a", "").start();
    world.begin("a", HOLD);
    let queued = world.detach("a", "SAY: hi", &["--fresh"]);
    world.run(&["stop", "--force"]).succeeds();
    supervisor.wait();
    let follower = world.trigger("a", "SAY: next", &["--resume", &queued]);
    assert_ended(&follower, "failed", "error");
    assert_has(&follower["error"], "waits for a supervisor");
    assert_eq!(world.job(&queued)["status"], "pending");
}
