//! Submits jobs to 20 agents while it kills the supervisor, `claude` and containers, cancels and
//! reloads at random. Then it proves that nothing was lost, repeated or left behind.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Running, World, docker, has_docker, kill, text, until, within};

const AGENTS: usize = 20;
const MOST_UNFINISHED: usize = 10;

struct Chaos {
    world: World,
    random: Rng,
    supervisor: Option<Running>,
    /// Each accepted job's number, which its tool call appends to a file.
    accepted: HashMap<String, usize>,
    /// Each job as it first looked once it had ended.
    outcomes: HashMap<String, Value>,
    harm: BTreeMap<&'static str, usize>,
}

pub fn run(seed: u64, is_full: bool) {
    let (jobs, kills) = if is_full { (1000, 100) } else { (40, 4) };
    let start = Instant::now();
    let mut chaos = Chaos::new(seed);
    while chaos.accepted.len() < jobs || chaos.harm.get("supervisor kills").is_none_or(|done| *done < kills) {
        chaos.submit();
        chaos.harm_something();
    }
    let outcomes = chaos.verify();
    println!("kills, seed {seed}: {} jobs accepted in {} s", chaos.accepted.len(), start.elapsed().as_secs());
    println!("  harm done: {:?}\n  outcomes: {outcomes:?}", chaos.harm);
    println!("  each job has one outcome, none ran twice, and no process or container is left");
}

impl Chaos {
    fn new(seed: u64) -> Self {
        let mut world = World::new();
        world.variables.remove("DROVER_FAULTS");
        (world.sandboxed, world.settings) = (has_docker(), "limits: {max_jobs: 4}".into());
        let (accepted, outcomes, harm) = Default::default();
        let mut chaos =
            Self { world, random: Rng::with_seed(seed), supervisor: None, accepted, outcomes, harm };
        (0..AGENTS).for_each(|number| chaos.write_agent(number));
        chaos.supervisor = Some(chaos.world.start());
        chaos
    }

    /// Half use each runtime. Two in five use Docker, and half of those reuse their containers.
    fn write_agent(&mut self, number: usize) {
        let (runtime, sandboxed) = (["sdk", "cli"][number % 2], self.world.sandboxed && number % 5 < 2);
        let ephemeral = number % 5 != 1;
        let keys = format!(
            "runtime: {runtime}\ndocker: {{enabled: {sandboxed}, ephemeral: {ephemeral}}}\nmax_turns: {}",
            self.random.u32(5..99)
        );
        self.world.agent(&format!("agent{number}"), &keys);
    }

    fn submit(&mut self) {
        until("the queue has room", || (self.unfinished().len() < MOST_UNFINISHED).then_some(()));
        let (number, agent) = (self.accepted.len(), format!("agent{}", self.random.usize(..AGENTS)));
        let pause = self.random.f32();
        let prompt = format!(
            "RUN: echo {number} >> ran-$UID; setsid tail -f /dev/null >/dev/null 2>&1 & sleep {pause:.1}"
        );
        let flags: &[&str] = if self.random.bool() { &["--fresh"] } else { &[] };
        self.accepted.insert(self.world.detach(&agent, &prompt, flags), number);
        self.world.take_requests();
    }

    fn harm_something(&mut self) {
        let (roll, victim) = (self.random.u32(..100), self.random.usize(..1000));
        let pick = |among: Vec<String>| among.get(victim % among.len().max(1)).cloned();
        let done = match roll {
            ..11 => {
                // At any moment of a job's launch, and not only just after an answer.
                std::thread::sleep(Duration::from_millis(victim as u64 / 2));
                self.supervisor = None;
                self.supervisor = Some(self.world.start());
                Some("supervisor kills")
            }
            11..17 => pick(self.world.claudes().iter().map(u32::to_string).collect()).map(|pid| {
                kill(pid.parse().unwrap(), Signal::KILL);
                "claude kills"
            }),
            17..23 => {
                pick(self.world.containers(false)).map(|id| docker(&["kill", &id])).map(|_| "container kills")
            }
            23..31 => pick(self.unfinished()).map(|id| self.world.run(&["cancel", &id])).map(|_| "cancels"),
            31..39 => {
                self.write_agent(victim % AGENTS);
                self.world.json(&["reload"]);
                Some("reloads")
            }
            _ => None,
        };
        done.into_iter().for_each(|kind| *self.harm.entry(kind).or_default() += 1);
    }

    /// Also notes the outcomes of the newest jobs.
    fn unfinished(&mut self) -> Vec<String> {
        let mut unfinished = Vec::new();
        for job in self.world.json(&["jobs", "--limit=40"])["jobs"].as_array().unwrap() {
            match text(&job["id"]).to_owned() {
                id if job["exitReason"].is_null() => unfinished.push(id),
                id => drop(self.outcomes.entry(id).or_insert_with(|| job.clone())),
            }
        }
        unfinished
    }

    fn verify(&mut self) -> BTreeMap<String, usize> {
        let all_ended =
            || Some(self.world.jobs()).filter(|jobs| jobs.iter().all(|job| !job["exitReason"].is_null()));
        let jobs = within(Duration::from_secs(300), "every job has ended", all_ended);
        self.world.json(&["stop"]);
        self.world.assert_nothing_left();

        let files = std::fs::read_dir(self.world.path("work")).unwrap();
        let ran: String =
            files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok()).collect();
        assert_eq!(jobs.len(), self.accepted.len());
        let mut outcomes = BTreeMap::new();
        for job in &jobs {
            let (id, log) = (text(&job["id"]), self.world.log(job));
            assert_eq!(self.outcomes.get(id).unwrap_or(job), job, "an outcome changed");
            let runs = ran.lines().filter(|line| line.parse() == Ok(self.accepted[id])).count();
            assert!(
                runs == 1 || runs == 0 && job["status"] != "completed",
                "ran {runs} times: {job} {log:?}"
            );
            let launches = log.iter().filter(|line| line["subtype"] == "init").count();
            let ends = log.iter().filter(|line| line["subtype"] == "end" || line["type"] == "error").count();
            assert!(launches <= 1 && ends <= 1, "{log:?}");
            *outcomes.entry(text(&job["exitReason"]).to_owned()).or_default() += 1;
        }
        assert!(outcomes.contains_key("success") && outcomes.contains_key("interrupted"), "{outcomes:?}");
        outcomes
    }
}
