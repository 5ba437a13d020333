//! An issue's pull request on a real Gitea, and the follow-up jobs that its feedback starts.

use serde_json::{Value, json};

use crate::support::Who::{Owner, Reader, Writer};
use crate::support::*;

/// Issue 1 gets this pull request.
const PULL: u64 = 2;

in_all_four!(an_issue_gets_a_pull_request_that_answers_its_review);

/// Starts an agent, and waits until it has opened its pull request for issue 1.
fn proposed(world: &mut World, keys: &str) -> Option<(Gitea, Repository, Running)> {
    let gitea = Gitea::for_issues(world)?;
    let repository = gitea.repository(world).seeded();
    world.defaults += "\npublish: pull_request\nwork_source: {poll: 1s}";
    let supervisor =
        world.agent("a", &format!("checkout: {{repo: '{}', forge: gitea}}\n{keys}", gitea.url())).start();
    gitea.ready_issue("RUN: echo two > a\nSAY: Change a");
    gitea.shows(1, &format!("Pull request: http://{}/team/app/pulls/{PULL}", gitea.address));
    Some((gitea, repository, supervisor))
}

/// Lets more polls pass than feedback needs to start a job, and returns how many jobs there are.
fn jobs_in_the_end(world: &World) -> usize {
    world.poll("a", 6);
    world.jobs().len()
}

fn set_status(gitea: &Gitea, job: &Value, context: &str, state: &str, description: &str) {
    let status = json!({"context": context, "state": state, "description": description});
    gitea.by(Writer, &format!("POST statuses/{}", text(&job["changes"]["headCommit"])), status);
}

