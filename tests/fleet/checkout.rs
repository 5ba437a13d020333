//! Each job works in a clone of its own.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

in_all_four!(jobs_at_once_each_deliver_a_branch_of_their_own, a_subject_continues_its_session_and_its_branch);
in_both_places!(
    a_branch_that_was_squashed_or_rebased_into_the_base_goes_on_from_the_base,
    setup_runs_first_and_the_cache_carries_over,
    the_work_of_a_job_that_fails_or_is_stopped_is_kept,
    hooks_get_the_change_and_the_metadata,
    a_job_gets_its_work_back_after_a_usage_limit,
);

const PUBLISHING: &str = "checkout: team/app.git\npublish: branch";

fn jobs_at_once_each_deliver_a_branch_of_their_own(mut world: World) {
    let (repository, work) = (Repository::new(&world), world.share_work());
    let _supervisor = world.agent("a", &format!("{PUBLISHING}\ninstances: {{max_concurrent: 3}}")).start();
    let ids = ["x", "y", "z"].map(|name| {
        let meet = format!(
            "touch {work}/{name}; until [ -e {work}/x -a -e {work}/y -a -e {work}/z ]; do sleep 0.05; done"
        );
        world.detach("a", &format!("RUN: echo {name} >> a; touch {name}; {meet}\nSAY: Add {name}"), &[])
    });
    let base = repository.ask("git rev-parse origin/main");
    for (id, name) in ids.iter().zip(["x", "y", "z"]) {
        let job = world.ended(id);
        assert_ended(&job, "completed", "success");
        assert_eq!(repository.file(&job, "a"), format!("one\n{name}"));
        let changes = json!({
            "branch": format!("drover/a/{id}"), "baseCommit": base, "headCommit": job["changes"]["headCommit"],
            "files": [{"path": "a", "added": 1, "removed": 0}, {"path": name, "added": 0, "removed": 0}],
            "fileCount": 2, "published": true,
        });
        assert_eq!((&job["changes"], &job["warnings"]), (&changes, &json!([])));
        let log = repository.sh(&format!("git log --format='%an: %s' origin/main..origin/drover/a/{id}"));
        assert_eq!(log, format!("a: Add {name}"));
    }
    assert_eq!((repository.ask("git rev-parse origin/main"), repository.branches().len()), (base, 3));
    world.assert_no_clone_left();
}

fn a_subject_continues_its_session_and_its_branch(mut world: World) {
    let repository = Repository::new(&world);
    world.agent("a", PUBLISHING);
    let run = |prompt: &str| world.trigger("a", &format!("{prompt}\nSAY: {{turns}}"), &["--subject=issue-1"]);
    let first = run("RUN: echo two >> a");
    let by_person = repository.push("drover/a/issue-1", "echo three >> a");
    let second = run("RUN: echo four >> a");
    assert_eq!(json!([second["summary"], second["sessionId"]]), json!(["2", first["sessionId"]]));
    assert_eq!(repository.file(&second, "a"), "one\ntwo\nthree\nfour");
    assert_eq!(second["changes"]["baseCommit"], by_person);
    assert_eq!(repository.branches(), ["drover/a/issue-1"]);
    assert_has(&world.requests().last().unwrap().body["system"], "on the branch drover/a/issue-1");

    repository.ask("git push -q origin origin/drover/a/issue-1:main");
    repository.push("main", "echo five >> a");
    assert_eq!(repository.file(&run("RUN: touch b"), "a"), "one\ntwo\nthree\nfour\nfive");
}

fn a_branch_that_was_squashed_or_rebased_into_the_base_goes_on_from_the_base(mut world: World) {
    let repository = Repository::new(&world);
    let _supervisor = world.agent("a", PUBLISHING).start();
    let run = |script: &str| world.trigger("a", &format!("RUN: {script}"), &["--subject=s"]);
    run("echo two > a");
    repository.push("drover/a/s", "mkdir .claude; touch .claude/reviewed");
    repository.push("main", "git merge -q --squash origin/drover/a/s");
    repository.push("main", "echo three > a");
    assert_eq!(changed(&run("true")), [""; 0]);
    let proposed = |subject: &str| {
        repository.ask(&format!("git diff --name-only origin/main...origin/drover/a/{subject}"))
    };
    assert_eq!(repository.file(&run("touch b; git add b; git commit -qm B; touch c"), "a"), "three");
    assert_eq!(proposed("s"), "b\nc");

    let run = |script: &str| world.trigger("a", &format!("RUN: {script}"), &["--subject=r"]);
    run("touch d");
    repository.push("main", "touch other");
    assert_eq!(changed(&run("ls other || touch e")), ["e"]);
    repository.push("main", "git cherry-pick origin/main..origin/drover/a/r; echo later > d");
    assert_eq!(repository.file(&run("touch f"), "d"), "later");
    assert_eq!(proposed("r"), "f");
}

