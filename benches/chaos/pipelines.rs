//! Starts runs of a three-stage pipeline while the API has outages, and kills, stops, reloads and cancels at random.
//! Then it proves that each step has exactly one job for each attempt, and that no run is left hanging.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{FIX, Running, World, answer, has_docker, kill, text, until, within};

const ATTEMPTS: usize = 4;
const MOST_UNFINISHED: usize = 6;
const MARK: &str = "RUN: echo $DROVER_JOB_ID >> ran-$UID";

struct Chaos {
    world: World,
    random: Rng,
    supervisor: Option<Running>,
    /// Each run, with the number of its items.
    runs: HashMap<String, usize>,
    cancelled: HashSet<String>,
    harm: BTreeMap<&'static str, usize>,
}

pub fn run(seed: u64, is_full: bool) {
    let (runs, kills) = if is_full { (200, 50) } else { (6, 2) };
    let start = Instant::now();
    let mut chaos = Chaos::new(seed);
    while chaos.runs.len() < runs || chaos.harm.get("supervisor kills").is_none_or(|done| *done < kills) {
        chaos.start_run();
        chaos.harm_something();
    }
    let (outcomes, retries) = chaos.verify();
    assert!(!is_full || outcomes.contains_key("transient"), "no job has met an outage");
    println!("pipelines, seed {seed}: {} runs in {} s", chaos.runs.len(), start.elapsed().as_secs());
    println!("  harm done: {:?}\n  outcomes: {outcomes:?}, with {retries} retries", chaos.harm);
    println!("  each step has one job for each attempt, each run has ended, and nothing is left");
}

impl Chaos {
    fn new(seed: u64) -> Self {
        let mut world = World::new();
        world.variables.remove("DROVER_FAULTS");
        world.variables.insert("CLAUDE_CODE_MAX_RETRIES", "0".into());
        (world.sandboxed, world.settings) = (has_docker(), "limits: {max_jobs: 4}".into());
        world.defaults = format!(
            "retry: {{attempts: {ATTEMPTS}, delay: 1s, on: [transient, interrupted]}}\ninstances: {{max_concurrent: 2}}"
        );
        let review = format!("{{agent: review, prompt: '{MARK}', on_failure: continue}}");
        world.pipeline(&[FIX, &review]).agent("fix", "runtime: cli\ndocker: {enabled: false}");
        let (supervisor, (runs, cancelled, harm)) = (Some(world.start()), Default::default());
        Self { world, random: Rng::with_seed(seed), supervisor, runs, cancelled, harm }
    }

    fn start_run(&mut self) {
        until("the queue has room", || (self.unfinished().len() < MOST_UNFINISHED).then_some(()));
        let findings: Vec<_> = (0..self.random.usize(1..4)).map(|_| self.script()).collect();
        let prompt = format!("{}\n{}", self.script(), answer(json!({"findings": findings})));
        self.runs.insert(self.world.detach("audit", &prompt, &["-S", "nightly", "--fresh"]), findings.len());
        self.world.take_requests();
    }

    /// A job's script. One in four meets an outage that ends some seconds from now.
    fn script(&mut self) -> String {
        let seconds = if self.random.u32(..4) == 0 { self.random.i64(1..20) } else { 0 };
        format!("{MARK}\nSTATUS: 529 {}", jiff::Timestamp::now().as_second() + seconds)
    }

    fn harm_something(&mut self) {
        let (roll, victim) = (self.random.u32(..100), self.random.usize(..1000));
        let pick = |among: Vec<String>| among.get(victim % among.len().max(1)).cloned();
        // At any moment of a job's life, and not only just after a run has begun.
        std::thread::sleep(Duration::from_millis(victim as u64));
        let done = match roll {
            ..28 => {
                self.supervisor = None;
                self.supervisor = Some(self.world.start());
                Some("supervisor kills")
            }
            28..33 => {
                self.world.json(&["stop", "--timeout=1"]);
                self.supervisor = Some(self.world.start());
                Some("stops")
            }
            33..38 => pick(self.world.claudes().iter().map(u32::to_string).collect()).map(|pid| {
                kill(pid.parse().unwrap(), Signal::KILL);
                "claude kills"
            }),
            38..43 => pick(self.unfinished()).map(|run| {
                let is_cancelled = self.world.run(&["cancel", "--run", &run]).code == Some(0);
                self.cancelled.extend(is_cancelled.then_some(run));
                "cancels"
            }),
            43..50 => {
                self.world.agent("review", &format!("max_turns: {}", 5 + victim)).json(&["reload"]);
                Some("reloads")
            }
            _ => None,
        };
        done.into_iter().for_each(|kind| *self.harm.entry(kind).or_default() += 1);
    }

