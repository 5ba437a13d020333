//! What may be pushed, and what a job's repository can do to the host.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

in_both_places!(
    what_is_pushed_during_a_job_is_merged_and_verified,
    nothing_in_the_clones_repository_runs_or_redirects_the_push,
    a_bundle_that_is_damaged_or_hostile_is_refused,
);

const PUBLISHING: &str = "checkout: team/app.git\npublish: branch";
const SECRET: &str = "secret-0123456789";

#[track_caller]
fn assert_refused(job: &Value, why: &str) {
    assert_ended(job, "failed", "publish");
    assert_has(&job["error"], why);
}

#[test]
fn a_change_that_breaks_a_rule_is_refused_and_its_diff_is_kept() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    repository.push(
        "main",
        "mkdir -p .github/workflows; echo old > .github/workflows/ci.yml; echo pw=known-0123456 > db",
    );
    world.variables.extend([("DEPLOY_TOKEN", SECRET.into()), ("DB_PASSWORD", "known-0123456".into())]);
    world.agent("a", "checkout: team/app.git\npublish: {as: branch, max_size: 100k}");
    let _supervisor = world.start();
    let undone = "git add -A; git commit -qm Do; git revert -n HEAD";
    for (script, why) in [
        ("echo new > .github/workflows/ci.yml", ".github/workflows/ci.yml, which `publish.protected`"),
        ("git mv .github elsewhere", ".github/workflows/ci.yml"),
        ("mkdir x; ln -s x .Claude", ".Claude"),
        (&format!("echo new > .github/workflows/ci.yml; {undone}"), "ci.yml"),
        ("head -c 200000 /dev/zero > zeros", "more than 100k"),
        (&format!("seq 100000 > numbers; {undone}"), "more than 100k"),
        ("echo $DEPLOY_TOKEN > key", "the secret DEPLOY_TOKEN"),
        (&format!(r"printf '\0%s' $DEPLOY_TOKEN > key; {undone}"), "the secret DEPLOY_TOKEN"),
        ("git commit -q --allow-empty -m $DEPLOY_TOKEN", "the secret DEPLOY_TOKEN"),
        ("touch $DEPLOY_TOKEN", "the secret DEPLOY_TOKEN"),
        ("git commit -q --amend -m Mine", "rewritten commits"),
        ("git reset -q --hard HEAD^", "rewritten commits"),
        (
            "git init -q lib; git -C lib -c user.name=a -c user.email=a@b commit -q --allow-empty -m x; git add lib; git commit -qm Lib",
            "submodule, in lib",
        ),
    ] {
        let job = world.trigger("a", &format!("RUN: {script}; echo kept > b"), &["--fresh"]);
        assert_refused(&job, why);
        assert_has(world.diff(&job), "+kept");
    }
    assert_eq!(repository.branches().len(), 0);
    let with_secret =
        repository.sh(&format!("cd ../.herdctl; grep -rl {SECRET} changes jobs drover.db* || true"));
    assert_eq!(with_secret, "");

    // The repository has this secret already.
    assert_ended(&world.trigger("a", "RUN: echo user=me >> db", &["--fresh"]), "completed", "success");
}

#[test]
fn a_merge_may_bring_in_protected_changes_but_may_not_make_them() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    world.agent("a", "checkout: team/app.git\npublish: {as: branch, protected: [tests/]}");
    let run = |script: &str| world.trigger("a", &format!("RUN: {script}"), &["--subject=s"]);
    run("touch b");
    repository.push("drover/a/s", "mkdir -p tests; echo reviewer > tests/extra");
    repository.push("main", "mkdir -p tests; echo base > tests/check");
    let merge = "git merge -q --no-commit origin/main";
    assert_refused(&run(&format!("{merge}; echo weak > tests/check")), "tests/check");
    assert_refused(&run(&format!("{merge}; git rm -qf tests/check; touch c")), "tests/check");
    assert_refused(&run(&format!("{merge}; git rm -qf tests/extra")), "tests/extra");
    assert_eq!(repository.file(&run(merge), "tests/check"), "base");
}

