//! Submits jobs to a real Swarm while it cuts, kills and drains nodes, restarts the manager, kills the supervisor and
//! cancels. Then it proves that nothing was lost, repeated or left behind.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::support::{Running, Server, World, text, until, within};

const AGENTS: usize = 6;
const MOST_UNFINISHED: usize = 6;
const NODES: [&str; 3] = ["node1", "node2", "node3"];
const LEASE_SECONDS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    ShortCut,
    LongCut,
    NodeKill,
    Drain,
    ManagerRestart,
    SupervisorKill,
    Cancel,
}

struct Chaos {
    world: World,
    random: Rng,
    supervisor: Option<Running>,
    /// Each job's tool call asks it for the job's number.
    witness: Server,
    accepted: HashMap<String, usize>,
    /// Each job as it first looked once it had ended.
    outcomes: HashMap<String, Value>,
    /// The nodes that are harmed, each with the time of its repair.
    harmed: HashMap<&'static str, Instant>,
    harm: BTreeMap<Harm, usize>,
}

pub fn run(seed: u64, is_full: bool) {
    use Harm::*;
    let Some(world) = World::on_cluster("sdk") else { return };
    let ((jobs, jobs_for_each_harm), start) = (if is_full { (300, 4) } else { (14, 2) }, Instant::now());
    let (mut chaos, mut harms) = (Chaos::new(world, seed), Vec::new());
    while chaos.accepted.len() < jobs {
        (0..jobs_for_each_harm).for_each(|_| chaos.submit());
        if harms.is_empty() {
            harms = vec![ShortCut, LongCut, NodeKill, Drain, ManagerRestart, SupervisorKill, Cancel];
            chaos.random.shuffle(&mut harms);
        }
        chaos.harm(harms.pop().unwrap());
    }
    let outcomes = chaos.verify();
    println!(
        "cluster, seed {seed}: {} jobs accepted in {} s",
        chaos.accepted.len(),
        start.elapsed().as_secs()
    );
    println!("  harm done: {:?}\n  outcomes: {outcomes:?}", chaos.harm);
    println!(
        "  each job has one outcome, none ran twice, and no service, secret, container or volume is left"
    );
}

impl Chaos {
    fn new(mut world: World, seed: u64) -> Self {
        let witness = Server::new(|_, _| "");
        world.variables.remove("DROVER_FAULTS");
        world.set_lease(&format!("{LEASE_SECONDS}s")).settings += "\nlimits: {max_jobs: 4}";
        for number in 0..AGENTS {
            let runtime = ["sdk", "cli"][number % 2];
            let keys =
                format!("runtime: {runtime}\ndocker: {{constraints: [], egress: ['{}']}}", witness.address);
            world.agent(&format!("agent{number}"), &keys);
        }
        let (supervisor, random) = (Some(world.start()), Rng::with_seed(seed));
        let (accepted, outcomes, harmed, harm) = Default::default();
        Self { world, random, supervisor, witness, accepted, outcomes, harmed, harm }
    }

    fn submit(&mut self) {
        within(Duration::from_secs(300), "the queue has room", || {
            (self.unfinished().len() < MOST_UNFINISHED).then_some(())
        });
        let (number, agent) = (self.accepted.len(), format!("agent{}", self.random.usize(..AGENTS)));
        let (url, pause) = (self.witness.url(), 3.0 * self.random.f32());
        let prompt = format!(
            "RUN: curl -sf -d {number} {url}; setsid tail -f /dev/null >/dev/null 2>&1 & sleep {pause:.1}"
        );
        let flags: &[&str] = if self.random.bool() { &["--fresh"] } else { &[] };
        self.accepted.insert(self.world.detach(&agent, &prompt, flags), number);
        self.world.take_requests();
    }

