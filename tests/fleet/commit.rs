//! What a job's commit holds, whatever the agent has done with git.

use serde_json::json;

use crate::support::*;

in_both_places!(
    what_an_agent_does_to_its_repository_loses_no_work,
    work_that_is_half_done_or_elsewhere_is_no_success,
    the_commit_holds_what_the_agent_changed_and_no_more,
);

const PUBLISHING: &str = "checkout: team/app.git\npublish: branch";

fn what_an_agent_does_to_its_repository_loses_no_work(mut world: World) {
    let repository = Repository::new(&world);
    repository.push("side", "echo side > a");
    // Git must not take this for the repository of a clone that has lost its own.
    git(&world.path(""), &["init", "--quiet"]);
    world.share_work();
    let _supervisor = world.agent("a", PUBLISHING).start();
    for (script, commits) in [
        ("echo two > a; git commit -qam Own; touch b", "ok\nOwn"),
        ("git checkout -qb mine; echo two > a; touch b; git add .; git commit -qm Own", "Own"),
        ("git update-index --assume-unchanged a; echo b >> .git/info/exclude; echo two > a; touch b", "ok"),
        (
            "echo own > a; git commit -qam Own; git merge -q origin/side; echo two > a; touch b",
            "ok\nOwn\nBy a person",
        ),
        ("rm -rf .git; echo two > a; touch b", "ok"),
        ("echo [broken > .git/config; touch .git/index.lock b; echo two > a", "ok"),
    ] {
        let job = world.run_script("a", script);
        assert_ended(&job, "completed", "success");
        assert_eq!((changed(&job), &*repository.file(&job, "a")), (vec!["a", "b"], "two"), "{script}");
        let head = text(&job["changes"]["headCommit"]);
        assert_eq!(
            repository.sh(&format!("git log --date-order --format=%s origin/main..{head}")),
            commits,
            "{script}"
        );
    }
    assert_eq!(git(&world.path(""), &["count-objects"]), "0 objects, 0 kilobytes");

    let job = world.trigger("a", "RUN: git init -q nested; touch nested/file b", &["--fresh"]);
    assert_eq!(changed(&job), ["b"]);
    assert_has(&job["warnings"], "leaves out nested/");
}

fn work_that_is_half_done_or_elsewhere_is_no_success(mut world: World) {
    let repository = Repository::new(&world);
    repository.push("side", "echo side > a");
    world.share_work();
    let _supervisor = world.agent("a", PUBLISHING).start();
    let commit = "echo mine > a; git commit -qam Own";
    for (script, why) in [
        (format!("git checkout -qb feat; {commit}; git checkout -q -"), "its work in feat"),
        (format!("{commit}; git checkout -q origin/main"), "its work in drover/a/"),
        ("echo mine > a; git stash -q".into(), "its work in stash"),
        (format!("git worktree add -q tree.log -b tree; cd tree.log; {commit}"), "its work in tree"),
        (format!("{commit}; git merge origin/side"), "a conflict in a unresolved"),
        (format!("{commit}; git rebase origin/side; echo mine > a"), "a rebase unresolved"),
    ] {
        let job = world.run_script("a", &script);
        assert_ended(&job, "failed", "publish");
        assert_has(&job["error"], why);
        assert_has(world.diff(&job), "+mine");
    }
    let interrupted =
        world.trigger("a", &format!("RUN: {commit}; git merge origin/side\nSTATUS: 400"), &["--fresh"]);
    assert_has(&interrupted["warnings"], "had left a conflict in a unresolved");
    assert_eq!(repository.branches().len(), 0);
    let last = world.requests().pop().unwrap();
    assert_lacks(&last.body["tools"], r#""name":"EnterWorktree""#);
    assert_lacks(&last.body["tools"], r#""name":"Monitor""#);
}

fn the_commit_holds_what_the_agent_changed_and_no_more(mut world: World) {
    let repository = Repository::new(&world);
    repository.push("main", r"printf 'one\r\n' > dos.bat; printf 'one\r\ntwo\n' > mixed.bat");
    repository.ask(
        "echo '*.bat text eol=crlf' > .gitattributes; git add .gitattributes; git commit -qm Text; git push -q origin HEAD:main",
    );
    world.share_work();
    world.agent(
        "a",
        "checkout: {repo: team/app.git, setup: echo one > lock}\nverify: 'true'\npublish: branch",
    );
    let _supervisor = world.start();
    for (script, files, warning) in [
        ("true", &[][..], None),
        ("echo two >> dos.bat; chmod +x mixed.bat", &["dos.bat", "mixed.bat"], None),
        ("touch kept.log; git add -f kept.log", &["kept.log"], None),
        ("git rm -q --cached a; echo a >> .gitignore", &[".gitignore", "a"], None),
        ("git sparse-checkout set --no-cone a; echo two > a", &["a"], None),
        ("echo x > b; chmod 000 b", &["b"], None),
        ("mkdir in; echo x > in/c; chmod 000 in", &["in/c"], None),
        ("echo two > lock; git add -f lock", &["lock"], None),
        ("echo two > lock; touch b", &["b"], Some("the edits to lock, which `setup` made")),
        (
            "git worktree add -q tree; touch b tree/c",
            &["b"],
            Some("tree/, which is another repository's folder"),
        ),
        ("echo two > a; git stash -q; touch b", &["b"], Some("the commits of stash")),
    ] {
        let job = world.run_script("a", script);
        assert_ended(&job, "completed", "success");
        let warnings = Vec::from_iter(warning.map(|what| format!("the change leaves out {what}")));
        assert_eq!((&changed(&job)[..], &job["warnings"]), (files, &json!(warnings)), "{script}");
    }
}
