//! What goes to a node and comes back, with no disk between them.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::*;

fn on(node: &str) -> String {
    format!("docker: {{constraints: [node.hostname=={node}]}}")
}

#[test]
fn a_session_and_the_memory_follow_an_agent_from_node_to_node() {
    for runtime in ["sdk", "cli"] {
        let Some(mut world) = World::on_cluster(runtime) else { return };
        let memory = "/home/claude/.claude/projects/-workspace/memory";
        let first = world.agent("a", &on("node1")).trigger(
            "a",
            &format!(
                "TOOL: Write {}\nSAY: turn {{turns}}",
                json!({"file_path": format!("{memory}/note.md"), "content": "kept"})
            ),
            &[],
        );
        let second = world.agent("a", &on("node2")).trigger(
            "a",
            &format!("RUN: cat {memory}/note.md\nSAY: turn {{turns}} {{output}}"),
            &[],
        );

        for (job, node, summary) in [(&first, "node1", "turn 1"), (&second, "node2", "turn 2 kept")] {
            assert_eq!((text(&job["node"]), text(&job["summary"])), (node, summary), "{job:#}");
            let said: Vec<_> =
                world.log(job).into_iter().filter(|line| line["type"] == "assistant").collect();
            assert_eq!(said.iter().map(|line| text(&line["content"])).collect::<Vec<_>>(), [summary]);
        }
        assert_eq!(first["sessionId"], second["sessionId"]);
    }
}

#[test]
fn a_checked_branch_comes_back_with_what_was_pushed_meanwhile() {
    let Some(mut world) = World::on_cluster("cli") else { return };
    let repository = Repository::new(&world);
    let checkout = format!(
        "checkout: {{repo: {}, setup: 'mkdir -p deps; echo x >> deps/runs', cache: [deps]}}",
        repository.url
    );
    let hooks = "hooks: {after_run: [{type: shell, command: 'cat > ../payload'}]}";
    world.agent(
        "a",
        &format!("{checkout}\nverify: 'test -e b || (echo RUN: touch b; false)'\npublish: branch\n{hooks}"),
    );
    let _supervisor = world.start();

    let first = world.trigger(
        "a",
        r#"RUN: git log --format=%s > a; echo '{"n": 7}' > metadata.json"#,
        &["--subject=s"],
    );
    assert_eq!(repository.file(&first, "a"), "By a person");
    assert_eq!((&first["verification"]["attempts"], changed(&first)), (&2.into(), vec!["a", "b"]));
    let payload = until("the hook has run", || world.read("payload").parse::<Value>().ok());
    assert_eq!((&payload["metadata"]["n"], &payload["job"]["node"]), (&7.into(), &first["node"]));

    let id = world.detach("a", &format!("{HOLD_ON_NODE}\nRUN: cp deps/runs c"), &["--subject=s"]);
    let second = world.began_on_node(&id);
    repository.push(text(&first["changes"]["branch"]), "echo theirs > d");
    world.release_on_node(&second);
    let second = world.ended(&id);
    assert_ended(&second, "completed", "success");
    assert_eq!([repository.file(&second, "c"), repository.file(&second, "d")], ["x\nx", "theirs"]);
}

#[test]
fn a_working_directory_goes_in_read_only_and_without_the_fleets_secrets() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.write(".env", "TOKEN=only-for-drover-123456\n");
    world.write("tools/run", "#!/bin/sh\necho ran");
    world.write("deps/large/file", "left out");
    symlink(".env", world.path("link")).unwrap();
    let hooks = "hooks: {after_run: [{type: shell, command: 'cat > payload', when: metadata.found}]}";
    world.agent("a", &format!("working_directory: .\ndocker: {{shadow: [deps/large]}}\n{hooks}"));
    let probe =
        "tools/run; ls deps/large; touch deps/large/own new; chmod 777 tools; cat .env link; ls .herdctl";
    let write = r#"TOOL: Read {"file_path": "/workspace/metadata.json"}
TOOL: Write {"file_path": "/workspace/metadata.json", "content": "{\"found\": true}"}"#;

    let job = world.trigger(
        "a",
        &format!("{write}\nRUN: ({probe}) 2>&1 | sed 's/: [NPO].*//'\nSAY: {{output}}"),
        &[],
    );

    let expected = "ran\ntouch: cannot touch 'new'\nchmod: changing permissions of 'tools'\ncat: .env\ncat: link\nls: cannot access '.herdctl'";
    assert_eq!(job["summary"], expected, "{job:#}");
    assert_eq!(world.read("payload").parse::<Value>().unwrap()["metadata"]["found"], true);
    assert!(!world.path("metadata.json").exists());

    fs::File::create(world.path("huge")).unwrap().set_len(1 << 40).unwrap();
    let job = world.trigger("a", "hi", &[]);
    assert_ended(&job, "failed", "sandbox");
    assert_has(&job["error"], "and the limit is 256.0 MiB");
}

#[test]
fn a_job_cannot_use_its_session_folder_against_the_host() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    world.fake_claude(r#"init; cd "${transcript%/*}"; ln -s /etc/passwd link; ln -s / root; mkfifo pipe; echo kept > plain; sleep 0.5; mkdir many; touch many/{1..10001}; result"#);
    let job = world.agent("a", "").trigger("a", "hi", &[]);
    assert_ended(&job, "completed", "success");
    assert_has(&job["warnings"], "the session is not saved whole: it has more than 10000 files");
    let mut names: Vec<_> = world
        .path(".herdctl/docker-sessions/a")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().file_name())
        .collect();
    names.retain(|name| name != "many");
    assert_eq!(names, ["plain"]);
}

#[test]
fn a_file_that_cannot_be_saved_costs_no_other() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    fs::create_dir_all(world.path(".herdctl/docker-sessions/a/first")).unwrap();
    world.fake_claude(r#"init; cd "${transcript%/*}"; echo lost > first; echo kept > second; result"#);
    let job = world.agent("a", "").trigger("a", "hi", &[]);
    assert_has(&job["warnings"], "the session is not saved whole: first: ");
    assert_eq!(world.read(".herdctl/docker-sessions/a/second"), "kept\n");
}
