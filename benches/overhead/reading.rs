//! What it costs to look at a fleet: its status, its logs, its history and its large prompts.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::fleets::{NEVER, Served, fleet_of, with_history};
use crate::measure::{against, at_most, beside, cpu_seconds, interleaved, mebibytes, settle, time};
use crate::support::*;

const MIB: f64 = 1024.0 * 1024.0;

pub fn status_of_many() {
    let worlds = [10_000, 100].map(|agents| fleet_of(agents, NEVER));
    let [many, few] = worlds.each_ref().map(Served::start);
    settle();
    let first = [0, 1].map(|world| time(&mut worlds[world].command(&["status"])));
    beside("The first `status` after a start, with 10,000 agents against 100", "ms", first);
    let status = |world: usize| time(&mut worlds[world].command(&["status"]));
    let times = interleaved(101, [&mut || status(0), &mut || status(1)]);
    against("`status` with 10,000 agents against 100", "ms", times, 3.0);
    let times = interleaved(101, [&mut || many.time("GET /", ""), &mut || few.time("GET /", "")]);
    against("The home page, likewise", "ms", times, 3.0);
}

pub fn search() {
    let world = with_history(100_000);
    settle();
    for (what, flags) in [
        ("a word in 1 of 100", &["--search=w4711"][..]),
        ("a word in all", &["--search=checked"]),
        ("two words and a phrase", &["--search=checked w10 \"w17 w24\""]),
        ("a prefix", &["--search=w47*"]),
        ("a word in all, for one agent", &["--search=checked", "--agent=a7"]),
        (
            "a word in all, with a status and a time",
            &["--search=checked", "--status=completed", "--since=7d"],
        ),
    ] {
        let jobs = |flags: &[&str]| time(&mut world.command(&[&["jobs"], flags].concat()));
        let times = interleaved(41, [&mut || jobs(flags), &mut || jobs(&[])]);
        against(&format!("A search in 100,000 jobs, against `jobs`: {what}"), "ms", times, 5.0);
    }
}

pub fn idle_followers() {
    let mut world = World::new();
    world.agent("a", "").fake_claude("init; exec sleep 600");
    let _supervisor = world.start();
    let id = world.detach("a", "hi", &[]);
    for flags in [&["logs", "-f"][..], &["logs", "-f", "--job", &id]] {
        let followers: Vec<_> = (0..10).map(|_| world.spawn(flags)).collect();
        let used = || followers.iter().map(|follower| cpu_seconds(follower.pid())).sum::<f64>();
        std::thread::sleep(Duration::from_secs(10));
        let before = used();
        std::thread::sleep(Duration::from_secs(30));
        at_most(
            &format!("Ten idle `{}`: share of a core", flags[..flags.len().min(3)].join(" ")),
            "%",
            (used() - before) / 0.3,
            0.5,
        );
    }
}

/// Close to 4 MiB of drover's own source, as a prompt may hold it.
fn large_prompt() -> String {
    let script = "cd \"$0\"; for n in 1 2 3; do git ls-files '*.rs' | xargs cat; done";
    let source = Command::new("sh").args(["-c", script, env!("CARGO_MANIFEST_DIR")]).output().unwrap().stdout;
    let mut prompt = String::from_utf8(source).unwrap();
    prompt.truncate(prompt.floor_char_boundary((4 << 20) - 100));
    assert!(prompt.len() > 4_000_000);
    prompt
}

/// The most memory that the command has held, in MiB.
fn peak(command: &Command) -> f64 {
    let script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); \
                  print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", script]).arg(command.get_program()).args(command.get_args()).env_clear();
    python.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output =
        python.current_dir(command.get_current_dir().unwrap()).stderr(Stdio::inherit()).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap() / 1024.0
}

pub fn large_prompts() {
    let (world, body) = (fleet_of(1, NEVER), json!({"prompt": large_prompt()}).to_string());
    let served = Served::start(&world);
    (0..50).for_each(|_| _ = served.time("POST /api/agents/a0/trigger", &body));
    until("all have ended", || (world.json(&["jobs", "-Scompleted", "-l0"])["total"] == 50).then_some(()));
    let id = text(&world.json(&["jobs", "-l1"])["jobs"][0]["id"]).to_owned();
    drop(served);

    let served = Served::start(&world);
    for path in ["/", "/jobs?limit=50", "/jobs?search=drover", "/agents/a0", &format!("/jobs/{id}")] {
        served.time(&format!("GET {path}"), "");
    }
    let held = || mebibytes(served.supervisor.pid(), "VmHWM");
    at_most("50 prompts of 4 MiB: the supervisor's peak after the pages", "MiB", held(), 100.0);
    served.time("GET /api/jobs?limit=50", "");
    at_most("Likewise, after `/api/jobs` has sent them all", "MiB", held(), 100.0);
    for command in [&["jobs", "-l50"][..], &["jobs", "-l50", "--json"], &["status"], &["logs"]] {
        at_most(&format!("The peak of `{}`", command.join(" ")), "MiB", peak(&world.command(command)), 100.0);
    }
}

/// The MiB that a supervisor writes to disk for one job, which reports its usage at each turn.
fn written_for(prompt: &str, turns: u32) -> f64 {
    let mut world = World::new();
    world.write("work/turns", turns.to_string());
    world.agent("a", "runtime: cli").fake_claude(
        r#"cat >/dev/null; init
           for n in $(seq $(cat turns)); do
             echo '{"type":"assistant","message":{"id":"m'$n'","model":"claude-sonnet-4-5","usage":{"input_tokens":9,"output_tokens":9}}}'
             sleep 0.05
           done; result"#,
    );
    let served = Served::start(&world);
    let written = || {
        let io = fs::read_to_string(format!("/proc/{}/io", served.supervisor.pid())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse::<f64>().ok()).unwrap() / MIB
    };
    let before = written();
    served.time("POST /api/agents/a/trigger", &json!({"prompt": prompt}).to_string());
    until("it has ended", || (world.status("a")["lastJobStatus"] == "completed").then_some(()));
    written() - before
}

pub fn prompt_writes() {
    let prompt = large_prompt();
    let [large, small] =
        [prompt.as_str(), "hi"].map(|prompt| [100, 1].map(|turns| written_for(prompt, turns)));
    beside("Written for a job with a 4 MiB prompt: 100 turns against one", "MiB", large);
    beside("Likewise, with a small prompt", "MiB", small);
}
