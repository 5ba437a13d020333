//! Engines other than rootful Docker on this host, as far as this one can stand in for them. `scripts/test-hosts`
//! runs the real ones.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::support::*;

fn disguised(changes: Value) -> Option<(World, Engine)> {
    let mut world = World::of("sdk", true)?;
    let engine = Engine::in_front_of(&mut world, changes);
    Some((world, engine))
}

/// What the engine says of the container in which the agent runs a job.
fn inspected(world: &World, agent: &str) -> Value {
    let job = world.trigger(agent, "SAY: hi", &[]);
    assert_ended(&job, "completed", "success");
    docker(&["inspect", text(&job["containerId"])]).parse::<Value>().unwrap()[0].take()
}

#[test]
fn a_supervisor_in_a_container_copies_its_claude_to_the_engine() {
    let Some((mut world, engine)) = disguised(json!({"Name": "another-host"})) else { return };
    world.fake_claude("init; result");
    let mounts = inspected(world.agent("a", "docker: {keep: all}"), "a")["Mounts"].take();
    assert_lacks(mounts, "fake-claude");
    assert_eq!(engine.claude_volumes().len(), 1);
    // A volume that is in use cannot be removed.
    drop(world);
}

#[test]
fn in_a_vm_the_key_stays_outside_egress_holds_and_only_the_fleets_folders_are_mounted() {
    let Some((mut world, engine)) = disguised(json!({"KernelVersion": "6.0-vm"})) else { return };
    let (open, closed) = (Server::new(|_, _| "welcome"), Server::new(|_, _| "private"));
    // A link of its own, since a copy replaces others from the same path.
    std::os::unix::fs::symlink(&world.variables["DROVER_CLAUDE"], world.path("claude")).unwrap();
    world.variables.insert("DROVER_CLAUDE", world.path("claude").display().to_string());
    world.agent("a", &format!("docker: {{ephemeral: false, egress: ['{}']}}", open.address));
    let supervisor = world.start();
    let said =
        world.output_of("a", &format!("echo $ANTHROPIC_API_KEY; curl -s {} {}", open.url(), closed.url()));
    assert!(said.starts_with("drover-placeholder-"), "{said}");
    assert_has(&said, "welcomedrover: blocked");
    assert_each(&world.requests(), |request| request.credentials == [KEY]);
    assert!(closed.visits().is_empty());

    let mounts = inspected(&world, "a")["Mounts"].take();
    let binds = mounts.as_array().unwrap().iter().filter(|mount| mount["Type"] == "bind");
    assert!(binds.into_iter().all(|mount| text(&mount["Source"]).contains(&world.label())), "{mounts:#}");
    assert_has(world.run(&["doctor"]).succeeds().stdout, "only a placeholder");
    assert_eq!(engine.claude_volumes().len(), 1);
    world.json(&["stop"]);
    supervisor.wait().succeeds();
}

#[test]
fn the_version_is_negotiated_and_the_engines_warnings_are_on_the_job() {
    let warning = "Your kernel does not support swap limit capabilities";
    let Some((mut world, engine)) = disguised(json!({"Warnings": [warning]})) else { return };
    assert_has(&world.agent("a", "").trigger("a", "SAY: hi", &[])["warnings"], warning);
    assert_has(world.run(&["doctor"]).succeeds().stdout, warning);

    let number = |version: &str| version.trim_start_matches("1.").parse::<u32>().unwrap();
    let highest = number(&docker(&["version", "--format={{.Server.APIVersion}}"]));
    for request in engine
        .requests()
        .iter()
        .filter(|request| !request.contains("/version") && !request.contains("/_ping"))
    {
        let version = request.split('/').nth(1).and_then(|first| first.strip_prefix('v'));
        assert!(version.is_some_and(|version| number(version) <= highest), "{request}");
    }
}

#[test]
fn under_selinux_only_drovers_own_files_are_labelled() {
    let Some((mut world, _engine)) = disguised(json!({"SecurityOptions": ["name=selinux"]})) else { return };
    world.agent("a", "docker: {keep: all}").fake_claude("init; result");
    let mounts = inspected(&world, "a")["Mounts"].take();
    drop(world);
    let mount = |target: &str| {
        mounts.as_array().unwrap().iter().find(|mount| mount["Destination"] == target).unwrap()
    };
    assert_eq!(mount("/home/claude/.claude/projects/-workspace")["Mode"], "rw,z");
    assert_eq!(mount("/workspace")["Mode"], "");
    assert_eq!(mount("/opt/drover/bin")["Type"], "volume");
}