    /// Harms a node that runs a job, if one does.
    fn harm(&mut self, harm: Harm) {
        let (swarm, unfinished) = (self.world.swarm(), self.unfinished());
        let busy = NODES[1..].iter().find(|node| unfinished.iter().any(|job| job["node"] == **node));
        let node = *busy.unwrap_or(&NODES[self.random.usize(1..3)]);
        let (node, seconds) = match harm {
            Harm::SupervisorKill => {
                self.supervisor = None;
                self.supervisor = Some(self.world.start());
                (None, 0)
            }
            Harm::Cancel => {
                unfinished.last().inspect(|job| drop(self.world.run(&["cancel", text(&job["id"])])));
                (None, 0)
            }
            Harm::ManagerRestart => (Some(NODES[0]), 1),
            Harm::ShortCut | Harm::Drain => (Some(node), 4),
            Harm::NodeKill => (Some(node), 2),
            // Some are long enough for Swarm to give the node up.
            Harm::LongCut => (Some(node), LEASE_SECONDS + self.random.u64(2..12)),
        };
        if let Some(node) = node {
            match harm {
                Harm::Drain => drop(swarm.docker(&["node", "update", "--availability=drain", node])),
                Harm::ShortCut | Harm::LongCut => swarm.script(&["cut", node]),
                _ => swarm.script(&["kill", node]),
            }
            self.harmed.insert(node, Instant::now() + Duration::from_secs(seconds));
        }
        *self.harm.entry(harm).or_default() += 1;
    }

    /// Also repairs the nodes whose time is up, and notes the outcomes of the newest jobs.
    fn unfinished(&mut self) -> Vec<Value> {
        // The manager comes first, since it repairs the others.
        for node in NODES {
            if self.harmed.get(node).is_some_and(|due| *due <= Instant::now())
                && (node == NODES[0] || !self.harmed.contains_key(NODES[0]))
            {
                self.harmed.remove(node);
                self.world.swarm().repair(node);
            }
        }
        let mut unfinished = Vec::new();
        for job in self.world.json(&["jobs", "--limit=40"])["jobs"].as_array().unwrap() {
            match job["exitReason"].is_null() {
                true => unfinished.push(job.clone()),
                false => drop(self.outcomes.entry(text(&job["id"]).into()).or_insert_with(|| job.clone())),
            }
        }
        std::thread::sleep(Duration::from_millis(200));
        unfinished
    }

    fn verify(&mut self) -> BTreeMap<String, usize> {
        within(Duration::from_secs(300), "every job has ended, and every node is repaired", || {
            (self.unfinished().is_empty() && self.harmed.is_empty()).then_some(())
        });
        self.world.until_nothing_is_on_swarm();
        let (swarm, label) = (self.world.swarm(), format!("--filter=label=test={}", self.world.label()));
        for node in NODES {
            swarm.restore(node);
            until("the node has no container, and no volume but that of the programs", || {
                let volumes = swarm.on(node, &["volume", "ls", "--quiet"]);
                (swarm.on(node, &["ps", "--all", "--quiet", &label]).is_empty()
                    && volumes.lines().all(|name| name.starts_with("drover-program-")))
                .then_some(())
            });
        }

        let (jobs, visits, mut outcomes) = (self.world.jobs(), self.witness.visits(), BTreeMap::new());
        assert_eq!(jobs.len(), self.accepted.len());
        for job in &jobs {
            let (id, log) = (text(&job["id"]), self.world.log(job));
            assert_eq!(self.outcomes.get(id).unwrap_or(job), job, "an outcome changed");
            let runs = visits.iter().filter(|visit| visit.body == self.accepted[id].to_string()).count();
            assert!(runs == 1 || runs == 0 && job["status"] != "completed", "ran {runs} times: {job}");
            assert!(log.iter().filter(|line| line["subtype"] == "init").count() <= 1, "{log:?}");
            let reason = text(&job["exitReason"]);
            // A manager that is away for longer than the lease fails a job that has not begun.
            assert!(
                ["success", "interrupted", "cancelled"].contains(&reason)
                    || job["transient"] == true && runs == 0,
                "{job:#}"
            );
            *outcomes.entry(reason.to_owned()).or_default() += 1;
        }
        assert!(outcomes.contains_key("success") && outcomes.contains_key("interrupted"), "{outcomes:?}");
        outcomes
    }
}
