//! Many agents, many schedules, and a long history.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use crate::fleets::{NEVER, Served, fleet_of, run_sql, with_history};
use crate::measure::{
    against, at_most, beside, cpu_seconds, interleaved, mebibytes, median, settle, time, total_cpu_seconds,
};
use crate::support::*;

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
    let worlds = [10_000, 1000].map(|agents| fleet_of(agents, NEVER));
    let rounds: Vec<_> = (0..11).map(|_| worlds.each_ref().map(start_and_reload)).collect();
    let medians = |figure: usize| [0, 1].map(|world| median(rounds.iter().map(|round| round[world][figure])));

    let supervisor = worlds[1].start();
    until_idle(&supervisor);
    let before = total_cpu_seconds(supervisor.pid());
    std::thread::sleep(Duration::from_secs(125));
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

pub fn memory_in_use() {
    for (agents, name, target) in [(1000, "1,000", 35.0), (10_000, "10,000", 120.0)] {
        let world = fleet_of(agents, NEVER);
        let served = Served::start(&world);
        let held = || {
            until_idle(&served.supervisor);
            // The supervisor gives freed memory back in this time.
            std::thread::sleep(Duration::from_secs(5));
            mebibytes(served.supervisor.pid(), "VmRSS")
        };
        at_most(&format!("{name} idle agents: memory after the start"), "MiB", held(), target);
        served.put_to_use(&world);
        at_most(
            &format!("{name} idle agents: memory after commands, pages and reloads"),
            "MiB",
            held(),
            target,
        );
        let parts = ["RssAnon", "RssFile"].map(|field| mebibytes(served.supervisor.pid(), field));
        beside("Of that, anonymous against mapped from files", "MiB", parts);
        let peak = ["VmHWM", "VmRSS"].map(|field| mebibytes(served.supervisor.pid(), field));
        beside("The peak on the way, against that", "MiB", peak);
    }
}

/// An agent whose one slot is taken, with so many jobs behind it.
fn with_queue(waiting: u32) -> (World, Served) {
    let mut world = World::new();
    world.settings = "limits: {queue: 20000}".into();
    world.agent("a", "").fake_claude("init; [ -e hang ] && exec sleep 600; result");
    world.trigger("a", "hi", &[]);
    world.write("work/hang", "");
    let copies = format!(
        "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {waiting})
         INSERT INTO jobs (id, agent, trigger_type, status, created_at, runtime, options, prompt_start)
         SELECT 'job-2027-01-01-' || i, agent, trigger_type, 'pending', created_at, runtime, options, prompt_start FROM n, jobs;
         INSERT INTO prompts SELECT seq, text FROM jobs, prompts WHERE seq > 1"
    );
    run_sql(&world, &copies);
    let served = Served::start(&world);
    until_idle(&served.supervisor);
    (world, served)
}

pub fn long_queue() {
    let [long, none] = [10_000, 0].map(with_queue);
    let trigger =
        |(world, _): &(World, Served)| time(&mut world.command(&["trigger", "a", "-d", "-p", "hi"]));
    let times = interleaved(41, [&mut || trigger(&long), &mut || trigger(&none)]);
    against("`trigger -d` with 10,000 jobs waiting, against none", "ms", times, 1.2);
    // The supervisor looks at its queue after it has answered, which only the next submit would feel.
    let burst = |(_, served): &(World, Served)| {
        (0..5).map(|_| served.time("POST /api/agents/a/trigger", "")).sum::<f64>() / 5.0
    };
    let times = interleaved(21, [&mut || burst(&long), &mut || burst(&none)]);
    against("One of five submits in a row through the API, likewise", "ms", times, 1.2);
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