#[test]
fn without_publish_a_subject_builds_on_its_last_completed_change() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    world.agent("a", "checkout: team/app.git");
    let run = |world: &World, prompt: &str| world.trigger("a", prompt, &["--subject=s"]);
    run(&world, "RUN: echo two >> a");
    assert_ended(&run(&world, "RUN: echo broken >> a\nSTATUS: 400"), "failed", "error");
    assert_has(&run(&world, "SAY: nothing")["warnings"], "which did not complete");
    assert_has(&world.requests().last().unwrap().body["system"], "none of its edits are here");
    let third = run(&world, "RUN: echo three >> a");
    assert_eq!(third["warnings"], json!([]));
    assert_has(world.diff(&third), " one\n two\n+three\n");
    assert_eq!((repository.branches().len(), &third["changes"]["published"]), (0, &json!(false)));

    world.agent("a", PUBLISHING);
    assert_eq!(repository.file(&run(&world, "RUN: echo four >> a"), "a"), "one\ntwo\nthree\nfour");
}

fn setup_runs_first_and_the_cache_carries_over(mut world: World) {
    let repository = Repository::new(&world);
    let setup = "mkdir -p deps out; echo built >> deps/state; touch \"out/made [by] setup\" setup.log";
    world.agent(
        "a",
        &format!("checkout: {{repo: team/app.git, setup: '{setup}', cache: [deps]}}\npublish: branch"),
    );
    let first = world.trigger(
        "a",
        "RUN: cat deps/state; git status --short; echo mine >> deps/state\nSAY: {output}",
        &[],
    );
    assert_eq!(
        json!([first["summary"], first["changes"]["files"], first["changes"]["branch"]]),
        json!(["built", [], null])
    );
    assert_has(json!(world.log(&first)), "the job changed nothing");
    assert_eq!(repository.branches().len(), 0);

    world.trigger("a", "RUN: echo spoilt >> deps/state\nSTATUS: 400", &["--fresh"]);
    let third = world.trigger("a", "RUN: cp deps/state out/copy", &["--fresh"]);
    assert_eq!(changed(&third), ["out/copy"]);
    assert_eq!(repository.file(&third, "out/copy"), "built\nmine\nbuilt");

    let archive = world.path(".herdctl/cache/checkouts/a").read_dir().unwrap().next().unwrap().unwrap();
    std::fs::write(archive.path(), "not an archive".repeat(100)).unwrap();
    let fourth = world.trigger("a", "RUN: cat deps/state\nSAY: {output}", &["--fresh"]);
    assert_eq!(fourth["summary"], "built");
    assert_has(&fourth["warnings"], "without its cache");

    world.take_requests();
    let failed = world
        .agent("a", "checkout: {repo: team/app.git, setup: 'echo no network; exit 3'}")
        .trigger("a", "hi", &[]);
    assert_ended(&failed, "failed", "setup");
    assert_has(&failed["error"], "exited with 3:\\nno network");
    assert!(world.requests().is_empty());
    world.assert_no_clone_left();
}

fn the_work_of_a_job_that_fails_or_is_stopped_is_kept(mut world: World) {
    let repository = Repository::new(&world);
    world.share_work();
    let _supervisor = world.agent("a", PUBLISHING).start();
    let work = r"RUN: echo two >> a; printf '\0\377' > binary; printf 'caf\351\r\n' > 'odd name'; mkdir -p locked/in; chmod 500 locked";
    let failed = world.trigger("a", &format!("{work}\nSTATUS: 400"), &["--fresh"]);
    let id = world.detach("a", &format!("{work}; {}", world.stop_at("tool")), &["--fresh"]);
    world.until_at("tool");
    assert_has(world.refusal(&["diff", &id]), "NO_DIFF");
    let cancelled = world.json(&["cancel", &id])["job"].take();
    for job in [failed, cancelled] {
        assert_eq!(changed(&job), ["a", "binary", "odd name"]);
        let patch = world.write("patch", world.command(&["diff", text(&job["id"])]).output().unwrap().stdout);
        let applied = format!(
            "git checkout -qf origin/main; git clean -qfd; git apply --index {}; git write-tree",
            patch.display()
        );
        let bundle = world.path(&format!(".herdctl/changes/{}.bundle", text(&job["id"])));
        let fetched = format!(
            "git fetch -q {} {}; git rev-parse FETCH_HEAD^{{tree}}",
            bundle.display(),
            text(&job["changes"]["branch"])
        );
        assert_eq!(repository.sh(&applied), repository.sh(&fetched));
    }
    assert_has(world.run(&["diff", "--stat", &id]).stdout, "3 files changed on drover/a/");
    assert_has(&world.json(&["diff", &id])["diff"], "+two");
    assert_eq!(repository.branches().len(), 0);
    world.assert_no_clone_left();

    world.json(&["prune", "--keep=0"]);
    assert_eq!(world.path(".herdctl/changes").read_dir().unwrap().count(), 0);
}

