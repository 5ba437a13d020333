//! `checkout`, `verify` and `publish`.

use serde_json::json;

use crate::support::*;

const GITHUB: &str = "checkout: https://github.com/team/app.git";

#[test]
fn short_forms_merge_with_the_sections_of_other_layers() {
    let defaults = "defaults: {checkout: {setup: make}, verify: {attempts: 1}, publish: {draft: true}}";
    let agents = Folder::with(&[
        ("herdctl.yaml", format!("{defaults}\n{ONE_AGENT}")),
        ("a.yaml", format!("name: a\n{GITHUB}\nverify: make test\npublish: pull_request")),
    ])
    .agents();
    let checkout = json!({
        "repo": "https://github.com/team/app.git", "token_env": "GITHUB_TOKEN", "forge": "github",
        "api_url": "https://api.github.com", "setup": "make", "cache": [], "skip": [],
    });
    assert_eq!(agents[0]["checkout"], checkout);
    assert_eq!(agents[0]["verify"], json!({"command": "make test", "attempts": 1, "timeout": "30m"}));
    assert_eq!(
        json!([agents[0]["publish"]["as"], agents[0]["publish"]["draft"]]),
        json!(["pull_request", true])
    );
}

#[test]
fn a_local_repository_is_a_path_however_it_is_written() {
    for (written, path) in
        [("app", "@/app"), ("./a:b", "@/a:b"), ("~/app", "/home/me/app"), ("file:///a%20b", "/a b")]
    {
        assert_eq!(agent(format!("name: a\ncheckout: '{written}'")).agents()[0]["checkout"]["repo"], path);
    }
}

#[test]
fn what_cannot_work_or_would_leak_is_refused() {
    for (keys, message) in [
        ("checkout: 'ext::sh -c id'", "something else"),
        ("checkout: '--upload-pack=id'", "something else"),
        ("checkout: git://example.com/a/b", "not https or ssh"),
        ("checkout: https://example.com", "lacks a host or a path"),
        ("checkout: https://me:password@example.com/a/b", "holds a credential"),
        ("checkout: {base: main}", "`repo` is missing"),
        ("checkout: {repo: app, base: 'a b'}", "cannot name a branch"),
        ("checkout: {repo: app, token_env: ghp_0123456789}", "not the name of a variable"),
        ("checkout: {repo: app, cache: [../up]}", "not a folder in the workspace"),
        ("checkout: {repo: app, cache: [.git/hooks]}", "cannot be cached"),
        ("checkout: app\nstandby: true", "started ahead"),
        ("checkout: app\ndocker: {enabled: true, volumes: ['data:/workspace/data']}", "emptied for each job"),
        ("checkout: {repo: app, token_env: SET}\ndocker: {env: {GH: '${SET}'}}", "only drover is to hold"),
        ("verify: ' '", "always pass"),
        ("verify: {command: x, attempts: 0}", "not a count"),
        ("publish: branch", "needs a `checkout`"),
        ("checkout: app\npublish: pull-request", "not a way to publish"),
        ("checkout: app\npublish: pull_request", "needs a forge"),
        ("checkout: {repo: a/b, forge: gitea}\npublish: pull_request", "API is not known"),
        ("checkout: app\npublish: {as: branch, protected: ['[a']}", "unclosed"),
    ] {
        agent(format!("name: a\n{keys}")).is_refused_with(message);
    }
}

#[test]
fn the_token_is_private_under_every_name() {
    let variables = [("GITHUB_TOKEN", "token-0123456789"), ("COPY", "token-0123456789"), ("OTHER", "other")];
    let fleet = agent(format!("name: a\n{GITHUB}")).load_with(&variables).ok().unwrap().fleet;
    assert_eq!(variables.map(|(name, _)| fleet.is_private(name.as_ref())), [true, true, false]);
    assert_eq!(fleet.secrets.redact("a token-0123456789"), "a [redacted]");
}

#[test]
fn folders_that_jobs_share_are_a_warning() {
    let warnings = |a: &str, b: &str| {
        let folder = Folder::with(&[
            ("herdctl.yaml", "agents: [{path: a.yaml}, {path: b.yaml}]".to_owned()),
            ("a.yaml", format!("name: a\n{a}")),
            ("b.yaml", format!("name: b\n{b}")),
            ("app/.git/HEAD", String::new()),
        ]);
        folder.load().ok().unwrap().fleet.shared_folders().to_string()
    };
    let (several, in_app) = ("instances: {max_concurrent: 3}", "working_directory: app");
    assert!(warnings(several, "").contains("up to 3 jobs of `a` share"));
    assert!(warnings(in_app, in_app).contains("`a`, `b` share the repository"));
    assert!(warnings("checkout: app", "docker: {enabled: true}").contains("containers of `b` can change"));
    assert_eq!(warnings("", ""), "");
    assert_eq!(warnings(&format!("{several}\ncheckout: app"), in_app), "");
    assert_eq!(warnings(&format!("{several}\ndocker: {{enabled: true, workspace_mode: ro}}"), ""), "");
}

#[test]
fn only_a_mount_whose_target_is_in_the_workspace_is_refused() {
    for (mounts, loads) in [
        ("Binds: ['cache:/workspace-cache', '/workspace/data:/data']", true),
        ("Binds: ['cache:/workspace/cache:ro']", false),
        ("Mounts: [{Type: volume, Target: /workspace}]", false),
        ("Tmpfs: {/workspace/tmp: ''}", false),
    ] {
        let fleet = format!("docker: {{enabled: true, host_config: {{{mounts}}}}}\n{ONE_AGENT}");
        let folder = Folder::with(&[("herdctl.yaml", &*fleet), ("a.yaml", "name: a\ncheckout: app")]);
        assert_eq!(folder.load().is_ok(), loads, "{mounts}");
    }
}

#[test]
fn the_shells_own_forms_of_a_variable_are_no_warning_in_setup_or_verify() {
    let keys = "name: a\ncheckout: {repo: app, setup: 'make ${A:?}'}\nverify: 'make ${B:?}'";
    assert_eq!(agent(keys).load().ok().unwrap().warnings.listed, []);
}
