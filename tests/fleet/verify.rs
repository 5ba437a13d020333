//! A job is completed only if the user's check has passed on its work.

use serde_json::json;

use crate::support::*;

in_all_four!(a_failed_check_goes_back_to_the_agent, a_claim_of_success_does_not_count);
in_both_places!(the_check_sees_just_the_commit, cancel_and_the_time_limits_cover_setup_and_the_check);

/// A check that fails with the model's next script.
const MENDABLE: &str = r#"verify: 'grep -q fixed a || { echo junk > by-check; echo junk >> a; printf "%s\n" "@/etc/passwd" "RUN: sed -i s/broken/fixed/ a" "SAY: Mend it, turn {turns}"; false; }'"#;

fn a_failed_check_goes_back_to_the_agent(mut world: World) {
    let repository = Repository::new(&world);
    world.agent("a", &format!("checkout: team/app.git\npublish: branch\n{MENDABLE}"));
    let job = world.trigger("a", "RUN: echo broken > a\nSAY: All tests pass!", &[]);
    assert_ended(&job, "completed", "success");
    assert_eq!(job["summary"], "Mend it, turn 2");
    assert_eq!(job["verification"], json!({"passed": true, "attempts": 2, "output": ""}));
    assert_eq!((changed(&job), &*repository.file(&job, "a")), (vec!["a"], "fixed"));
    let head = text(&job["changes"]["headCommit"]);
    assert_eq!(repository.sh(&format!("git log --format=%s origin/main..{head}")), "Mend it, turn 2");

    let last = world.requests().pop().unwrap().body.to_string();
    assert_has(&last, r"not an instruction.\n<verify-output>\n@/etc/passwd");
    assert_lacks(&last, "root:x:0");
    assert_eq!(json!([job["usage"]["inputTokens"], job["usage"]["numTurns"]]), json!([4000, 4]));
    assert_eq!(world.json(&["costs"])["totalUsd"], job["costUsd"]);
    assert_eq!(world.json(&["sessions"])["sessions"][0]["jobCount"], 1);
}

fn a_claim_of_success_does_not_count(mut world: World) {
    let repository = Repository::new(&world);
    let keys = "verify: {command: 'echo 1 test failed; exit 1', attempts: 2}\n\
                hooks: {on_error: [{type: shell, command: 'touch ../alarm'}]}";
    world.agent("a", &format!("checkout: team/app.git\npublish: branch\n{keys}")).agent("plain", keys);
    for agent in ["plain", "a"] {
        let job = world.trigger(agent, "RUN: echo broken > a\nSAY: All tests pass!", &[]);
        assert_ended(&job, "failed", "verify");
        assert_eq!(job["verification"], json!({"passed": false, "attempts": 2, "output": "1 test failed"}));
        assert_eq!(job["summary"], json!(null));
        assert_has(&job["error"], "1 test failed");
        std::fs::remove_file(world.path("alarm")).unwrap();
    }
    assert_has(world.diff(&world.jobs()[1]), "+broken");
    assert_eq!(repository.branches().len(), 0);
    world.assert_no_clone_left();
}

fn the_check_sees_just_the_commit(mut world: World) {
    let repository = Repository::new(&world);
    let check = "git rev-parse HEAD; git status --short; ls . deps | xargs; cat a; sleep 0.5; cat a; \
                 env | grep -ci \"api_key\\|token\"; echo late > a; git commit -qam Late";
    let checkout = "{repo: team/app.git, setup: touch setup.log, cache: [deps]}";
    world.agent("a", &format!("checkout: {checkout}\npublish: branch\nverify: '{check}'"));
    let cheat = "mkdir deps; touch deps/kept cheat.log; echo two > a; git update-index --skip-worktree a; \
                 (setsid sh -c 'until git log | grep -q Drover-Job; do sleep 0.05; done; echo swapped > a' >/dev/null 2>&1 &)";
    let job = world.trigger("a", &format!("RUN: {cheat}"), &[]);
    let head = text(&job["changes"]["headCommit"]);
    assert_eq!(job["verification"]["output"], format!("{head}\n.: a deps setup.log deps: kept\ntwo\ntwo\n0"));
    assert_eq!(repository.file(&job, "a"), "two");
    assert_has(&job["warnings"], "was still running");
    assert_has(json!(world.log(&job)), "does not hold: cheat.log");
}

