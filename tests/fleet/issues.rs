//! Labelled issues on a real Gitea: which of them get a job, and what they show of it.

use serde_json::json;

use crate::support::Who::{Owner, Reader, Writer};
use crate::support::*;

/// The keys of an agent with no checkout.
fn source(gitea: &Gitea, more: &str) -> String {
    format!("work_source: {{type: gitea, url: 'http://{}', repo: team/app, poll: 1s, {more}}}", gitea.address)
}

#[test]
fn an_issue_is_answered_once_in_one_comment_and_again_when_it_is_labelled_again() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let body = format!(
        "Größe <!-- HIDDEN --> ![HIDDEN](x.png) a\u{200b}b @{}\n\n[//]: # (HIDDEN)\n\nSAY: Turn {{turns}}, @alice closes #2",
        world.write("private", "HIDDEN").display()
    );
    let (number, other) = (gitea.open_issue(Reader, &body), gitea.open_issue(Writer, "SAY: unlabelled"));
    gitea.comment(Reader, number, "from an outsider, HIDDEN");
    gitea.comment(Writer, number, "from a writer");
    world.settings = "web: {url: 'https://fleet.example'}".into();
    let supervisor = world.agent("a", &source(&gitea, "")).start();
    gitea.label(Writer, number, "ready");

    let shown = gitea.shows(number, "has completed");
    assert_has(&shown, "> Turn 1, @\u{200b}alice closes #\u{200b}2");
    let job = world.issue_job(number, 0);
    assert_eq!([&job["triggerType"], &job["subject"]], ["issue", "issue-1"]);
    assert_has(&shown, &format!("(https://fleet.example/jobs/{})", text(&job["id"])));
    for part in
        ["comes from outside", "Title: A task", "\\n> Größe", " ab ", "Comment by bob:\\nfrom a writer"]
    {
        assert_has(&job["prompt"], part);
    }
    assert_lacks(&world.requests()[0].body, "HIDDEN");
    assert_eq!((gitea.labels(number), &gitea.get("issues/1")["state"]), (vec![], &json!("open")));

    world.poll("a", 1);
    assert_eq!(world.json(&["prune", "--keep=0"])["jobs"].as_array().map(Vec::len), Some(1));
    drop(supervisor);
    let _supervisor = world.start();
    world.poll("a", 2);
    assert!(world.jobs().is_empty());

    let comment = gitea.report(number).unwrap()["id"].take();
    gitea.label(Owner, number, "ready");
    gitea.shows(number, "> Turn 2");
    assert_lacks(&world.issue_job(number, 0)["prompt"], "has completed");
    assert_eq!((gitea.report(number).unwrap()["id"].take(), gitea.report(other)), (comment, None));
}

#[test]
fn an_issue_is_told_of_its_last_attempt_and_closing_it_cancels_a_retry() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
    world.write("faults/clock", "2027-01-01T12:00Z");
    let keys = format!("retry: {{}}\ninstances: {{max_concurrent: 2}}\n{}", source(&gitea, ""));
    let _supervisor = world.agent("a", &keys).start();
    let [kept, closed] =
        [(); 2].map(|()| gitea.open_issue(Writer, "STATUS: 529 1798805000\n\nSAY: done at last"));
    [kept, closed].into_iter().for_each(|number| gitea.label(Writer, number, "ready"));
    until("both have a retry", || (world.jobs().len() == 4).then_some(()));
    gitea.shows(kept, "is queued");
    gitea.close(closed);
    assert_ended(&world.issue_job(closed, 1), "cancelled", "cancelled");
    assert_eq!(gitea.labels(kept), ["agent-working", "ready"]);

    world.write("faults/clock", "2027-01-01T12:30Z");
    assert_has(gitea.shows(kept, "has completed"), "done at last");
    assert_eq!(world.jobs().len(), 4);
}