#[test]
fn the_snap_is_asked_for_nothing_that_it_refuses_and_the_job_still_gains_no_privileges() {
    let root = json!({"DockerRootDir": "/var/snap/docker/common/var-lib-docker"});
    let Some((mut world, _engine)) = disguised(root) else { return };
    world
        .agent("a", "docker: {keep: all}")
        .fake_claude("init; grep NoNewPrivs /proc/self/status > seen; result");
    let host = inspected(&world, "a")["HostConfig"].take();
    assert_eq!((&host["SecurityOpt"], &host["Init"]), (&Value::Null, &json!(false)));
    assert_eq!(world.read("work/seen"), "NoNewPrivs:\t1\n");
    drop(world);
}

#[test]
fn a_workspace_that_only_its_mode_calls_writable_fails_before_the_job() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let Some(disk) = SmallDisk::mount(world.path("share"), "1m") else { return };
    let remounted = std::process::Command::new("mount").args(["-o", "remount,ro"]).arg(&disk.0).status();
    assert!(remounted.unwrap().success());
    let job = world.agent("a", "working_directory: share").trigger("a", "SAY: hi", &[]);
    assert_ended(&job, "failed", "sandbox");
    assert_has(&job["error"], "mounted or shared as writable");
    assert!(world.requests().is_empty());
    assert_eq!(world.run(&["doctor"]).code, Some(1));
}

#[test]
fn a_supervisor_that_is_not_root_reads_the_sessions_of_another_user() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can run drover as another user");
    }
    let Some(mut world) = World::of("cli", true) else { return };
    let _engine = Relay::new(&world.path("engine.sock"), &engine_socket());
    world.variables.insert("DOCKER_HOST", format!("unix://{}", world.path("engine.sock").display()));
    std::fs::set_permissions(world.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    // The build's own folder may be closed to other users.
    let drover = world.path("drover");
    assert!(
        std::process::Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_drover"))
            .arg(&drover)
            .status()
            .unwrap()
            .success()
    );
    world.agent("a", "docker: {user: 4321}");
    world.fake_claude(r#"umask 077; init; say "for the log" >> "$transcript"; result"#);
    let mut command = std::process::Command::new(drover);
    command.args(["trigger", "a", "--json"]).current_dir(world.path("")).env_clear().envs(&world.variables);
    let job = Running::new(command.uid(4320).gid(4320)).wait().job();
    assert_ended(&job, "completed", "success");
    assert_has(json!(world.log(&job)), "for the log");
}

#[test]
fn a_job_cannot_stop_or_read_its_worker_and_the_engine_logs_none_of_the_channel() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let attempts = "kill -STOP 1; kill -TERM 1; ls -L /proc/1/fd/0; cat /proc/1/environ; chown 7 ~; touch /run/drover/x; echo > /opt/drover/worker/x";
    let script = attempts.split("; ").map(|attempt| format!("({attempt}) 2>/dev/null && echo '{attempt}'; "));
    let script: String = script.chain(["grep CapEff /proc/self/status > /dev/stdout".into()]).collect();
    world.write("work/attempts", script);
    for user in [4321, 65533, 0] {
        world.agent("a", &format!("docker: {{user: {user}, keep: all}}"));
        assert_eq!(world.output_of("a", "bash attempts"), "CapEff:\t0000000000000000");
    }
    assert!(world.containers(true).iter().all(|id| docker(&["logs", id]).is_empty()));
}

#[test]
fn a_capability_that_the_config_adds_is_the_only_one_that_a_job_has() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world.defaults = "docker: {user: 0, host_config: {CapAdd: [CHOWN], Init: true, Mounts: [{Type: tmpfs, Target: /more}]}}".into();
    let seen =
        world.agent("a", "").output_of("a", "grep CapEff /proc/self/status; cd /more && cat /proc/1/comm");
    assert_eq!(seen, "CapEff:\t0000000000000001\ndrover-worker");
}

#[test]
fn no_agent_can_mount_the_programs_of_all_containers() {
    let Some(mut world) = World::of("sdk", true) else { return };
    let job = world.agent("a", "docker: {volumes: ['drover-program-x:/x']}").trigger("a", "SAY: hi", &[]);
    assert_has(&job["error"], "reserved");
}