fn an_issue_gets_a_pull_request_that_answers_its_review(mut world: World) {
    let Some((gitea, repository, _supervisor)) = proposed(&mut world, "verify: test -e a") else { return };
    let first = world.issue_job(1, 0);
    assert_has(&gitea.pulls()[0]["body"], "- **Issue:** Closes #1");
    assert_eq!((repository.branches(), gitea.labels(1)), (vec!["drover/a/issue-1".into()], vec![]));

    // Its session outlasts its job.
    world.json(&["prune", "--keep=0"]);
    world.trigger("a", "SAY: a later session", &[]);
    world.json(&["prune", "--keep=0"]);
    let on_line = json!({"path": "a", "new_position": 1, "body": "on this line<!-- HIDDEN -->"});
    let review = json!({"event": "REQUEST_CHANGES", "body": "RUN: echo three >> a\nSAY: Turn {turns}", "comments": [on_line]});
    gitea.by(Writer, &format!("POST pulls/{PULL}/reviews"), review);
    gitea.comment(Owner, PULL, "from the token's own user");
    gitea.comment(Reader, PULL, "HIDDEN");
    gitea.review(Reader, PULL, "REQUEST_CHANGES", "HIDDEN");
    gitea.shows(1, "> Turn 2");
    let second = world.issue_job(1, 0);
    for part in
        ["Review by bob, who asks for changes", "on a, line 1", "+two", "on this line", "token's own user"]
    {
        assert_has(&second["prompt"], part);
    }
    assert_lacks(&second["prompt"], "HIDDEN");
    assert_eq!(
        (&second["sessionId"], repository.file(&second, "a")),
        (&first["sessionId"], "two\nthree".into())
    );
    world.source_says("a", "ignored a comment or a review by alice");

    gitea.merge(PULL);
    gitea.shows(1, "The pull request is merged");
    assert_eq!((repository.branches().len(), gitea.pulls().len(), gitea.labels(1).len()), (0, 1, 0));
    until("the merge closes the issue", || (gitea.get("issues/1")["state"] == "closed").then_some(()));
    assert_eq!((world.jobs().len(), &world.source_says("a", r#""issues":[]"#)["error"]), (1, &json!(null)));
    world.assert_no_clone_left();
}

#[test]
fn a_failed_check_starts_one_job_and_follow_ups_end_at_max_rounds() {
    let mut world = World::new();
    let Some((gitea, _, _supervisor)) = proposed(&mut world, "work_source: {max_rounds: 2}") else { return };
    let first = world.issue_job(1, 0);
    for (context, state) in
        [("mended", "failure"), ("mended", "success"), ("slow", "pending"), ("fine", "success")]
    {
        set_status(&gitea, &first, context, state, "HIDDEN");
    }
    gitea.review(Writer, PULL, "APPROVED", "Looks good");
    gitea.comment(Writer, PULL, "<!-- a bot's note to itself -->");
    gitea.review(Writer, PULL, "PENDING", "Not sent yet");
    assert_eq!(jobs_in_the_end(&world), 1);

    set_status(&gitea, &first, "test", "failure", "SAY: It is flaky");
    set_status(&gitea, &first, "lint", "error", "no linter");
    gitea.shows(1, "> It is flaky");
    let prompt = world.issue_job(1, 1)["prompt"].take();
    assert_has(&prompt, "The check lint has failed:\\n> no linter");
    assert_lacks(&prompt, "HIDDEN");
    set_status(&gitea, &first, "test", "failure", "SAY: run again");
    assert_eq!(jobs_in_the_end(&world), 2);

    gitea.comment(Writer, PULL, "RUN: touch b");
    gitea.shows(1, "as `max_rounds` is 2");
    gitea.comment(Writer, PULL, "SAY: One more");
    assert_eq!(jobs_in_the_end(&world), 3);
    gitea.label(Writer, 1, "ready");
    gitea.shows(1, "> One more");
    assert_eq!((world.jobs().len(), gitea.pulls().len()), (5, 1));
}

#[test]
fn a_conflict_starts_a_job_and_a_draft_alone_does_not() {
    let mut world = World::new();
    let prompt = "default_prompt: 'RUN: git merge -q -X ours origin/main'";
    let keys = format!("publish: {{draft: true}}\n{prompt}");
    let Some((gitea, repository, _supervisor)) = proposed(&mut world, &keys) else { return };
    assert_eq!((&gitea.pulls()[0]["mergeable"], jobs_in_the_end(&world)), (&json!(false), 1));

    // The merge then changes no file.
    let base = repository.push("main", "echo other > a");
    let job = world.issue_job(1, 1);
    assert_has(&job["prompt"], "merge origin/main into it");
    assert_eq!(repository.file(&job, "a"), "two");
    repository.ask(&format!("git merge-base --is-ancestor {base} origin/drover/a/issue-1"));
    assert_eq!(jobs_in_the_end(&world), 2);
}

#[test]
fn a_conflict_that_a_job_leaves_is_shown_and_starts_no_other() {
    let mut world = World::new();
    let Some((gitea, repository, _supervisor)) = proposed(&mut world, "default_prompt: 'RUN: true'") else {
        return;
    };
    repository.push("main", "echo other > a");
    gitea.shows(1, "It still conflicts with its base");
    assert_eq!(jobs_in_the_end(&world), 2);

    gitea.comment(Writer, PULL, "RUN: git merge -q -X theirs origin/main");
    let job = world.issue_job(1, 2);
    assert_has(&job["prompt"], "merge origin/main into it");
    assert_eq!(repository.file(&job, "a"), "other");
    gitea.shows(1, "starts a follow-up job");
}

#[test]
fn closing_the_pull_request_cancels_its_follow_up_and_keeps_the_branch() {
    let mut world = World::new();
    let Some((gitea, repository, _supervisor)) = proposed(&mut world, "") else { return };
    gitea.comment(Writer, PULL, &format!("RUN: touch b; {}", world.stop_at("work")));
    world.until_at("work");
    gitea.shows(1, "Follow-up job 1 of at most 5 is running");
    assert_eq!(gitea.labels(1), ["agent-working"]);
    gitea.close(PULL);
    assert_has(gitea.shows(1, "was closed without a merge"), "was cancelled");
    gitea.comment(Writer, PULL, "SAY: too late");
    assert_eq!((jobs_in_the_end(&world), repository.branches().len(), gitea.labels(1).len()), (2, 1, 0));
}

#[test]
fn feedback_waits_for_the_days_budget_and_a_job_that_runs_out_ends_the_following() {
    let mut world = World::new();
    let Some((gitea, _, _supervisor)) = proposed(&mut world, "") else { return };
    let keys = world.read("a.yaml").replace("name: a\n", "");
    world.agent("a", &format!("{keys}budget: {{per_day_usd: 0.001}}")).json(&["reload"]);
    gitea.comment(Writer, PULL, "RUN: true\nRUN: true\nRUN: touch b");
    gitea.shows(1, "Its feedback waits, as the day's budget is spent");
    assert_eq!(world.jobs().len(), 1);

    world.agent("a", &format!("{keys}budget: {{per_job_usd: 0.001}}")).json(&["reload"]);
    gitea.shows(1, "has run out of budget");
    assert_ended(&world.issue_job(1, 1), "failed", "budget");
    gitea.comment(Writer, PULL, "SAY: more");
    assert_eq!(jobs_in_the_end(&world), 2);
}

#[test]
fn the_feedback_of_a_failed_job_starts_no_other_and_goes_along_with_the_next() {
    let mut world = World::new();
    let broken = world.path("broken").display().to_string();
    let Some((gitea, repository, _supervisor)) =
        proposed(&mut world, &format!("verify: {{command: 'test ! -e {broken}', attempts: 1}}"))
    else {
        return;
    };
    world.write("broken", "");
    gitea.comment(Writer, PULL, "RUN: echo three >> a");
    gitea.shows(1, "**The job has failed** (`verify`)");
    std::fs::remove_file(broken).unwrap();
    assert_eq!(jobs_in_the_end(&world), 2);

    gitea.comment(Writer, PULL, "Try again");
    assert_eq!(repository.file(&world.issue_job(1, 2), "a"), "two\nthree");
    gitea.comment(Writer, PULL, "SAY: Thanks");
    assert_lacks(&world.issue_job(1, 3)["prompt"], "three");
}

#[test]
fn a_pull_request_is_followed_only_while_its_issue_is_open_and_its_agent_publishes() {
    let mut world = World::new();
    let Some((gitea, _, _supervisor)) = proposed(&mut world, "") else { return };
    gitea.close(1);
    gitea.shows(1, "as this issue was closed");
    gitea.comment(Writer, PULL, "SAY: Meanwhile");
    gitea.by(Writer, "PATCH issues/1", json!({"state": "open"}));
    gitea.label(Writer, 1, "ready");
    gitea.shows(1, "> Meanwhile");

    let keys = world.read("a.yaml").replace("name: a\n", "");
    world.agent("a", &format!("{keys}publish: none")).json(&["reload"]);
    gitea.shows(1, "as the agent does not publish");
    assert_eq!((world.jobs().len(), gitea.pulls().len()), (3, 1));
}