fn hooks_get_the_change_and_the_metadata(mut world: World) {
    Repository::new(&world);
    let hook = "{type: shell, command: 'cat > payload', when: metadata.alert}";
    world.agent("a", &format!("{PUBLISHING}\nverify: echo fine\nhooks: {{after_run: [{hook}]}}"));
    let write = r#"RUN: echo '{"alert": true}' > metadata.json; touch b"#;
    let job = world.trigger("a", write, &["--subject=s"]);
    let payload: Value = world.read("work/payload").parse().unwrap();
    assert_eq!(changed(&job), ["b"]);
    for key in ["subject", "changes", "verification"] {
        assert!(payload["job"][key] == job[key] && !job[key].is_null(), "{key}");
    }
    assert_eq!(
        world.job(text(&world.trigger("a", &format!("{write}\nSTATUS: 400"), &[])["id"]))["hooks"][0]["status"],
        "delivered"
    );

    let outside = world.write("outside.json", r#"{"alert": true}"#);
    let job = world.trigger("a", &format!("RUN: ln -s {} metadata.json", outside.display()), &["--fresh"]);
    assert_eq!(job["hooks"][0]["status"], "skipped");
}

fn a_job_gets_its_work_back_after_a_usage_limit(mut world: World) {
    let repository = Repository::new(&world);
    world.variables.insert("CLAUDE_CODE_OAUTH_TOKEN", "dummy-oauth-token".into());
    let supervisor = world.agent("a", &format!("{PUBLISHING}\nbilling: subscription")).start();
    let reset = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let prompt =
        format!("RUN: echo two >> a\nLIMIT: {}\nRUN: echo three >> a\nSAY: Count on", reset.as_second());
    let id = world.detach("a", &prompt, &[]);
    until("the job waits", || {
        world.status("a")["waiting"][0]["reason"].as_str()?.contains("usage limit").then_some(())
    });
    world.assert_no_clone_left();

    drop(supervisor);
    world.write("faults/clock", reset.to_string());
    let _supervisor = world.start();
    let job = world.ended(&id);
    assert_eq!(repository.file(&job, "a"), "one\ntwo\nthree");
    assert_has(world.diff(&job), "+two\n+three");
    assert_eq!(repository.sh(&format!("git log --format=%s origin/main..origin/drover/a/{id}")), "Count on");
}

#[test]
fn a_reused_container_and_a_shell_get_a_new_clone() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let repository = Repository::new(&world);
    let _supervisor = world.agent("a", "checkout: team/app.git\ndocker: {ephemeral: false}").start();
    let first = world.trigger("a", "RUN: mkdir -p .locked/in; touch b x.log; chmod 500 .locked", &[]);
    assert_eq!(docker(&["exec", text(&first["containerId"]), "find", "/workspace"]), "/workspace");

    repository.push("main", "touch new; git tag v1; git push -q origin v1");
    let look =
        "ls -A | xargs; git tag; git remote; touch /opt/drover/objects/x 2>/dev/null || echo read-only";
    let second = world.trigger("a", &format!("RUN: {look}\nSAY: {{output}} {{turns}}"), &[]);
    let seen = ".git .gitignore a new\nv1\nread-only";
    assert_eq!(
        json!([second["summary"], second["containerId"]]),
        json!([format!("{seen} 2"), first["containerId"]])
    );
    assert_eq!(world.run(&["shell", "a", "--", "bash", "-c", look]).succeeds().stdout.trim(), seen);
}

#[test]
fn setup_and_the_check_reach_the_hosts_of_egress() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let (_, registry) = (Repository::new(&world), Server::new(|visit, _| visit.uri.clone()));
    let fetch = |path: &str| format!("curl -sSf --noproxy elsewhere {}/{path}", registry.url());
    let checkout = format!("{{repo: team/app.git, setup: '{} > deps.log'}}", fetch("deps"));
    let docker = format!("{{egress: ['{}']}}", registry.address);
    world.agent(
        "a",
        &format!("checkout: {checkout}\nverify: cat deps.log; {}\ndocker: {docker}", fetch("check")),
    );
    assert_eq!(world.trigger("a", "hi", &[])["verification"]["output"], "/deps/check");
}

