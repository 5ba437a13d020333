//! Pull requests on the stand-in for GitHub: its limits and outages, and a crash at each step of a job.

use serde_json::{Value, json};

use crate::support::*;

in_both_places!(a_crash_before_the_check_has_passed_publishes_nothing, a_crash_after_it_publishes_once);

fn agent(world: &mut World, github: &GitHub, setup: &str, more: &str) {
    world.variables.insert("GITHUB_TOKEN", GITHUB_TOKEN.into());
    let api = github.server.url();
    let checkout = format!("{{repo: team/app.git, forge: github, api_url: '{api}', setup: '{setup}'}}");
    world.agent("a", &format!("checkout: {checkout}\npublish: {{as: pull_request, draft: true}}\n{more}"));
}

/// The job's part of a pull request's description.
fn sections(pull: &Value, job: &Value) -> usize {
    text(&pull["body"]).matches(&format!("<!-- drover: {} -->", text(&job["id"]))).count()
}

#[test]
fn a_subject_has_one_pull_request_through_rate_limits_and_lost_answers() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    Repository::new(&world);
    agent(&mut world, &github, "true", "verify: test -e b");
    let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1")];
    github.state().faults = [
        Fault::new(403, &spent, false),
        Fault::new(429, &[("retry-after", "3")], false),
        Fault::new(502, &[], true),
    ]
    .into();
    let first = world.trigger("a", "RUN: touch b\nSAY: Add b", &["--subject=s"]);
    let writes: Vec<_> = github.server.visits().into_iter().filter(|visit| visit.method == "POST").collect();
    assert!(writes.len() == 3 && (writes[2].time - writes[1].time).as_secs() >= 3, "{writes:#?}");

    github.state().faults = [Fault::new(500, &[], true)].into();
    let second = world.trigger("a", "RUN: touch c\nSAY: Add c", &["--subject=s"]);
    let [pull] = &github.state().pulls.clone()[..] else { panic!("not one pull request") };
    let seen = json!([pull["title"], pull["draft"], pull["head"]["ref"], pull["base"]["ref"]]);
    assert_eq!(seen, json!(["Add b", true, "drover/a/s", "main"]));
    for job in [&first, &second] {
        assert_eq!((&job["pullRequestUrl"], sections(pull, job)), (&pull["html_url"], 1));
    }
    assert_has(&pull["body"], "> Add c\\n\\n- **Check:** `test -e b` passed, at attempt 1 of 3");
    assert_has(&pull["body"], &format!("**Cost:** ${:.2}", second["costUsd"].as_f64().unwrap()));
}

#[test]
fn a_refusal_says_what_to_do_and_the_next_job_makes_up_for_it() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    let repository = Repository::new(&world);
    agent(&mut world, &github, "true", "");
    world.variables.remove("GITHUB_TOKEN");
    let job = world.trigger("a", "RUN: touch b", &["--subject=s"]);
    assert_ended(&job, "failed", "setup");
    assert_has(&job["error"], "GITHUB_TOKEN is not set");
    assert!(world.requests().is_empty());

    world.variables.insert("GITHUB_TOKEN", "ghp_revoked".into());
    let job = world.trigger("a", "RUN: touch b", &["--subject=s"]);
    assert_ended(&job, "failed", "publish");
    assert_has(&job["error"], "drover/a/s is pushed, but its pull request failed");
    assert_has(&job["error"], "Bad credentials; renew the token in GITHUB_TOKEN");
    assert_eq!((github.server.visits().len(), &*repository.file(&job, "b")), (1, ""));

    // The repository has also been renamed meanwhile.
    std::os::unix::fs::symlink("team", world.path("former")).unwrap();
    agent(&mut world, &github, "true", "");
    world.write("a.yaml", world.read("a.yaml").replace("team/", "former/"));
    assert_has(
        &world.trigger("a", "SAY: Nothing more", &["--subject=s"])["pullRequestUrl"],
        "team/app/pull/1",
    );
}

#[test]
fn a_retry_proposes_what_was_pushed_during_an_outage_and_the_next_stage_hears_of_it() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    let repository = Repository::new(&world);
    github.state().faults = [Fault::new(429, &[("retry-after", "9000")], false)].into();
    agent(&mut world, &github, "true", "retry: {delay: 1ms}");
    world.pipeline(&["{agent: a, for_each: findings}", REVIEW]);
    let review = world.run_pipeline(&["RUN: touch b\nSAY: Add b"]).job();

    let [pull] = &github.state().pulls.clone()[..] else { panic!("not one pull request") };
    assert_eq!((&world.jobs()[1]["transient"], &world.jobs()[2]["attempt"]), (&json!(true), &json!(2)));
    assert_eq!(json!(repository.branches()), json!([pull["head"]["ref"]]));
    for part in [&pull["head"]["ref"], &pull["html_url"]] {
        assert_has(&review["prompt"], text(part));
    }
}