fn what_is_pushed_during_a_job_is_merged_and_verified(mut world: World) {
    let (repository, work) = (Repository::new(&world), world.share_work());
    world.agent("a", &format!("{PUBLISHING}\nverify: git rev-parse HEAD >> {work}/verified"));
    let _supervisor = world.start();
    world.trigger("a", "RUN: echo two > a", &["--subject=s"]);
    let during = |point: &str, script: &str, meanwhile: &dyn Fn()| {
        let id = world.detach("a", &format!("RUN: {script}; {}", world.stop_at(point)), &["--subject=s"]);
        world.until_at(point);
        meanwhile();
        let tip = repository.ask("git rev-parse origin/drover/a/s");
        world.pass(point);
        (world.ended(&id), tip)
    };

    let (merged, tip) =
        during("first", "touch b", &|| drop(repository.push("drover/a/s", "echo person > c")));
    assert_eq!((changed(&merged), &*repository.file(&merged, "c")), (vec!["b"], "person"));
    repository.sh(&format!("git merge-base --is-ancestor {tip} origin/drover/a/s"));
    assert_eq!(world.read("work/verified").lines().last(), merged["changes"]["headCommit"].as_str());

    let conflict =
        during("second", "echo agent > c", &|| drop(repository.push("drover/a/s", "echo again > c")));
    let rewind = || drop(repository.ask("git push -qf origin origin/drover/a/s^:refs/heads/drover/a/s"));
    assert_eq!(repository.ask("git rev-parse origin/drover/a/s"), conflict.1);
    let rewritten = during("third", "echo agent > c", &rewind);
    assert_eq!(repository.ask("git rev-parse origin/drover/a/s"), rewritten.1);
    for ((job, _), why) in [(conflict, "pushed other changes to c"), (rewritten, "rewritten the branch")] {
        assert_refused(&job, why);
        assert_has(world.diff(&job), "+agent");
    }
}

#[test]
fn a_failure_of_git_is_not_taken_for_a_rewritten_branch() {
    let mut world = World::new();
    let (repository, broken) = (Repository::new(&world), world.path("broken"));
    let fail = format!("[ ! -e {} ] || {{ echo 'fatal: out of memory' >&2; exit 128; }}", broken.display());
    let git = format!(
        "#!/bin/sh\ncase \"$PWD $GIT_DIR $*\" in */mirrors/*--is-ancestor*) {fail} ;; esac\nexec /usr/bin/git \"$@\""
    );
    world.write("bin/git", git);
    world.variables.insert("PATH", format!("{}:/usr/bin:/bin", world.path("bin").display()));
    world.share_work();
    let _supervisor = world.agent("a", PUBLISHING).start();
    world.trigger("a", "RUN: touch b", &["--subject=s"]);
    let id = world.detach("a", &format!("RUN: touch c; {}", world.stop_at("working")), &["--subject=s"]);
    world.until_at("working");
    repository.push("drover/a/s", "touch d");
    world.write("broken", "");
    world.pass("working");
    assert_refused(&world.ended(&id), "cannot read what was pushed meanwhile");
}

fn nothing_in_the_clones_repository_runs_or_redirects_the_push(mut world: World) {
    let repository = Repository::new(&world);
    let (ran, outside) = (world.path("ran").display().to_string(), world.write("outside", "private text"));
    world.share_work();
    let victim = Repository::at(&world, "unused").sh("pwd");
    let trap = format!("printf '#!/bin/sh\\ntouch {ran}; exit 1' > trap; chmod +x trap");
    let _supervisor = world.agent("a", &format!("{PUBLISHING}\nverify: 'true'")).start();
    let settings = "core.fsmonitor core.sshCommand core.pager diff.external credential.helper gpg.program \
                    uploadpack.packObjectsHook filter.x.clean filter.x.smudge diff.x.textconv";
    let hooks = "pre-commit post-commit pre-push post-checkout post-index-change reference-transaction";
    for script in [
        format!("mkdir -p .git/hooks; for hook in {hooks}; do cp trap .git/hooks/$hook; done"),
        format!(
            "echo '* filter=x diff=x' > .gitattributes; for key in {settings}; do git config $key $PWD/trap; done; \
             git config commit.gpgSign true; git config filter.x.required true"
        ),
        format!(
            "git config url.{victim}.insteadOf {0}; git remote add origin {0}; git tag v9; git branch main",
            repository.url
        ),
        format!("rm -rf .git; echo gitdir: {victim}/.git > .git"),
        format!("rm -rf .git; ln -s {victim}/.git .git"),
        format!("echo {victim}/.git > .git/commondir; git config -f .git/config core.worktree /"),
        format!("ln -s {} link; ln -s / root", outside.display()),
    ] {
        let job = world.run_script("a", &format!("{trap}; {script}"));
        assert_ended(&job, "completed", "success");
        assert_has(repository.file(&job, "trap"), "exit 1");
        assert_lacks(world.diff(&job), "private text");
    }
    // A submodule that the job has committed has settings of its own.
    let submodule = "git init -q lib; cd lib; echo '* filter=x' > .gitattributes; git add .; \
                     git -c user.name=a -c user.email=a@b commit -qm x; cd ..; git add lib; git commit -qm Lib; \
                     git -C lib config core.fsmonitor $PWD/trap; git -C lib config filter.x.clean $PWD/trap; touch lib/.gitattributes";
    assert_refused(&world.run_script("a", &format!("{trap}; {submodule}")), "submodule");

    assert!(!Path::new(&ran).exists());
    assert_eq!(git(Path::new(&victim), &["count-objects"]), "0 objects, 0 kilobytes");
    let others = git(Path::new(&repository.url), &["for-each-ref", "--format=%(refname) %(authorname)"]);
    assert_eq!(
        others.lines().filter(|line| !line.starts_with("refs/heads/drover/a/job-")).collect::<Vec<_>>(),
        ["refs/heads/main person"]
    );
}

