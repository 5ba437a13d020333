//! `drover service`, with a script in the place of `systemctl`. `scripts/test-hosts` runs it under systemd itself.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// A fleet whose variables are all in `.env`.
fn fleet() -> World {
    let mut world = World::new();
    world.fake_claude("init; result");
    world.settings = "fleet: {name: My Fleet!}".into();
    world.agent("a", "timeout: 3h").agent("b", "");
    let lines =
        ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"].map(|name| format!("{name}={}\n", world.variables[name]));
    world.write(".env", lines.concat());
    for program in ["systemctl", "loginctl"] {
        let script = format!("#!/bin/sh\necho {program} \"$@\" >> ~/calls\n! grep -qs -- \"$2\" ~/fails\n");
        world.write(&format!("bin/{program}"), script);
    }
    world
        .variables
        .insert("PATH", format!("{}:relative:/usr/bin:/bin:/usr/bin", world.path("bin").display()));
    fs::set_permissions(world.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    world
}

/// Root would install for the whole machine.
fn as_user(world: &World, arguments: &[&str]) -> Output {
    let mut command = world.command(arguments);
    if rustix::process::geteuid().is_root() {
        command.uid(4320).gid(4320);
    }
    Running::new(&mut command).wait()
}

#[test]
fn the_unit_runs_the_fleet_with_the_shells_path_and_no_secret() {
    let world = fleet();
    let installed = as_user(&world, &["service", "install", "--json"]).succeeds().last();
    let path = world.path("home/.config/systemd/user/drover-my-fleet.service");
    assert_eq!(Path::new(text(&installed["path"])), path);
    let calls = "systemctl --user daemon-reload\nsystemctl --user enable --now drover-my-fleet\nloginctl --no-ask-password enable-linger\n";
    assert_eq!(world.read("home/calls"), calls);

    let unit = fs::read_to_string(&path).unwrap();
    assert_eq!(as_user(&world, &["service", "install", "--print"]).succeeds().stdout, unit);
    assert_lacks(&unit, KEY);
    assert_has(&unit, "start --stop-timeout=3h\n");
    assert_has(&unit, "TimeoutStopSec=10860\n");
    assert_has(
        &unit,
        &format!(
            "PATH={}:/usr/bin:/bin:{}\n",
            world.path("bin").display(),
            world.path("home/.local/bin").display()
        ),
    );
    assert_has(
        as_user(&world, &["service", "install", "--print", "--stop-timeout=none"]).stdout,
        "TimeoutStopSec=infinity",
    );

    let values = |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key));
    let words: Vec<_> = values("ExecStart=").next().unwrap().split(' ').collect();
    let mut start = Command::new(words[0]);
    start.args(&words[1..]).env_clear().envs(values("Environment=").filter_map(|pair| pair.split_once('=')));
    let supervisor = Running::new(&mut start);
    until("it is up", || supervisor.stderr().contains("supervising").then_some(()));
    assert_ended(&world.ended(&world.detach("a", "x", &[])), "completed", "success");

    // The supervisor is not the unit's.
    world.write("home/fails", "is-active");
    fs::set_permissions(world.path(".herdctl"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_has(as_user(&world, &["service", "install"]).stderr, "run `drover stop --wait` first");
}

#[test]
fn each_fleet_finds_its_own_unit_whatever_it_is_called() {
    let mut world = fleet();
    let name = |output: Output| output.succeeds().last()["name"].take();
    assert_eq!(name(as_user(&world, &["service", "install", "--json"])), "drover-my-fleet");
    assert_eq!(
        name(as_user(&world, &["service", "install", "--json", "--state=work/../other/"])),
        "drover-my-fleet-2"
    );
    fs::create_dir(world.path("other")).unwrap();
    assert_eq!(
        name(as_user(&world, &["service", "install", "--json", "--state=other"])),
        "drover-my-fleet-2"
    );
    world.settings = "fleet: {name: renamed}".into();
    assert_eq!(name(as_user(world.save(), &["service", "install", "--json"])), "drover-my-fleet");

    world.write("herdctl.yaml", "[");
    as_user(&world, &["service", "uninstall", "--print"]).succeeds();
    assert_eq!(name(as_user(&world, &["service", "uninstall", "--json"])), "drover-my-fleet");
    assert_has(world.read("home/calls"), "disable --now drover-my-fleet\n");
    assert_has(as_user(&world, &["service", "uninstall"]).stderr, "installed no service");
    assert_eq!(fs::read_dir(world.path("home/.config/systemd/user")).unwrap().count(), 1);
}

#[test]
fn a_service_that_would_not_work_as_the_shell_does_is_not_installed() {
    type Spoil = fn(&mut World);
    let cases: [(Spoil, &str); 6] = [
        (|world| drop(world.write(".env", "")), "would lack ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL"),
        (|world| drop(world.variables.remove("DROVER_CLAUDE")), "cannot find the program `claude`"),
        (|world| _ = world.agent("a", "model: ${MODEL}"), "only those in .env"),
        (|world| _ = world.agent("a", "model: ${MODEL:-haiku}"), "reads differently without this shell's"),
        (
            |world| _ = world.agent("a", "checkout: {repo: 'https://forge.invalid/a/b', token_env: MODEL}"),
            "would lack MODEL",
        ),
        (|world| drop(world.write("home/fails", "enable")), "did not start"),
    ];
    for (spoil, why) in cases {
        let mut world = fleet();
        world.variables.insert("MODEL", "opus".into());
        spoil(&mut world);
        let output = as_user(&world, &["service", "install"]);
        assert_eq!(output.code, Some(1), "{why}");
        assert_has(output.stderr, why);
        assert!(!world.path("home/.config/systemd/user/drover-my-fleet.service").exists());
    }
}

#[test]
fn an_address_with_a_password_stays_out_of_the_unit() {
    let mut world = fleet();
    world.variables.insert("DOCKER_HOST", world.api.replace("http://", "tcp://ops:hunter22@"));
    let printed = world.json(&["service", "install", "--print"]);
    assert_lacks(printed.to_string(), "hunter22");
    assert_has(&printed["problems"], "would lack DOCKER_HOST");
}

#[test]
fn root_is_not_to_run_a_fleet_whose_state_is_another_users() {
    if !rustix::process::geteuid().is_root() {
        return skip("it needs root, to be two users");
    }
    let world = fleet();
    as_user(&world, &["pause"]).succeeds();
    assert_has(
        &world.json(&["service", "install", "--print"])["problems"],
        "belongs to #4320, and it would run as root",
    );
    assert_has(world.refusal(&["restore", "any.tgz"]), "sudo -u '#4320' drover restore");
    std::os::unix::fs::chown(world.path("herdctl.yaml"), Some(4320), None).unwrap();
    assert_has(world.refusal(&["agent", "remove", "a", "-f"]), "sudo -u '#4320' drover agent");
}

#[test]
fn the_api_shows_the_unit() {
    let world = fleet();
    let (_supervisor, address, token) = world.start_web();
    let reply = http(&address, "GET /api/service", &[&format!("authorization: Bearer {token}")], "").json();
    assert_has(&reply["content"], "start --stop-timeout=3h");
    assert_lacks(reply, KEY);
}
