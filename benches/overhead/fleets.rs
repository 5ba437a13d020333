//! The fleets and histories that several benchmarks start from.

use std::time::Instant;

use crate::measure::time;
use crate::support::*;

/// A schedule that does not come due.
pub const NEVER: &str = "0 0 29 2 *";

/// A supervisor with its dashboard.
pub struct Served {
    pub supervisor: Running,
    address: String,
    bearer: String,
}

pub fn fleet_of(agents: usize, schedule: &str) -> World {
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

pub fn run_sql(world: &World, sql: &str) {
    let database = rusqlite::Connection::open(world.path(".herdctl/drover.db")).unwrap();
    // The index of words asks for it, and these texts hold nothing that it would remove.
    let same = |call: &mut rusqlite::functions::Context| call.get::<Option<String>>(0);
    database.create_scalar_function("visible", 1, Default::default(), same).unwrap();
    database.execute_batch(sql).unwrap();
}

/// Copies one real job's row, for twenty agents and over a hundred days. Each answer has `checked` and 40 of 5,000
/// other words.
pub fn with_history(jobs: u32) -> World {
    let world = fleet_of(20, NEVER);
    world.trigger("a0", "hi", &[]);
    let answer: String =
        (1..=40).map(|place| format!(" || ' w' || (i * {} % 5000)", place * 7 + 3)).collect();
    let copies = format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {jobs} - 1)
         INSERT INTO jobs (id, agent, schedule, due_at, day, trigger_type, status, exit_reason, created_at, started_at, finished_at,
                           runtime, options, prompt_start, summary)
         SELECT 'job-2027-01-01-' || i, 'a' || (i % 20), 's', i, date('now', -(({jobs} - i) / 1000) || ' days'), 'schedule', status,
                exit_reason, created_at, started_at, finished_at, runtime, options, prompt_start, 'checked' {answer} FROM n, jobs;
         INSERT INTO prompts SELECT seq, text FROM jobs, prompts WHERE seq > 1;
         INSERT INTO spending SELECT day, agent, 'claude-sonnet', 'api', 0, 1000, 100, count(*) * 0.01 FROM jobs GROUP BY day, agent"
    );
    run_sql(&world, &copies);
    world
}

impl Served {
    pub fn start(world: &World) -> Self {
        let (supervisor, address, token) = world.start_web();
        Self { supervisor, address, bearer: format!("authorization: Bearer {token}") }
    }

    /// Milliseconds until the whole reply is in.
    pub fn time(&self, request: &str, body: &str) -> f64 {
        let start = Instant::now();
        let reply = http(&self.address, request, &[&self.bearer], body);
        assert!(reply.status < 300, "{request}: {}", reply.status);
        start.elapsed().as_secs_f64() * 1000.0
    }

    /// Does what a person and a scraper do in a day.
    pub fn put_to_use(&self, world: &World) {
        let commands = [&["status"][..], &["status", "--json"], &["status", "a0"], &["jobs"], &["reload"]];
        for _ in 0..3 {
            commands.iter().for_each(|command| _ = time(&mut world.command(command)));
            for path in ["/", "/jobs", "/agents/a0", "/api/status", "/metrics"] {
                self.time(&format!("GET {path}"), "");
            }
        }
    }
}
