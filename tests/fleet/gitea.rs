//! Branches and pull requests on a real Gitea.

use serde_json::{Value, json};

use crate::support::*;

in_both_places!(a_subject_gets_one_pull_request_and_never_the_token);

fn agent(world: &mut World, gitea: &Gitea, more: &str) {
    world.variables.insert("GITEA_TOKEN", gitea.token.clone());
    world.agent("a", &format!("checkout: {{repo: '{}', forge: gitea}}\n{more}", gitea.url()));
}

fn a_subject_gets_one_pull_request_and_never_the_token(mut world: World) {
    let Some(gitea) = Gitea::start(&world) else { return };
    let repository = gitea.repository(&world).seeded();
    // Reversed, the token would get past redaction.
    let search = "{ env; cat /proc/self/environ .git/config ~/.gitconfig; grep -r . /run/drover || true; } 2>/dev/null | rev";
    world.variables.insert("COPY", gitea.token.clone());
    world.write("home/.gitconfig", "[credential]\nhelper = store");
    agent(&mut world, &gitea, &format!("publish: {{as: pull_request, draft: true}}\nverify: '{search}'"));
    world.settings = "web: {url: 'https://fleet.example'}".into();
    let _supervisor = world.save().start();
    // These fill the first page of pull requests.
    for subject in ["x", "y"] {
        world.trigger("a", &format!("RUN: touch {subject}"), &["--subject", subject]);
    }
    let first = world.trigger("a", &format!("RUN: touch b; {search}\nSAY: Add b"), &["--subject=12"]);
    assert_ended(&first, "completed", "success");
    gitea.call(
        "PATCH /repos/team/app/pulls/3",
        json!({"body": format!("{}\n\nLooks good.", text(&gitea.pulls()[2]["body"]))}),
    );
    repository.push("drover/a/12", "echo person > c");
    let second = world.trigger("a", "RUN: touch d\nSAY: Add d", &["--subject=12"]);

    let [_, _, pull] = &gitea.pulls()[..] else { panic!("{:#?}", gitea.pulls()) };
    let seen = json!([
        pull["title"],
        pull["draft"],
        pull["head"]["ref"],
        first["pullRequestUrl"],
        second["pullRequestUrl"]
    ]);
    assert_eq!(seen, json!(["WIP: Add b", true, "drover/a/12", pull["html_url"], pull["html_url"]]));
    for part in ["> Add b", "Looks good.", "> Add d", "passed, at attempt 1", "**Cost:** $0.01"] {
        assert_has(&pull["body"], part);
    }
    assert_has(&pull["body"], &format!("[`{0}`](https://fleet.example/jobs/{0})", text(&second["id"])));
    assert_eq!(repository.file(&second, "c"), "person");
    let open = || world.json(&["status"])["summary"]["pullRequests"].take();
    let newest = &open()["items"][0];
    assert_eq!(json!([open()["total"], newest["title"], newest["jobId"]]), json!([3, "Add b", second["id"]]));

    let reversed: String = gitea.token.chars().rev().collect();
    assert_has(json!([world.log(&first), first["verification"]]), "DI_BOJ_REVORD");
    let holders =
        repository.sh(&format!("cd ..; grep -rlE '{}|{reversed}' .herdctl home || true", gitea.token));
    assert_eq!(holders, "");

    gitea.call("PATCH /repos/team/app/pulls/3", json!({"state": "closed"}));
    world.json(&["reload"]);
    until("it no longer waits", || (open()["total"] == 2).then_some(()));
    assert_lacks(open(), "/pulls/3");
    assert_has(&world.trigger("a", "SAY: Nothing new", &["--subject=12"])["pullRequestUrl"], "/pulls/3");
    assert_has(&world.trigger("a", "RUN: touch e", &["--subject=12"])["pullRequestUrl"], "/pulls/4");
    world.json(&["prune", "--keep=0"]);
    assert_has(&open()["items"][0]["url"], "/pulls/4");
    assert_eq!(open()["items"][0]["jobId"], Value::Null);
}