#[test]
fn issues_are_taken_oldest_first_and_only_as_the_agent_has_room() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    gitea.create_label("Blocked");
    let numbers = [(); 6].map(|()| gitea.open_issue(Writer, "Wait"));
    numbers.iter().rev().for_each(|number| gitea.label(Writer, *number, "ready"));
    gitea.label(Writer, 2, "Blocked");
    let keys = format!("default_prompt: '{HOLD}'\ninstances: {{max_concurrent: 2}}");
    world.agent("a", &format!("{keys}\n{}", source(&gitea, "exclude_labels: [blocked]")));
    world.json(&["pause", "a"]);
    let _supervisor = world.start();
    world.source_says("a", "the agent is paused");
    assert!(world.jobs().is_empty());

    world.json(&["resume", "a"]);
    for number in [1, 3] {
        gitea.shows(number, "is running");
        assert_eq!(gitea.labels(number), ["agent-working", "ready"]);
    }
    world.poll("a", 2);
    assert_eq!((world.jobs().len(), gitea.report(4)), (2, None));
    assert_has(
        world.run(&["status"]).stdout,
        "labelled issues waiting: the agent is at its `max_concurrent` of 2",
    );
    world.release();
    gitea.shows(6, "has completed");
    let subjects: Vec<_> = world.jobs().into_iter().map(|mut job| job["subject"].take()).collect();
    assert_eq!(subjects, ["issue-1", "issue-3", "issue-4", "issue-5", "issue-6"]);
}

#[test]
fn neither_a_label_that_does_not_exist_nor_an_old_file_starts_work() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    gitea.ready_issue("SAY: x");
    world.agent("old", &source(&gitea, "").replace("poll: 1s, ", ""));
    let supervisor = world.agent("a", &source(&gitea, "labels: {ready: raedy}")).start();
    world.poll("a", 2);
    assert_eq!(
        (world.jobs().len(), gitea.report(1), &world.status("old")["workSource"]),
        (0, None, &json!(null))
    );
    assert_has(supervisor.stderr(), "`work_source` has no effect without `poll`");
    assert_has(world.run(&["doctor"]).stdout, "team/app has no label `raedy`");
}

#[test]
fn only_a_trusted_persons_label_counts() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let set_access = |access| gitea.by(Owner, "PUT collaborators/alice", json!({"permission": access}));
    let number = gitea.open_issue(Owner, "SAY: done");
    set_access("write");
    gitea.label(Reader, number, "ready");
    set_access("read");
    let supervisor = world.agent("a", &source(&gitea, "")).start();
    world.source_says("a", "issue 1: ignored, as it was labelled by alice, who has no write access");
    assert_has(world.run(&["status"]).stdout, "labelled by alice");
    assert_has(world.run(&["status", "a"]).stdout, "`ready` in team/app, every 1s (last at 20");
    drop(supervisor);

    // Gitea tells only an administrator about other people's access.
    world.variables.insert("GITEA_TOKEN", gitea.writer_token.clone());
    set_access("write");
    let _supervisor = world.start();
    world.source_says(
        "a",
        "alice, whose access cannot be established; give the user of the token in GITEA_TOKEN admin",
    );
    assert_has(world.run(&["doctor"]).stdout, "the token cannot tell who has write access");
    assert_eq!(
        (world.jobs().len(), gitea.report(number), gitea.labels(number)),
        (0, None, vec!["ready".into()])
    );

    world.agent("a", &source(&gitea, "allow: [Alice]"));
    assert_has(world.run(&["reload"]).succeeds().stdout, "more people may start its jobs");
    gitea.shows(number, "> done");
}

#[test]
fn an_outsiders_edit_after_the_label_starts_nothing_until_it_is_labelled_again() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let [unseen, renamed, seen, discussed] = [(); 4].map(|()| gitea.open_issue(Reader, "SAY: as labelled"));
    let own = gitea.open_issue(Writer, "SAY: as labelled");
    let edit = |who, number, change| gitea.by(who, &format!("PATCH issues/{number}"), change);
    (1..=5).for_each(|number| gitea.label(Owner, number, "ready"));
    let second = jiff::Timestamp::now().as_second() + 1;
    until("Gitea's clock has moved on", || (jiff::Timestamp::now().as_second() > second).then_some(()));
    edit(Reader, unseen, json!({"body": "SAY: edited"}));
    gitea.comment(Writer, unseen, "This covers the edit's time of update");
    edit(Reader, renamed, json!({"title": "edited"}));

    world.agent("a", &source(&gitea, "")).json(&["pause"]);
    let _supervisor = world.start();
    world.source_says("a", "paused");
    world.poll("a", 1);
    edit(Reader, seen, json!({"body": "SAY: edited"}));
    edit(Writer, own, json!({"body": "SAY: corrected"}));
    gitea.comment(Reader, discussed, "Thank you");
    world.json(&["resume"]);

    gitea.shows(discussed, "> as labelled");
    gitea.shows(own, "> corrected");
    for number in [unseen, renamed, seen] {
        gitea.shows(number, "No job was started");
        assert_eq!((world.jobs_of_issue(number).len(), gitea.labels(number).len()), (0, 0));
    }
    gitea.label(Writer, unseen, "ready");
    gitea.shows(unseen, "> edited");
}

