//! Much output, and many jobs.

use std::fs;
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::measure::{against, at_most, mebibytes, settle, status, time};
use crate::support::*;

pub fn much_output() {
    let mut world = World::new();
    world.settings = "limits: {log_size: 2g}".into();
    let mut stream = BufWriter::new(fs::File::create(world.path("work/stream")).unwrap());
    let result =
        format!("{}{KEY}", "src/main.rs:12: a line of output, with \"quotes\" and ünïcode\n".repeat(30));
    let turn = |kind: &str, block| format!("{}\n", json!({"type": kind, "message": {"content": [block]}}));
    let lines = [
        turn("assistant", json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "grep -rn output src"}})),
        turn("user", json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": result})),
    ]
    .concat();
    (0..1_000_000_000 / lines.len()).for_each(|_| stream.write_all(lines.as_bytes()).unwrap());
    drop(stream);
    world.agent("a", "").fake_claude("init; head -c $(cat bytes) stream; echo; result");
    let supervisor = world.start();
    // Nobody reads this follower's stdout.
    let mut follower = world.command(&["logs", "-f"]).stdout(Stdio::piped()).spawn().unwrap();
    let run = |bytes: &str| {
        world.write("work/bytes", bytes);
        settle();
        let took = time(&mut world.command(&["trigger", "a", "--fresh", "--quiet", "-p", "hi"]));
        (took / 1000.0, mebibytes(supervisor.pid(), "VmHWM"))
    };
    let ((_, after_little), (ours, after_much)) = (run("10000000"), run("1000000000"));
    let jq = time(Command::new("jq").args(["-c", "."]).arg(world.path("work/stream"))) / 1000.0;
    follower.kill().and_then(|()| follower.wait()).unwrap();
    against("1 GB of output, against `jq -c .`", "s", [ours, jq], 1.0);
    against("Peak memory after 1 GB against 10 MB", "MiB", [after_much, after_little], 1.2);
}

pub fn many_jobs() {
    let mut world = World::new();
    world.agent("a", "instances: {max_concurrent: 4}").fake_claude("init; say hello; result");
    let supervisor = world.start();
    let pid = supervisor.pid();
    let after = |jobs: usize| {
        for _ in 0..jobs / 20 {
            let ids: Vec<_> = (0..20)
                .map(|_| {
                    world
                        .command(&["trigger", "a", "--fresh", "-q", "-p", "hi"])
                        .stdout(Stdio::null())
                        .spawn()
                        .unwrap()
                })
                .collect();
            ids.into_iter().for_each(|mut trigger| assert!(trigger.wait().unwrap().success()));
        }
        // Spare threads end after ten seconds.
        std::thread::sleep(std::time::Duration::from_secs(12));
        let tasks = world.json(&["status"])["fleet"]["tasks"].as_f64().unwrap();
        [
            mebibytes(pid, "RssAnon"),
            tasks,
            status(pid, "Threads"),
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64,
        ]
    };
    let (warm, end) = (after(4000), after(6000));
    against("Memory after 10,000 jobs against 4,000", "MiB", [end[0], warm[0]], 1.05);
    for (index, what) in [(1, "tasks"), (2, "threads"), (3, "descriptors")] {
        at_most(&format!("Growth in {what} over those jobs"), "", end[index] - warm[index], 0.0);
    }
}
