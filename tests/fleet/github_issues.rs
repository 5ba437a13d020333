//! Labelled issues on the stand-in for GitHub: the loop, the cost of a poll, and outages.

use serde_json::{Value, json};

use crate::support::*;

fn triage_agent(world: &mut World, github: &GitHub, keys: &str) {
    world.variables.insert("GITHUB_TOKEN", GITHUB_TOKEN.into());
    let url = github.server.url();
    world.defaults = format!("work_source: {{type: github, url: '{url}', repo: team/app, poll: 1s}}");
    world.agent("a", keys);
}

fn ready_issue(github: &GitHub, author: &str, body: &str) -> u64 {
    let issues = &mut github.state().issues;
    let number = issues.open(author, body);
    issues.label("writer", number, "ready");
    number
}

/// drover's one comment, once it has these words.
#[track_caller]
fn shows(github: &GitHub, number: u64, words: &str) -> String {
    until(&format!("issue {number} shows {words:?}"), || {
        let state = github.state();
        let bodies = state.issues.get(number).comments.iter().map(|comment| text(&comment["body"]));
        let own: Vec<_> = bodies.filter(|body| body.contains("<!-- drover: ")).collect();
        assert!(own.len() < 2, "{own:#?}");
        own.first().filter(|body| body.contains(words)).map(|body| body.to_string())
    })
}

/// The status of each answer to one whole poll.
fn answers_to_a_poll(world: &World, github: &GitHub) -> Vec<u16> {
    let from = github.server.visits().len();
    world.poll("a", 3);
    let visits = github.server.visits();
    let is_start =
        |index: &usize| visits[*index].uri.contains("/issues?") && !visits[*index].uri.contains("&page=");
    let starts: Vec<_> = (from..visits.len()).filter(is_start).collect();
    github.state().statuses[starts[0]..starts[1]].to_vec()
}

#[test]
fn an_issue_gets_a_pull_request_whose_reviews_checks_and_conflict_are_answered() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    let (repository, logs) = (
        Repository::new(&world),
        Server::new(|_, _| "2027-01-01T00:00:00.1Z \x1b[31mFAIL b\x1b[0m\n##[error]exit 1\nHIDDEN"),
    );
    github.state().log_url = logs.url();
    let checkout =
        format!("checkout: {{repo: team/app.git, forge: github, api_url: '{}'}}", github.server.url());
    let source = "work_source: {labels: {in_progress: 'bot: at work/1'}, allow: ['helper[bot]']}";
    triage_agent(&mut world, &github, &format!("{checkout}\npublish: pull_request\n{source}"));
    ready_issue(&github, "outsider", "RUN: touch b");
    // The comment is posted, and the answer to that is lost.
    github.state().outage = Some(("POST /repos/team/app/issues/1/comments", Fault::new(502, &[], true)));
    let _supervisor = world.start();
    shows(&github, 1, "Pull request: https://github.invalid/team/app/pull/2");
    let head = world.issue_job(1, 0)["changes"]["headCommit"].take();
    github.state().pulls[0]["head"]["sha"] = head.clone();
    assert_has(&github.state().pulls[0]["body"], "Closes #1");
    world.poll("a", 2);
    assert_eq!(answers_to_a_poll(&world, &github), [304; 8]);

    let by = |id: u64, login: &str, body: &str, more: Value| {
        let mut remark = json!({"id": id, "user": {"login": login}, "body": body});
        remark.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        remark
    };
    let on_line = |review: u64| json!({"pull_request_review_id": review, "path": "b", "start_line": 5, "line": 7, "diff_hunk": "+x"});
    let run = |name: &str, conclusion: Value, title: &str| {
        let url = "https://github.invalid/team/app/actions/runs/5/job/77";
        json!({"name": name, "conclusion": conclusion, "html_url": url, "output": {"title": title}})
    };
    let mut state = github.state();
    state.documents.extend([
        (
            "pulls/2/reviews".into(),
            json!([
                by(1, "writer", "RUN: touch c", json!({"state": "CHANGES_REQUESTED"})),
                by(2, "writer", "HIDDEN", json!({"state": "PENDING"})),
                by(3, "other[bot]", "HIDDEN", json!({"state": "COMMENTED"})),
                by(4, "helper[bot]", "", json!({"state": "COMMENTED"})),
            ]),
        ),
        (
            "pulls/2/comments".into(),
            json!([by(1, "helper[bot]", "a nit", on_line(4)), by(2, "writer", "HIDDEN", on_line(2))]),
        ),
        (
            format!("commits/{}/status", text(&head)),
            json!([{"context": "jenkins", "state": "failure", "description": "2 failed"}]),
        ),
        (
            format!("commits/{}/check-runs", text(&head)),
            json!([
                run("test", json!("failure"), "Tests fail"),
                run("slow", json!(null), "HIDDEN"),
                run("x", json!("cancelled"), "HIDDEN"),
            ]),
        ),
    ]);
    state.pulls[0]["mergeable"] = false.into();
    drop(state);
    let second = world.issue_job(1, 1);
    for part in [
        "asks for changes",
        "helper[bot] on b, lines 5 to 7",
        "a nit",
        "jenkins has failed:\\n> 2 failed",
        "Tests fail",
        "log:\\n> FAIL b\\n",
        "merge origin/main",
    ] {
        assert_has(&second["prompt"], part);
    }
    assert_lacks(&second["prompt"], "HIDDEN");
    assert_eq!(repository.file(&second, "c"), "");
    let [download] = &logs.visits()[..] else { panic!() };
    assert_eq!((&*download.uri, download.header("authorization")), ("/77", ""));

    // A full page stays as it is when the list grows.
    (0..100).for_each(|_| _ = github.state().issues.comment("outsider", 2, "HIDDEN"));
    world.source_says("a", "by outsider");
    world.poll("a", 2);
    github.state().issues.comment("writer", 2, "SAY: On the second page");
    shows(&github, 1, "> On the second page");

    let mut state = github.state();
    (state.pulls[0]["state"], state.pulls[0]["merged"]) = ("closed".into(), true.into());
    state.documents.insert("branches/drover/a/issue-1".into(), json!({"commit": {"sha": head}}));
    drop(state);
    shows(&github, 1, "is merged");
    assert!(!github.state().documents.contains_key("branches/drover/a/issue-1"));
    assert_eq!((world.jobs().len(), github.state().issues.get(1).labels.len()), (3, 0));
    world.poll("a", 1);
    assert_eq!(answers_to_a_poll(&world, &github), [304]);
}