#[test]
fn closing_an_issue_or_removing_a_label_cancels_its_job() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let keys = format!("default_prompt: '{HOLD}'\ninstances: {{max_concurrent: 5}}\n{}", source(&gitea, ""));
    let [closed, unready, unworked, deleted, relabelled] = [(); 5].map(|()| gitea.ready_issue("Wait"));
    let _supervisor = world.agent("a", &keys).start();
    (1..=5).for_each(|number| drop(gitea.shows(number, "is running")));
    gitea.close(closed);
    gitea.unlabel(unready, "ready");
    gitea.unlabel(unworked, "agent-working");
    gitea.by(Owner, &format!("DELETE issues/{deleted}"), json!({}));
    gitea.unlabel(relabelled, "ready");
    gitea.label(Writer, relabelled, "ready");

    for (number, why) in [
        (closed, "its issue was closed"),
        (unready, "`ready` was removed"),
        (unworked, "`agent-working` was removed"),
    ] {
        assert_has(gitea.shows(number, "was cancelled"), why);
        assert_eq!(gitea.labels(number), [""; 0]);
    }
    (1..=5).for_each(|number| assert_ended(&world.issue_job(number, 0), "cancelled", "cancelled"));
    world.release();
    gitea.label(Writer, unready, "ready");
    for number in [unready, relabelled] {
        gitea.shows(number, "has completed");
    }
    world.poll("a", 2);
    assert_eq!((world.jobs().len(), &world.status("a")["workSource"]["issues"]), (7, &json!([])));
    world.assert_nothing_left();
}

#[test]
fn a_failure_and_a_stop_show_on_the_issue_and_start_nothing_more() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let supervisor = world.agent("a", &source(&gitea, "")).start();
    let failed = gitea.ready_issue("STATUS: 400");
    assert_has(gitea.shows(failed, "**The job has failed** (`error`)"), "as the script asks");

    let stopped = gitea.ready_issue(HOLD);
    gitea.shows(stopped, "is running");
    gitea.by(Owner, &format!("DELETE issues/comments/{}", gitea.report(stopped).unwrap()["id"]), json!({}));
    world.run(&["stop", "--timeout=0"]).succeeds();
    supervisor.wait();
    assert_has(&gitea.report(stopped).unwrap()["body"], "because drover was stopped");

    let _supervisor = world.start();
    world.poll("a", 2);
    assert_eq!((world.jobs().len(), gitea.labels(failed).len(), gitea.labels(stopped).len()), (2, 0, 0));
}

#[test]
fn agents_that_share_a_label_take_each_issue_once_and_a_connector_restarts_alone() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let numbers = [(); 4].map(|()| gitea.ready_issue("SAY: done"));
    world.defaults = source(&gitea, "");
    let _supervisor = world.agent("a", "").agent("b", "").start();
    for (fault, restarts) in [("panic", "1 restart"), ("hang", "2 restarts")] {
        world.write("faults/connector.a", fault);
        let line = format!("ConnectorActor a  {restarts}");
        until("it has restarted", || world.run(&["status", "--tree"]).stdout.contains(&line).then_some(()));
    }
    for number in numbers {
        gitea.shows(number, "> done");
    }
    world.poll("a", 2);
    assert_eq!(world.jobs().len(), numbers.len());

    world.remove_agent("a").json(&["reload"]);
    let tree = world.run(&["status", "--tree"]).stdout;
    assert!(!tree.contains("ConnectorActor a") && tree.contains("ConnectorActor b  0 restarts"), "{tree}");
}