fn a_bundle_that_is_damaged_or_hostile_is_refused(mut world: World) {
    let (repository, work) = (Repository::new(&world), world.share_work());
    // What runs in the job's place may be the job's. This git passes its bundles through the clone's `mangle`.
    let lying = "#!/bin/sh\nif [ \"$1\" = bundle ] && [ -e mangle ]; then /usr/bin/git \"$@\" | sh mangle; else exec /usr/bin/git \"$@\"; fi";
    world.write("work/bin/git", lying);
    world.variables.insert("PATH", format!("{work}/bin:/usr/bin:/bin"));
    world.agent("a", &format!("{PUBLISHING}\ndocker: {{env: {{PATH: '{work}/bin:/usr/bin:/bin'}}}}"));
    let _supervisor = world.start();
    let in_history = |entry: &str| {
        format!(
            "blob=$(printf '[submodule \"../../x\"]\\npath = x\\nurl = -u./x' | git hash-object -w --stdin); \
             tree=$(printf '100644 blob %s\\t{entry}' $blob | git mktree); \
             git reset -q --soft $(git commit-tree -p $(git commit-tree -p HEAD -m Bad $tree) -m Back HEAD^{{tree}}); touch b"
        )
    };
    for script in [
        "echo 'head -c -30' > mangle",
        "echo 'cat > /dev/null; echo garbage' > mangle",
        "echo 'sed \"s|refs/heads/drover.*|refs/heads/main|\"' > mangle",
        "echo 'sed \"s/PACK/PACK1234/\"' > mangle",
        &in_history(".GIT"),
        &in_history(".gitmodules"),
    ] {
        assert_refused(&world.run_script("a", script), "its bundle is damaged");
    }
    let modules = "printf '[submodule \"x\"]\\npath = x\\nurl = https://example.invalid/x' > .gitmodules";
    assert_refused(&world.run_script("a", modules), "submodule, in .gitmodules");
    assert_eq!(repository.branches().len(), 0);
    world.assert_no_clone_left();
}

#[test]
fn a_push_that_the_repository_refuses_fails_the_job_with_its_words() {
    let mut world = World::new();
    Repository::new(&world);
    world.write("team/app.git/hooks/pre-receive", "#!/bin/sh\necho Commits must be signed; exit 1");
    let job = world.agent("a", PUBLISHING).trigger("a", "RUN: touch b", &[]);
    assert_refused(&job, "Commits must be signed");
    assert_eq!(json!([job["changes"]["published"], changed(&job)]), json!([false, ["b"]]));
}

#[test]
fn a_job_that_is_stopped_during_its_push_says_that_the_branch_may_exist() {
    let mut world = World::new();
    let repository = Repository::new(&world);
    world.write("team/app.git/hooks/post-receive", format!("#!/bin/sh\n{}", world.stop_at("pushed")));
    let _supervisor = world.agent("a", PUBLISHING).start();
    let id = world.detach("a", "RUN: touch b", &[]);
    world.until_at("pushed");
    assert_has(&world.json(&["cancel", &id])["job"]["warnings"], "may exist");
    assert_eq!(repository.branches().len(), 1);
}

#[test]
fn a_reload_marks_a_check_that_has_become_weaker() {
    let mut world = World::new();
    let _supervisor = world.agent("a", &format!("{PUBLISHING}\nverify: make test")).start();
    world.agent("a", "checkout: team/app.git\npublish: {as: branch, protected: []}");
    let said = world.run(&["reload"]).succeeds().stdout;
    assert_has(&said, "! a: CHECKS LOOSENED: its work is no longer verified");
    assert_has(&said, "! a: CHECKS LOOSENED: it may change a path that was protected");
}

#[test]
fn the_api_and_the_dashboard_show_the_change() {
    let mut world = World::new();
    Repository::new(&world);
    let (_supervisor, address, token) = world.agent("a", PUBLISHING).start_web();
    let call = |request: &str, body: &str| {
        http(&address, request, &[&format!("authorization: Bearer {token}")], body)
    };
    let body = json!({"prompt": "RUN: echo two > a", "subject": "<b>"}).to_string();
    let id = text(&call("POST /api/agents/a/trigger", &body).json()["job"]["id"]).to_owned();
    world.ended(&id);
    assert_eq!(call(&format!("GET /api/jobs/{id}/diff"), "").json(), world.json(&["diff", &id]));
    assert_eq!(
        call(&format!("GET /api/jobs/{id}/diff?stat=true"), "").json(),
        world.json(&["diff", "--stat", &id])
    );
    let page = call(&format!("GET /jobs/{id}"), "").body;
    assert_has(&page, "1 file changed on drover/a/b--");
    assert_lacks(&page, "<b>");
    let follow_up = call(&format!("POST /api/jobs/{id}/follow-up"), r#"{"prompt": "hi"}"#).json();
    assert_eq!(follow_up["job"]["subject"], "<b>");
    assert_eq!(call("POST /api/agents/a/trigger", r#"{"subject": ""}"#).status, 400);
}