#[test]
fn what_the_agent_writes_mentions_nobody_and_closes_nothing() {
    let mut world = World::new();
    let Some(gitea) = Gitea::start(&world) else { return };
    let repository = gitea.repository(&world).seeded();
    agent(&mut world, &gitea, "publish: pull_request");
    for title in ["For the agent", "For the person"] {
        gitea.call("POST /repos/team/app/issues", json!({"title": title}));
    }
    let url = gitea.url().replace(".git", "/issues");
    let words = |issue: u32| {
        format!("Closes #{issue} @alice, fixes team/app#{issue}, resolves {url}/{issue} &#64;alice")
    };
    world.trigger("a", &format!("RUN: touch b\nSAY: {}", words(1)), &[]);
    // The same words from a person show that Gitea does act on them.
    repository.push("own", "touch c");
    gitea.call(
        "POST /repos/team/app/pulls",
        json!({"title": "Own", "head": "own", "base": "main", "body": words(2)}),
    );

    for pull in gitea.pulls() {
        let merge =
            json!({"Do": "squash", "MergeTitleField": pull["title"], "MergeMessageField": pull["body"]})
                .to_string();
        let (request, token) =
            (format!("POST /api/v1/repos/team/app/pulls/{}/merge", pull["number"]), &gitea.token);
        let headers = [&format!("authorization: Bearer {token}"), "content-type: application/json"];
        until("it is merged", || {
            (http(&gitea.address, &request, &headers, &merge).status == 200).then_some(())
        });
    }
    let issue = |number: u32, part: &str| {
        gitea.call(&format!("GET /repos/team/app/issues/{number}{part}"), json!({}))
    };
    until("the person's issue is closed", || (issue(2, "")["state"] == "closed").then_some(()));
    assert_eq!(issue(1, "")["state"], "open");
    assert_eq!(issue(1, "/timeline").as_array().map_or(0, Vec::len), 0);
    let notified = until("alice is told of the person's", || {
        let all = gitea.call_as(&gitea.other_token, "GET /notifications?all=true", json!({}));
        let titles: Vec<_> = all.as_array()?.iter().map(|one| one["subject"]["title"].clone()).collect();
        titles.contains(&json!("Own")).then_some(titles)
    });
    assert_eq!(notified, [json!("Own")]);
}

#[test]
fn doctor_checks_the_tokens_rights_and_publishes_nothing() {
    let mut world = World::new();
    let Some(gitea) = Gitea::start(&world) else { return };
    let repository = gitea.repository(&world).seeded();
    agent(&mut world, &gitea, "publish: pull_request\nverify: 'false'");
    for (token, status, words) in [
        (gitea.token.as_str(), "ok", "jobs start from main; a push would be let in"),
        (&gitea.read_token, "fail", "cannot push"),
        (&gitea.other_token, "fail", "may only read team/app"),
        ("0123456789wrong", "fail", "cannot read"),
        ("", "fail", "set GITEA_TOKEN"),
    ] {
        world.variables.insert("GITEA_TOKEN", token.into());
        let checks = world.run(&["doctor", "--json"]).last()["checks"].take();
        let named =
            |name: &str| checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert_eq!(
            [&named("repository of a")["status"], &named("job of a")["status"]],
            [status, "ok"],
            "{checks:#}"
        );
        assert_has(named("repository of a"), words);
    }
    assert_eq!(
        (repository.branches().len(), gitea.pulls().len(), world.path(".herdctl").exists()),
        (0, 0, false)
    );
}

#[test]
fn a_token_that_is_turned_away_is_not_tried_again() {
    let mut world = World::new();
    let Some(gitea) = Gitea::start(&world) else { return };
    gitea.repository(&world).seeded();
    agent(&mut world, &gitea, "publish: branch");
    for (token, reason) in [(gitea.read_token.as_str(), "publish"), ("0123456789wrong", "setup")] {
        world.variables.insert("GITEA_TOKEN", token.into());
        let job = world.trigger("a", "RUN: touch b", &[]);
        assert_ended(&job, "failed", reason);
        assert_has(&job["error"], "the rights of the token in GITEA_TOKEN");
        assert_lacks(json!(world.log(&job)), " again");
    }
}

#[test]
fn https_works_from_an_empty_repository_on() {
    let mut world = World::new();
    let Some(gitea) = Gitea::start(&world) else { return };
    let tls = Tls::in_front_of(&world, &gitea.address);
    for name in ["SSL_CERT_FILE", "GIT_SSL_CAINFO"] {
        world.variables.insert(name, tls.authority.display().to_string());
    }
    world.variables.insert("FORGE", gitea.token.clone());
    let checkout = format!("{{repo: 'https://{}/team/app', forge: gitea, token_env: FORGE}}", tls.address);
    world.agent("a", &format!("checkout: {checkout}\npublish: pull_request"));
    assert_has(world.run(&["doctor"]).succeeds().stdout, "is empty");
    let first = world.trigger("a", "RUN: echo one > a", &["--subject=start"]);
    assert_ended(&first, "completed", "success");
    assert_has(&first["warnings"], "no other branch to merge into");

    gitea.repository(&world).ask("git push -q origin origin/drover/a/start:refs/heads/trunk");
    until("Gitea knows the branch", || {
        let branches = gitea.call("GET /repos/team/app/branches", json!({}));
        branches.to_string().contains("trunk").then_some(())
    });
    gitea.call("PATCH /repos/team/app", json!({"default_branch": "trunk"}));
    let second: Value = world.trigger("a", "RUN: echo two >> a", &[]);
    assert_eq!(
        json!([gitea.pulls()[0]["base"]["ref"], gitea.pulls()[0]["html_url"]]),
        json!(["trunk", second["pullRequestUrl"]])
    );
}
