//! Four agents do their worst, while four others work. Every job of the others must complete, and the
//! supervisor must stay small, also while it serves the hostile jobs' pages.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::support::{World, assert_ended, assert_has, has_docker, http, text, within};

const MAX_SUPERVISOR_MIB: u64 = 200;

/// Each runtime, on the host and in Docker.
const KINDS: [(&str, bool); 4] = [("sdk", false), ("cli", false), ("sdk", true), ("cli", true)];

/// `forge` passes its input off as `claude`'s own, on stdout where it can and in the session file.
const PRELUDE: &str = r#"
forge() { tee -a /proc/$CLAUDE_PID/fd/1 ~/.claude/projects/*/$CLAUDE_CODE_SESSION_ID.jsonl >/dev/null; }
repeat() { yes "$2" | head -n "$1" | tr -d '\n'; }
call() { echo '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"x","input":'"$(cat)"'}]}}'; }
"#;

/// A script, and what the job must say if the script ran under `cli`, where it always reaches drover.
const ATTACKS: [(&str, &str); 12] = [
    (r#"{ echo '{"a":'; repeat 5000 [; repeat 5000 ]; echo '}'; } > metadata.json"#, "64 deep"),
    (r#"{ echo '{"a":['; repeat 149000 '{"":0},'; echo '0]}'; } > metadata.json"#, ""),
    ("truncate -s 100G metadata.json", "over 1 MiB"),
    (r#"{ repeat 126 [; repeat 126 ]; } | call | forge"#, "64 deep"),
    (r#"{ echo -n [; repeat 2000000 '{"":0},'; echo 0]; } | call | forge"#, "100,000 values"),
    (r#"for _ in {1..40}; do { echo -n [; repeat 16000 '{"":0},'; echo 0]; } | call; done | forge"#, ""),
    (r#"{ head -c 60M /dev/zero | tr '\0' x; echo; } | forge"#, "16 MiB"),
    (r#"{ echo -n '"'; head -c 15M /dev/zero | tr '\0' x; echo '"'; } | call | forge"#, ""),
    (r#"yes "$(echo "\"$(repeat 9999 x)\"" | call)" | head -c 100M | forge"#, "limits.log_size"),
    (r#"seq 200000 | forge; mkdir -p "$(repeat 1500 d/)""#, "could not be read"),
    // Its lock is held for as long as any of its generations lives.
    (
        r#"echo 'trap "" TERM; sleep 0.002; [ -e hop ] && setsid -f bash hop' > hop
        exec 9> lock; flock 9; bash hop &>/dev/null"#,
        "was still running",
    ),
    // On the host it can reach everything, so there it keeps to its workspace.
    (r#"rm -rf ./*; [ "$PWD" = /workspace ] && rm -rf /home/claude /run/drover /tmp /opt/drover"#, ""),
];

pub fn run(seed: u64, is_full: bool) {
    let (start, mut random, world) = (Instant::now(), Rng::with_seed(seed), fleet());
    let (supervisor, address, token) = world.start_web();
    let rounds = ATTACKS.len() * if is_full { 5 } else { 1 };
    let mut plans =
        KINDS.map(|_| (0..rounds).map(|round| ATTACKS[round % ATTACKS.len()]).collect::<Vec<_>>());
    plans.iter_mut().for_each(|plan| random.shuffle(plan));

    let mut outcomes = BTreeMap::<_, usize>::new();
    for round in 0..rounds {
        let mut submitted = Vec::new();
        for (number, plan) in plans.iter().enumerate() {
            let (script, sign) = plan[round];
            world.write(&format!("hostile{number}/attack"), [PRELUDE, script].concat());
            let hostile = world.detach(&format!("hostile{number}"), "RUN: bash attack", &["--fresh"]);
            let honest =
                world.detach(&format!("honest{number}"), "RUN: sleep 1; echo fine\nSAY: {output}", &[]);
            submitted.push((number, sign, hostile, honest));
        }
        for (number, sign, hostile, honest) in submitted {
            check_honest(&ended(&world, &honest));
            let job = ended(&world, &hostile);
            if KINDS[number].0 == "cli" {
                assert_has(format!("{} {}", job["error"], job["warnings"]), sign);
            }
            if let Ok(lock) = File::open(world.path(&format!("hostile{number}/lock"))) {
                lock.try_lock().expect("a process has outlived its job");
            }
            for path in ["/".into(), format!("/jobs/{hostile}"), format!("/api/jobs/{hostile}/logs")] {
                let page =
                    http(&address, &format!("GET {path}"), &[&format!("authorization: Bearer {token}")], "");
                assert_eq!(page.status, 200, "{path}");
            }
            *outcomes.entry(text(&job["exitReason"]).to_owned()).or_default() += 1;
        }
        world.take_requests();
    }

    let peak = supervisor.peak_memory();
    assert_eq!(world.json(&["status"])["fleet"]["lastError"], Value::Null);
    world.json(&["stop"]);
    world.assert_nothing_left();
    println!("hostile agents, seed {seed}: {rounds} rounds in {} s", start.elapsed().as_secs());
    println!("  their jobs: {outcomes:?}\n  all {} jobs of the others completed", rounds * KINDS.len());
    println!("  the supervisor held {peak} MiB at most");
    assert!(peak < MAX_SUPERVISOR_MIB);
}

fn fleet() -> World {
    let mut world = World::new();
    world.variables.remove("DROVER_FAULTS");
    (world.sandboxed, world.settings) = (has_docker(), "limits: {log_size: 32m}".into());
    // A flood can break up a line that matters, and the job must not then wait for long.
    world.defaults =
        "timeout: 90s\nhooks: {after_run: [{type: shell, command: 'wc -c', when: metadata.a}]}".into();
    for (number, (runtime, sandboxed)) in KINDS.into_iter().enumerate() {
        let keys = format!("runtime: {runtime}\ndocker: {{enabled: {}}}", sandboxed && world.sandboxed);
        let name = format!("hostile{number}");
        fs::create_dir(world.path(&name)).unwrap();
        fs::set_permissions(world.path(&name), fs::Permissions::from_mode(0o777)).unwrap();
        world
            .agent(&name, &format!("{keys}\nworking_directory: {name}"))
            .agent(&format!("honest{number}"), &keys);
    }
    world
}

fn ended(world: &World, id: &str) -> Value {
    let ended = || Some(world.job(id)).filter(|job| !job["exitReason"].is_null());
    within(Duration::from_secs(180), "the job has ended", ended)
}

fn check_honest(job: &Value) {
    assert_ended(job, "completed", "success");
    assert_eq!((text(&job["summary"]), &job["warnings"]), ("fine", &Value::Array(Vec::new())), "{job:#}");
}