#[test]
fn with_a_thousand_open_issues_an_idle_poll_is_one_free_request() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    triage_agent(&mut world, &github, "");
    let mut state = github.state();
    let (oldest, pull) = (state.issues.open("writer", "SAY: the oldest"), state.issues.open_pull());
    for number in [oldest, pull] {
        state.issues.label("writer", number, "ready");
    }
    for _ in 0..1000 {
        let number = state.issues.open("outsider", "SAY: not trusted");
        state.issues.label("outsider", number, "ready");
    }
    drop(state);
    let _supervisor = world.start();
    shows(&github, oldest, "> the oldest");
    let is_idle = || (answers_to_a_poll(&world, &github) == [304]).then_some(());
    within(std::time::Duration::from_secs(300), "all are screened", is_idle);
    assert_eq!(answers_to_a_poll(&world, &github), [304]);
    let source = world.source_says("a", "issue 1002: ignored");
    assert_eq!((source["notes"].as_array().unwrap().len(), &source["waiting"]), (20, &json!(0)));

    shows(&github, ready_issue(&github, "writer", "SAY: the newest"), "> the newest");
    assert_eq!(world.jobs().len(), 2);
}

#[test]
fn only_an_edit_after_the_label_stops_an_outsiders_issue() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    triage_agent(&mut world, &github, "");
    let [edited, renamed] = [(); 2].map(|()| ready_issue(&github, "outsider", "SAY: x"));
    let mut state = github.state();
    let discussed = state.issues.open("outsider", "SAY: first");
    state.issues.edit(discussed, "SAY: as labelled");
    state.issues.label("writer", discussed, "ready");
    state.issues.edit(edited, "SAY: edited");
    state.issues.rename("outsider", renamed);
    (1..=3).for_each(|number| _ = state.issues.comment("outsider", number, "Thank you"));
    drop(state);
    let _supervisor = world.start();
    shows(&github, discussed, "> as labelled");
    [edited, renamed].iter().for_each(|number| _ = shows(&github, *number, "No job was started"));

    let mut state = github.state();
    state.issues.graphql_error = Some("TIMEOUT");
    let unknown = state.issues.open("outsider", "SAY: x");
    state.issues.label("writer", unknown, "ready");
    state.issues.comment("outsider", unknown, "This may cover an edit");
    drop(state);
    world.source_says("a", "GraphQL API answered: TIMEOUT");
    assert_eq!(github.state().issues.get(unknown).labels, ["ready"]);
    github.state().issues.graphql_error = Some("FORBIDDEN");
    shows(&github, unknown, "No job was started");
    assert_eq!(world.jobs().len(), 1);
}