#[test]
fn an_organizations_teams_and_labels_count_and_its_issue_gets_a_subject_of_its_own() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    let _supervisor = world.agent("a", &source(&gitea, "")).start();
    gitea.shows(gitea.ready_issue("SAY: Turn {turns}"), "> Turn 1");

    gitea.call("POST /orgs", json!({"username": "corp"}));
    gitea.call("POST /orgs/corp/repos", json!({"name": "app", "private": true}));
    for (member, code) in [("bob", "write"), ("alice", "read")] {
        let units = json!({"repo.code": code, "repo.issues": "write"});
        let team = json!({"name": member, "permission": "read", "includes_all_repositories": true, "units_map": units});
        let id = gitea.call("POST /orgs/corp/teams", team)["id"].take();
        gitea.call(&format!("PUT /teams/{id}/members/{member}"), json!({}));
    }
    // Gitea's filter would find only the repository's.
    let [_, shared] = ["repos/corp/app", "orgs/corp"].map(|owner| {
        gitea.call(&format!("POST /{owner}/labels"), json!({"name": "ready", "color": "00ff00"}))
    });
    gitea.call("POST /repos/corp/app/labels", json!({"name": "Agent-Working", "color": "00ff00"}));
    for token in [&gitea.writer_token, &gitea.other_token] {
        let issue = json!({"title": "A task", "body": "SAY: Turn {turns}", "labels": [shared["id"]]});
        gitea.call_as(token, "POST /repos/corp/app/issues", issue);
    }
    world.agent("a", &source(&gitea, "").replace("team/app", "corp/app")).json(&["reload"]);
    let notes =
        world.source_says("a", "issue 2: ignored, as it was labelled by alice, who has no write")["notes"]
            .take();
    let job = world.ended(text(&world.jobs()[1]["id"]));
    assert!(text(&job["subject"]).starts_with("issue-1-"));
    assert_eq!(
        (text(&job["summary"]), world.jobs().len(), notes.as_array().unwrap().len()),
        ("Turn 1", 2, 1)
    );
    assert_has(gitea.call("GET /repos/corp/app/issues/1/timeline", json!({})), "Agent-Working");
}

#[test]
fn labels_that_displace_each_other_cancel_nothing_and_an_archive_costs_nothing() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    for name in ["status/ready", "status/working"] {
        gitea.by(Owner, "POST labels", json!({"name": name, "color": "00ff00", "exclusive": true}));
    }
    gitea.label(Writer, gitea.open_issue(Writer, HOLD), "status/ready");
    let archive = |archived: bool| gitea.call("PATCH /repos/team/app", json!({"archived": archived}));
    archive(true);
    let _supervisor = world
        .agent("a", &source(&gitea, "labels: {ready: status/ready, in_progress: status/working}"))
        .start();
    world.source_says("a", "team/app is archived");
    assert!(world.jobs().is_empty());

    archive(false);
    world.json(&["reload"]);
    gitea.shows(1, "is running");
    world.poll("a", 2);
    assert_eq!(gitea.labels(1), ["status/working"]);
    world.release();
    gitea.shows(1, "has completed");
    assert_eq!((gitea.labels(1).len(), world.jobs().len()), (0, 1));
}

#[test]
fn jobs_that_fail_at_once_do_not_use_up_the_labelled_issues() {
    let mut world = World::new();
    let Some(gitea) = Gitea::for_issues(&mut world) else { return };
    (0..6).for_each(|_| gitea.label(Writer, gitea.open_issue(Writer, "SAY: done"), "ready"));
    world.write("faults/clock", "2027-01-01T00:00:00Z");
    world.agent("a", &source(&gitea, "")).fake_claude("exit 1");
    let _supervisor = world.start();
    world.source_says(
        "a",
        "the last 3 jobs have failed, so the next is not taken before 2027-01-01T00:00:15Z",
    );
    assert_eq!((world.jobs().len(), gitea.labels(4)), (3, vec!["ready".to_owned()]));

    world.write("faults/clock", "2027-01-01T00:00:15Z");
    world.source_says(
        "a",
        "the last 4 jobs have failed, so the next is not taken before 2027-01-01T00:00:45Z",
    );
    assert_eq!(world.jobs().len(), 4);

    world.fake_claude("init; result");
    world.write("faults/clock", "2027-01-01T00:00:45Z");
    gitea.shows(6, "has completed");
}