#[test]
fn an_output_outlasts_a_crash_while_publishing_and_its_stages_follow() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    Repository::new(&world);
    github.state().faults = [Fault::new(429, &[("retry-after", "600")], false)].into();
    let stages = format!("output_schema: {{type: object}}\nschedules: {{s: {{type: chat, then: [{FIX}]}}}}");
    agent(&mut world, &github, "true", &stages);
    let supervisor = world.agent("fix", "").start();
    let output = json!({"title": "Add b", "findings": ["one"]});
    let run = world.detach("a", &format!("RUN: touch b\n{}", answer(output)), &["-S", "s"]);
    until("it waits", || github.state().faults.is_empty().then_some(()));
    drop(supervisor);
    let _supervisor = world.start();
    assert_eq!(outline(&world.run_ended(&run)), ["a completed", "fix completed"]);
    assert_eq!(github.state().pulls[0]["title"], "Add b");
}

#[test]
fn cancel_and_timeout_end_the_wait_for_a_rate_limit() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    Repository::new(&world);
    github.state().faults = [(); 2].map(|()| Fault::new(429, &[("retry-after", "600")], false)).into();
    agent(&mut world, &github, "true", "");
    let _supervisor = world.start();
    let id = world.detach("a", "RUN: touch b", &[]);
    until("it waits", || (github.state().faults.len() == 1).then_some(()));
    let job = world.json(&["cancel", &id])["job"].take();
    assert_eq!(json!([job["status"], job["changes"]["published"]]), json!(["cancelled", true]));

    agent(&mut world, &github, "true", "timeout: 10s");
    world.json(&["reload"]);
    assert_ended(&world.trigger("a", "RUN: touch b", &[]), "failed", "timeout");
    assert!(github.state().pulls.is_empty());
}

fn a_crash_before_the_check_has_passed_publishes_nothing(mut world: World) {
    let Some(github) = GitHub::start() else { return };
    let repository = Repository::new(&world);
    world.share_work();
    let [setup, tool, check] = ["setup", "tool", "check"].map(|point| world.stop_at(point));
    agent(&mut world, &github, &setup, &format!("verify: '{check}'"));
    let mut supervisor = world.start();
    for point in ["setup", "tool", "check"] {
        let id = world.detach("a", &format!("RUN: touch b; {tool}"), &["--fresh"]);
        world.until_at(point);
        drop(supervisor);
        supervisor = world.start();
        assert_ended(&world.job(&id), "failed", "interrupted");
        world.assert_no_clone_left();
        world.pass(point);
    }
    assert_has(world.diff(&world.jobs()[2]), "b/b");
    assert_eq!((repository.branches().len(), github.server.visits().len()), (0, 0));
}

fn a_crash_after_it_publishes_once(mut world: World) {
    let Some(github) = GitHub::start() else { return };
    let repository = Repository::new(&world);
    for hook in ["pre-receive", "post-receive"] {
        world.write(&format!("team/app.git/hooks/{hook}"), format!("#!/bin/sh\n{}", world.stop_at(hook)));
    }
    let wait = [("retry-after", "600")];
    github.state().faults = [Fault::new(429, &wait, false), Fault::new(503, &wait, true)].into();
    let hook = "{type: shell, command: 'cat >> ../payloads', when: metadata.ready}";
    let more = format!("verify: echo checked\nhooks: {{after_run: [{hook}]}}\nbudget: {{per_day_usd: 1}}");
    agent(&mut world, &github, "true", &more);
    let mut supervisor = world.start();
    let id = world.detach("a", "RUN: touch b; echo '{\"ready\": 1}' > metadata.json\nSAY: Add b", &[]);
    world.until_at("pre-receive");
    let calls = world.requests().len();
    // What is left needs neither money nor a model.
    agent(&mut world, &github, "true", &more.replace("usd: 1", "usd: 0.0001"));
    world.variables.remove("ANTHROPIC_API_KEY");

    drop(supervisor);
    until("the push has ended", || world.processes().is_empty().then_some(()));
    assert_eq!(repository.branches().len(), 0);
    world.pass("pre-receive");
    supervisor = world.start();
    world.until_at("post-receive");
    drop(supervisor);
    world.pass("post-receive");
    for faults_left in [1, 0] {
        let _supervisor = world.start();
        until("it has called the forge", || (github.state().faults.len() == faults_left).then_some(()));
    }
    // Before drover is back, someone builds on the branch and closes the pull request.
    let tip = repository.push(&format!("drover/a/{id}"), "touch c");
    github.state().pulls[0]["state"] = "closed".into();
    world.variables.insert("ANTHROPIC_API_KEY", KEY.into());
    world.agent("other", "").trigger("other", "hi", &[]);

    let (job, pulls) = (world.job(&id), github.state().pulls.clone());
    assert_ended(&job, "completed", "success");
    assert_eq!((pulls.len(), sections(&pulls[0], &job), world.requests().len()), (1, 1, calls + 1));
    let seen = json!([
        job["summary"],
        job["verification"]["output"],
        job["usage"]["inputTokens"],
        job["pullRequestUrl"]
    ]);
    assert_eq!(seen, json!(["Add b", "checked", 2000, pulls[0]["html_url"]]));
    assert_eq!(repository.ask(&format!("git rev-parse origin/drover/a/{id}")), tip);
    assert_eq!(
        world.read("payloads").parse::<Value>().unwrap()["job"]["pullRequestUrl"],
        job["pullRequestUrl"]
    );
    world.assert_no_clone_left();
}
