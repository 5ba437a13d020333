//! Many agents, many schedules, and a long history.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use crate::measure::{
    against, at_most, cpu_seconds, interleaved, mebibytes, median, settle, time, total_cpu_seconds,
};
use crate::support::*;

fn fleet_of(agents: usize, schedule: &str) -> World {
    let mut world = World::new();
    world.fake_claude("init; result");
    let mut fleet = String::from("agents:\n");
    for number in 0..agents {
        world.write(
            &format!("agents/{number}.yaml"),
            format!("name: a{number}\nschedules: {{s: {{type: cron, cron: '{schedule}'}}}}\n"),
        );
        fleet += &format!("  - path: agents/{number}.yaml\n");
    }
    world.write("herdctl.yaml", fleet);
    world
}

/// Milliseconds until every agent has looked at its schedule, and until a reload is through, and MiB.
fn start_and_reload(world: &World) -> [f64; 3] {
    let start = Instant::now();
    let supervisor = world.start();
    let started = until_idle(&supervisor).duration_since(start);
    let (memory, start) = (mebibytes(supervisor.pid(), "VmRSS"), Instant::now());
    time(&mut world.command(&["reload"]));
    let reloaded = until_idle(&supervisor).duration_since(start);
    [started.as_secs_f64() * 1000.0, reloaded.as_secs_f64() * 1000.0, memory]
}

/// When it last did anything.
fn until_idle(supervisor: &Running) -> Instant {
    let (mut used, mut since) = (cpu_seconds(supervisor.pid()), Instant::now());
    while since.elapsed() < Duration::from_millis(300) {
        std::thread::sleep(Duration::from_millis(5));
        let now = cpu_seconds(supervisor.pid());
        if now > used + 0.0005 {
            (used, since) = (now, Instant::now());
        }
    }
    since
}

pub fn idle_agents() {
    let worlds = [10_000, 1000].map(|agents| fleet_of(agents, "0 0 29 2 *"));
    let rounds: Vec<_> = (0..11).map(|_| worlds.each_ref().map(start_and_reload)).collect();
    let medians = |figure: usize| [0, 1].map(|world| median(rounds.iter().map(|round| round[world][figure])));

    let supervisor = worlds[1].start();
    until_idle(&supervisor);
    let before = total_cpu_seconds(supervisor.pid());
    std::thread::sleep(Duration::from_secs(125));
    at_most("1,000 idle agents: memory", "MiB", mebibytes(supervisor.pid(), "VmRSS"), 40.0);
    at_most(
        "1,000 idle agents: share of a core, over two minutes",
        "%",
        (total_cpu_seconds(supervisor.pid()) - before) / 1.25,
        0.1,
    );
    against("10,000 agents against 1,000: start", "ms", medians(0), 12.0);
    against("10,000 agents against 1,000: reload", "ms", medians(1), 12.0);
    against("10,000 agents against 1,000: memory", "MiB", medians(2), 12.0);
}

pub fn due_together() {
    let due = Timestamp::from_second((Timestamp::now().as_second() + 70) / 60 * 60).unwrap();
    let mut world = fleet_of(1000, &due.strftime("%M %H * * *").to_string());
    world.variables.insert("TZ", "UTC".into());
    let _supervisor = world.start();
    let database = rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap();
    let queued = || database.query_row("SELECT count(*) FROM jobs", [], |row| row.get::<_, u32>(0)).unwrap();
    until("all are queued", || (queued() == 1000).then_some(()));
    at_most(
        "1,000 schedules due at once: all queued after",
        "s",
        Timestamp::now().duration_since(due).as_secs_f64(),
        1.0,
    );
}

/// Copies one real job's row, for twenty agents and over a hundred days.
fn with_history(jobs: u32) -> World {
    let world = fleet_of(20, "0 0 29 2 *");
    world.trigger("a0", "hi", &[]);
    let copies = format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {jobs} - 1)
         INSERT INTO jobs (id, agent, schedule, due_at, day, trigger_type, status, exit_reason, created_at, started_at, finished_at,
                           runtime, options, prompt, summary)
         SELECT 'job-2027-01-01-' || i, 'a' || (i % 20), 's', i, date('now', -(({jobs} - i) / 1000) || ' days'), 'schedule', status,
                exit_reason, created_at, started_at, finished_at, runtime, options, prompt, hex(zeroblob(200)) FROM n, jobs;
         INSERT INTO spending SELECT day, agent, 'claude-sonnet', 'api', 0, 1000, 100, count(*) * 0.01 FROM jobs GROUP BY day, agent"
    );
    rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap().execute_batch(&copies).unwrap();
    world
}

pub fn long_history() {
    let [long, short] = [100_000, 10].map(with_history);
    settle();
    for command in ["jobs", "status", "costs"] {
        let times = interleaved(
            101,
            [&mut || time(&mut long.command(&[command])), &mut || time(&mut short.command(&[command]))],
        );
        against(&format!("`{command}` with 100,000 jobs against 10"), "ms", times, 2.0);
    }
}

/// From just before the first job's `claude` gives its result, until another process can read the whole stage.
pub fn wide_stage() {
    let mut world = World::new();
    let findings: Vec<_> = (0..1000)
        .map(|line| json!({"file": "src/main.rs", "line": line, "problem": "x".repeat(200)}))
        .collect();
    let result = json!({"type": "result", "subtype": "success", "result": "", "structured_output": {"findings": findings}});
    world.write("work/result", format!("{result}\n"));
    world.pipeline(&["{agent: fix, for_each: findings, max: 1000}"]).fake_claude(
        "init; [[ $* == *json-schema* ]] || exec sleep 600; until [ -e released ]; do sleep 0.005; done; cat result",
    );
    let _supervisor = world.start();
    let measure = |_| {
        let run = world.detach_pipeline(&[]);
        until("it has begun", || world.job(&run)["sessionId"].as_str().map(drop));
        let start = Instant::now();
        world.release();
        until("the stage is queued", || {
            (world.json(&["jobs", "--run", &run, "--limit=0"])["total"] == 1001).then_some(())
        });
        let took = start.elapsed().as_secs_f64();
        std::fs::remove_file(world.path("work/released")).unwrap();
        world.json(&["cancel", "--run", "--force", &run]);
        took
    };
    at_most("A stage of 1,000 items is queued", "s", median((0..11).map(measure)), 1.0);
}
