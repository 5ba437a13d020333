//! One job, through drover and without it.

use std::process::{Command, Stdio};

use crate::measure::{against, beside, interleaved, settle, time};
use crate::support::*;

const ROUNDS: usize = 61;
pub const PROMPT: &str = "SAY: hi";

fn bare(world: &World, prompt: &str) -> f64 {
    let mut claude = Command::new(&world.variables["DROVER_CLAUDE"]);
    claude
        .args(["-p", prompt])
        .current_dir(world.path("work"))
        .env_clear()
        .envs(&world.variables)
        .stdin(Stdio::null());
    settle();
    time(&mut claude)
}

pub fn trigger(world: &World, agent: &str, prompt: &str) -> f64 {
    settle();
    time(&mut world.command(&["trigger", agent, "--fresh", "-p", prompt]))
}

pub fn on_the_host() {
    let [mut alone, mut supervised] = [(); 2].map(|()| World::new());
    for world in [&mut alone, &mut supervised] {
        world.agent("sdk", "").agent("cli", "runtime: cli").agent("ready", "standby: true");
    }
    let _supervisor = supervised.start();
    let [bare, sdk, cli, sdk_alone, cli_alone, ready] = interleaved(
        ROUNDS,
        [
            &mut || bare(&alone, PROMPT),
            &mut || trigger(&supervised, "sdk", PROMPT),
            &mut || trigger(&supervised, "cli", PROMPT),
            &mut || trigger(&alone, "sdk", PROMPT),
            &mut || trigger(&alone, "cli", PROMPT),
            &mut || trigger(&supervised, "ready", PROMPT),
        ],
    );
    against("Host job, sdk", "ms", [sdk, bare], 1.1);
    against("Host job, cli", "ms", [cli, bare], 1.1);
    against("Host job, sdk, no supervisor", "ms", [sdk_alone, bare], 1.1);
    against("Host job, cli, no supervisor", "ms", [cli_alone, bare], 1.1);
    against("Host job with `standby`", "ms", [ready, bare], 0.5);
}

pub fn in_containers() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world
        .agent("closed", "docker: {ephemeral: false, network: none}")
        .agent("reused", "docker: {ephemeral: false, network: bridge}")
        .agent("ready", "standby: true\ndocker: {ephemeral: false, network: bridge}")
        .agent("fresh", "docker: {network: none}")
        .agent("bridged", "docker: {network: bridge}");
    let _supervisor = world.start();
    let plain = plain_container(&world);
    let [bare, closed, reused, ready, fresh, bridged, empty, empty_bridged, inside] = interleaved(
        ROUNDS,
        [
            &mut || bare(&world, PROMPT),
            &mut || trigger(&world, "closed", PROMPT),
            &mut || trigger(&world, "reused", PROMPT),
            &mut || trigger(&world, "ready", PROMPT),
            &mut || trigger(&world, "fresh", PROMPT),
            &mut || trigger(&world, "bridged", PROMPT),
            &mut || empty_run(&world, "none"),
            &mut || empty_run(&world, "bridge"),
            &mut || timed_inside(&plain, PROMPT),
        ],
    );
    against("Reused container with no network", "ms", [closed, bare], 1.25);
    against("Reused container on the bridge", "ms", [reused, bare], 1.25);
    against("Reused container with `standby`", "ms", [ready, bare], 0.5);
    against(
        "Fresh container with no network, against an empty one and `claude`",
        "ms",
        [fresh, empty + bare],
        1.0,
    );
    against("Fresh container on the bridge, likewise", "ms", [bridged, empty_bridged + bare], 1.0);
    beside("`claude` alone, timed inside a container", "ms", [inside, bare]);
}

pub fn with_many_tool_calls() {
    let Some(mut world) = World::of("sdk", true) else { return };
    world
        .agent("host", "docker: {enabled: false}")
        .agent("reused", "docker: {ephemeral: false, network: bridge}")
        .agent("fresh", "docker: {network: bridge}");
    // `claude` runs a guard for `rm` with each command, as it does in a container, unless its home is in /tmp.
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    world.variables.insert("HOME", home.path().display().to_string());
    let (_supervisor, plain) = (world.start(), plain_container(&world));
    let prompt = "RUN: true\n".repeat(50) + PROMPT;
    let whole = |taken| {
        assert_eq!(world.take_requests().len(), 51);
        taken
    };
    let [host, reused, fresh, bare, inside] = interleaved(
        21,
        [
            &mut || whole(trigger(&world, "host", &prompt)),
            &mut || whole(trigger(&world, "reused", &prompt)),
            &mut || whole(trigger(&world, "fresh", &prompt)),
            &mut || whole(bare(&world, &prompt)),
            &mut || whole(timed_inside(&plain, &prompt)),
        ],
    );
    against("50 tool calls in a reused container, against the host", "ms", [reused, host], 1.1);
    against("50 tool calls in a fresh container, against the host", "ms", [fresh, host], 1.1);
    beside("50 tool calls by `claude` alone, timed inside a container", "ms", [inside, bare]);
}

fn empty_run(world: &World, network: &str) -> f64 {
    let options = [format!("--label=test={}", world.label()), format!("--network={network}")];
    settle();
    time(Command::new("docker").args(["run", "--rm"]).args(options).args([image(), "true"]))
}

fn timed_inside(container: &str, prompt: &str) -> f64 {
    settle();
    let script = format!("TIMEFORMAT=%R; time claude -p '{prompt}' </dev/null >/dev/null");
    let said =
        Command::new("docker").args(["exec", container, "bash", "-ec", &script]).output().unwrap().stderr;
    String::from_utf8(said).unwrap().trim().parse::<f64>().unwrap() * 1000.0
}

/// Starts an idle container without drover. It is on the host's network, the cheapest way to the scripted model.
fn plain_container(world: &World) -> String {
    let limits = "--init --read-only --cap-drop=ALL --security-opt=no-new-privileges --memory=2g --memory-swap=2g --pids-limit=1024 \
                  --user=65532:65532 --network=host --tmpfs=/tmp --tmpfs=/home/claude:exec,uid=65532 --env=HOME=/home/claude --workdir=/workspace";
    let variables = ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"];
    let started = Command::new("docker")
        .args(["run", "--rm", "--detach", &format!("--label=test={}", world.label())])
        .args(limits.split_whitespace())
        .args(variables.map(|name| format!("--env={name}={}", world.variables[name])))
        .arg(format!("--volume={}:/workspace", world.path("work").display()))
        .arg(format!("--volume={}:/usr/local/bin/claude:ro", world.variables["DROVER_CLAUDE"]))
        .args([image(), "sleep", "3600"])
        .output()
        .unwrap();
    String::from_utf8(started.stdout).unwrap().trim().to_owned()
}