#[test]
fn an_empty_repository_and_a_renamed_default_branch_work() {
    let mut world = World::new();
    let repository = Repository::empty(&world);
    world.agent("a", &format!("{PUBLISHING}\nverify: 'true'"));
    assert_eq!(changed(&world.trigger("a", "SAY: nothing", &[])), [""; 0]);
    let first = world.trigger("a", "RUN: echo first > a", &[]);
    assert_eq!((&*repository.file(&first, "a"), &first["changes"]["baseCommit"]), ("first", &json!(null)));

    let repository = repository.seeded();
    repository.push("other", "echo other > a");
    assert_eq!(world.output_of("a", "cat a"), "one");
    git(Path::new(&repository.url), &["branch", "--move", "main", "main/next"]);
    repository.push("main/next", "echo renamed > a");
    assert_eq!(world.output_of("a", "cat a"), "renamed");

    assert_eq!(
        world.agent("a", "checkout: {repo: team/app.git, base: other}").output_of("a", "cat a"),
        "other"
    );
    for (checkout, why) in
        [("{repo: team/app.git, base: main}", "no branch `main`"), ("nowhere", "cannot fetch")]
    {
        let job = world.agent("a", &format!("checkout: {checkout}")).trigger("a", "hi", &[]);
        assert_ended(&job, "failed", "setup");
        assert_has(&job["error"], why);
    }
}

#[test]
fn submodules_and_lfs_are_refused_unless_they_are_skipped() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    repository.push(
        "main",
        "git init -q lib; git -C lib commit -q --allow-empty -m x; git submodule -q add ./lib lib
         echo '*.psd filter=lfs' > .gitattributes; echo pointer > art.psd",
    );
    for (skip, why) in [("lfs", "has submodules, such as lib"), ("submodules", "Git LFS, such as art.psd")] {
        let job = world.agent("a", &format!("checkout: {{repo: team/app.git, skip: [{skip}]}}")).trigger(
            "a",
            "hi",
            &[],
        );
        assert_ended(&job, "failed", "setup");
        assert_has(&job["error"], why);
    }
    world.agent(
        "a",
        "checkout: {repo: team/app.git, skip: [lfs, submodules]}\nverify: test -d lib\npublish: branch",
    );
    let job = world.trigger("a", "RUN: touch b", &[]);
    assert_eq!((changed(&job), &*repository.file(&job, "art.psd")), (vec!["b"], "pointer"));
    assert_eq!(job["warnings"], json!([]));
    assert_has(&world.trigger("a", "RUN: touch b lib/patch", &[])["warnings"], "leaves out lib/");
}

#[test]
fn a_repository_whose_branches_are_in_the_way_says_so() {
    let mut world = World::new();
    let person = Repository::new(&world);
    let folder = person.sh("git checkout -qB main; pwd");
    world.agent("a", &format!("checkout: {folder}\npublish: branch"));
    let run =
        |subject: &str| world.trigger("a", &format!("RUN: echo x >> {subject}"), &["--subject", subject]);
    run("x");
    person.sh("git checkout -q drover/a/x");
    assert_eq!(run("y")["changes"]["baseCommit"], person.sh("git rev-parse main"));
    assert_has(&run("x")["error"], "switch to another branch there");

    let repository = Repository::at(&world, &person.url);
    repository.push("drover", "touch b");
    let job = world.agent("a", PUBLISHING).trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "setup");
    assert_has(&job["error"], "branch `drover` leaves no room");
    assert_has(world.run(&["doctor"]).stdout, "branch `drover` leaves no room");
}

#[test]
fn a_mirror_with_stale_locks_or_none_at_all_is_fetched_again() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    world.agent("a", "checkout: team/app.git").trigger("a", "hi", &[]);
    let mirror = world.path(".herdctl/mirrors").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(mirror.join("refs/heads/main.lock"), "").unwrap();
    repository.push("main", "echo two > a");
    assert_eq!(world.output_of("a", "cat a"), "two");
    std::fs::remove_dir_all(mirror).unwrap();
    assert_eq!(world.output_of("a", "cat a"), "two");
}

#[test]
fn ssh_works_and_asks_no_question() {
    if !Path::new("/usr/sbin/sshd").exists() || std::fs::create_dir_all("/run/sshd").is_err() {
        return skip("it needs OpenSSH's sshd");
    }
    let mut world = World::new();
    let (repository, sshd) = (Repository::new(&world), Sshd::start(&world, ""));
    world.write("home/.gitconfig", format!("[core]\nsshCommand = {}", sshd.command));
    world.agent("a", &format!("checkout: ssh://127.0.0.1:{}{}\npublish: branch", sshd.port, repository.url));

    let unknown = world.trigger("a", "RUN: touch b", &[]);
    assert_ended(&unknown, "failed", "setup");
    assert_has(&unknown["error"], "Host key verification failed");
    sshd.trust(&world);
    assert_eq!(repository.file(&world.trigger("a", "RUN: echo two > a", &[]), "a"), "two");
}