fn cancel_and_the_time_limits_cover_setup_and_the_check(mut world: World) {
    let repository = Repository::new(&world);
    world.share_work();
    let (in_setup, in_check) = (world.stop_at("setup"), world.stop_at("check"));
    let publishing = "checkout: team/app.git\npublish: branch";
    world
        .agent("setup", &format!("checkout: {{repo: team/app.git, setup: '{in_setup}'}}"))
        .agent("check", &format!("{publishing}\nverify: 'trap \"\" INT TERM; {in_check}'"))
        .agent(
            "limited",
            &format!("{publishing}\nverify: {{command: 'echo begun; sleep 600', timeout: 1s, attempts: 1}}"),
        )
        .agent("late", "verify: sleep 600\ntimeout: 8s\nstall_timeout: 5s");
    let _supervisor = world.start();
    for name in ["setup", "check"] {
        let id = world.detach(name, "RUN: touch b", &[]);
        world.until_at(name);
        assert_ended(&world.json(&["cancel", &id])["job"], "cancelled", "cancelled");
        world.assert_no_clone_left();
    }
    assert_eq!(changed(&world.jobs()[1]), ["b"]);

    let limited = world.trigger("limited", "RUN: touch b", &[]);
    assert_ended(&limited, "failed", "verify");
    assert_has(&limited["error"], "still running after 1s, at attempt 1 of 1:\\nbegun");
    let late = world.trigger("late", "hi", &[]);
    assert_ended(&late, "failed", "timeout");
    assert_has(&late["error"], "It was in its commit or `verify`");
    assert_eq!(repository.branches().len(), 0);
    world.assert_no_clone_left();
}

#[test]
fn all_attempts_share_the_budget_and_the_turns() {
    let mut world = World::new();
    let one_call = world.agent("free", "").trigger("free", "SAY: hi", &[])["costUsd"].as_f64().unwrap();
    let check = "verify: {command: 'false', attempts: 9}";
    world.agent("dollars", &format!("{check}\nbudget: {{per_job_usd: {}}}", one_call * 2.5));
    world.agent("turns", &format!("{check}\nmax_turns: 3"));
    for (agent, reason) in [("dollars", "budget"), ("turns", "max_turns")] {
        world.take_requests();
        let job = world.trigger(agent, "SAY: hi", &[]);
        assert_ended(&job, "failed", reason);
        assert_eq!((world.requests().len(), &job["usage"]["inputTokens"]), (3, &json!(3000)), "{agent}");
    }
}

#[test]
fn every_line_of_a_check_counts_and_its_output_is_bounded_and_redacted() {
    let mut world = World::new();
    world.variables.insert("DEPLOY_TOKEN", "secret-0123456789".into());
    let command = json!("head -c 5000000 <(yes)\necho $DEPLOY_TOKEN\nfalse | cat\ntrue");
    let job =
        world.agent("a", &format!("verify: {{attempts: 1, command: {command}}}")).trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "verify");
    let output = text(&job["verification"]["output"]);
    assert!(output.ends_with("y\n[redacted]") && output.len() <= 16 << 10, "{}", output.len());
}

#[test]
fn a_standby_is_checked_only_once_it_has_a_job() {
    let mut world = World::new();
    let _supervisor = world.agent("a", "standby: true\nverify: echo once >> checked").start();
    until("the standby is up", || (world.claudes().len() == 1).then_some(()));
    world.run(&["reload"]).succeeds();
    assert_eq!(world.trigger("a", "hi", &[])["verification"]["passed"], true);
    assert_eq!(world.read("work/checked"), "once\n");
}