#[test]
fn an_outage_shows_with_its_fix_backs_off_and_loses_nothing() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    triage_agent(&mut world, &github, "");
    let _supervisor = world.start();
    let running = ready_issue(&github, "writer", &format!("{HOLD}\nSAY: kept"));
    shows(&github, running, "is running");
    github.state().outage = Some(("", Fault::new(503, &[], false)));
    world.source_says("a", "answered 503");
    let (waiting, from) = (ready_issue(&github, "writer", "SAY: later"), github.server.visits().len());
    world.release();
    assert_ended(&world.issue_job(running, 0), "completed", "success");
    let visits =
        until("it has tried twice more", || Some(github.server.visits()).filter(|all| all.len() > from + 1));
    assert!((visits[from + 1].time - visits[from].time).as_secs() >= 4);

    for (status, fix) in [
        (503, "check that the forge is up"),
        (401, "renew the token in GITHUB_TOKEN"),
        (404, "check that team/app exists"),
    ] {
        github.state().outage = Some(("", Fault::new(status, &[], false)));
        world.json(&["reload"]);
        world.source_says("a", fix);
        assert_has(world.run(&["status"]).stdout, "a: cannot poll team/app (next try in");
        let checks = world.run(&["doctor", "--json"]).last()["checks"].take();
        let check =
            checks.as_array().unwrap().iter().find(|check| check["name"] == "work source of a").unwrap();
        assert_eq!(check["status"], "fail");
        assert_has(&check["fix"], fix);
    }
    github.state().outage = None;
    world.json(&["reload"]);
    shows(&github, running, "> kept");
    shows(&github, waiting, "> later");
    assert_eq!((world.jobs().len(), &world.status("a")["workSource"]["error"]), (2, &json!(null)));
}

#[test]
fn both_kinds_of_rate_limit_are_waited_out_even_through_a_reload() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    triage_agent(&mut world, &github, "");
    let _supervisor = world.start();
    for is_primary in [true, false] {
        let reset = (jiff::Timestamp::now().as_second() + 8).to_string();
        let limit = match is_primary {
            true => Fault::new(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)], false),
            false => Fault::new(429, &[("retry-after", "4")], false),
        };
        github.state().outage = Some(("/events", limit.clone()));
        let number = ready_issue(&github, "writer", "SAY: done");
        world.source_says("a", "drover waits as it is asked to");
        github.state().outage = None;
        world.json(&["reload"]);
        shows(&github, number, "> done");
        let refused = github.state().statuses.iter().position(|status| *status == limit.status).unwrap();
        let visits = github.server.visits();
        assert!((visits[refused + 1].time - visits[refused].time).as_secs() >= 4);
    }
}

#[test]
fn a_token_that_cannot_write_spends_on_three_issues_at_most_and_loses_no_answer() {
    let (Some(github), mut world) = (GitHub::start(), World::new()) else { return };
    triage_agent(&mut world, &github, "");
    let numbers = [(); 5].map(|()| ready_issue(&github, "writer", "SAY: done"));
    github.state().outage = Some(("POST /repos", Fault::new(403, &[], false)));
    let _supervisor = world.start();
    assert_has(
        world.source_says("a", "cannot update the labels or the comment of 3 earlier issues"),
        "may write the issues",
    );
    world.poll("a", 1);
    assert_eq!(world.jobs().len(), 3);
    assert_eq!(world.json(&["prune", "--keep=0"])["success"], true);
    github.state().outage = None;
    numbers.iter().for_each(|number| _ = shows(&github, *number, "> done"));
}