    /// The run of each unfinished job.
    fn unfinished(&self) -> Vec<String> {
        let jobs = self.world.json(&["jobs", "--limit=200"])["jobs"].take();
        let unfinished = jobs.as_array().unwrap().iter().filter(|job| job["exitReason"].is_null());
        unfinished.map(|job| text(&job["runId"]).to_owned()).collect()
    }

    /// Returns how many jobs have ended in each way, and how many were retries.
    fn verify(&self) -> (BTreeMap<String, usize>, usize) {
        let all_ended =
            || Some(self.world.jobs()).filter(|jobs| jobs.iter().all(|job| !job["exitReason"].is_null()));
        let jobs = within(Duration::from_secs(300), "every job has ended", all_ended);
        self.world.json(&["stop"]);
        self.world.assert_nothing_left();

        assert!(jobs.iter().all(|job| self.runs.contains_key(text(&job["runId"]))));
        for (run, items) in &self.runs {
            let own: Vec<_> = jobs.iter().filter(|job| job["runId"] == **run).collect();
            verify_run(&own, *items, self.cancelled.contains(run));
            assert!(["completed", "failed", "cancelled"].contains(&text(&self.world.run_of(run)["status"])));
        }
        let files = std::fs::read_dir(self.world.path("work")).unwrap();
        let ran: String =
            files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok()).collect();
        let mut outcomes = BTreeMap::new();
        for job in &jobs {
            let launches = self.world.log(job).iter().filter(|line| line["subtype"] == "init").count();
            assert!(launches <= 1 && ran.matches(text(&job["id"])).count() <= 1, "it ran twice: {job}");
            assert!(launches == 1 || job["status"] != "completed", "it never ran: {job}");
            let outcome = if job["transient"] == true { "transient" } else { text(&job["exitReason"]) };
            *outcomes.entry(outcome.to_owned()).or_default() += 1;
        }
        let retries = jobs.iter().filter(|job| job["attempt"] != 1).count();
        assert!(outcomes.contains_key("success") && retries > 0, "{outcomes:?}");
        (outcomes, retries)
    }
}

/// `jobs` is oldest first.
fn verify_run(jobs: &[&Value], items: usize, was_cancelled: bool) {
    let mut steps: BTreeMap<_, Vec<&Value>> = BTreeMap::new();
    for job in jobs {
        steps.entry((job["stage"].as_u64().unwrap(), job["item"].as_u64())).or_default().push(job);
    }
    for attempts in steps.values() {
        for (index, job) in attempts.iter().enumerate() {
            let is_owed_retry =
                (job["transient"] == true || job["exitReason"] == "interrupted") && index + 1 < ATTEMPTS;
            assert_eq!(job["attempt"], index + 1, "{attempts:#?}");
            match attempts.get(index + 1) {
                Some(retry) => assert!(is_owed_retry && retry["parentId"] == job["id"], "{attempts:#?}"),
                None => assert!(!is_owed_retry || was_cancelled, "a retry is lost: {attempts:#?}"),
            }
        }
    }

    let has_output = steps[&(0, None)].last().unwrap()["status"] == "completed";
    let fixes = (0..items as u64).filter(|_| has_output).map(|item| (1, Some(item)));
    let mut expected: Vec<_> = [(0, None)].into_iter().chain(fixes).chain([(2, None)]).collect();
    if was_cancelled {
        expected.retain(|(stage, _)| steps.keys().any(|(reached, _)| reached >= stage));
    }
    assert_eq!(steps.into_keys().collect::<Vec<_>>(), expected, "{jobs:#?}");

    let time = |job: &Value, key: &str| text(&job[key]).parse::<jiff::Timestamp>().unwrap();
    for job in jobs {
        let mut before = jobs.iter().filter(|other| other["stage"].as_u64() < job["stage"].as_u64());
        assert!(
            before.all(|other| time(other, "finishedAt") <= time(job, "createdAt")),
            "too early: {jobs:#?}"
        );
    }
}
