//! Jobs on a cluster: one on a real Swarm, and a thousand at once on simulated workers.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::jobs::{PROMPT, trigger};
use crate::measure::{against, at_most, figure, interleaved, mebibytes, total_cpu_seconds};
use crate::simulated::{CALL_EVERY, Simulation};
use crate::support::*;

const JOBS: usize = 1000;
const AGENTS: usize = 50;

pub fn one_job() {
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let local = format!("placement: local, constraints: null, image: '{}'", image());
    world
        .agent("far", "docker: {constraints: [node.hostname==node2]}")
        .agent("near", &format!("docker: {{{local}}}"))
        .agent("far-bridged", "docker: {constraints: [node.hostname==node2], network: bridge}")
        .agent("near-bridged", &format!("docker: {{{local}, network: bridge}}"));
    let _supervisor = world.start();
    let run = |agent| trigger(&world, agent, PROMPT);
    let [far, near, far_bridged, near_bridged] = interleaved(
        31,
        [&mut || run("far"), &mut || run("near"), &mut || run("far-bridged"), &mut || run("near-bridged")],
    );
    against("Job on a cluster with no network, against a fresh local container", "ms", [far, near], 1.5);
    against("Job on a cluster on the bridge, likewise", "ms", [far_bridged, near_bridged], 1.5);
}

pub fn many_jobs() {
    // The real cluster only lends its network, since no worker dials the loopback.
    let Some(mut world) = World::on_cluster("sdk") else { return };
    let simulation = Simulation::start(&world.path("manager.sock"));
    world.set_cluster(&format!("manager: 'unix://{}'", world.path("manager.sock").display()));
    world.settings += &format!("\nlimits: {{max_jobs: {JOBS}}}");
    for number in 0..AGENTS {
        world.agent(
            &format!("a{number}"),
            &format!("instances: {{max_concurrent: {JOBS}}}\ndocker: {{image: 'agent@sha256:0'}}"),
        );
    }
    let supervisor = world.start();
    (0..JOBS).for_each(|number| drop(world.detach(&format!("a{}", number % AGENTS), PROMPT, &["--fresh"])));
    within(Duration::from_secs(600), "all run", || {
        (simulation.running.load(Ordering::Relaxed) == JOBS).then_some(())
    });

    let (start, cpu, calls) =
        (Instant::now(), total_cpu_seconds(supervisor.pid()), simulation.calls.load(Ordering::Relaxed));
    std::thread::sleep(6 * CALL_EVERY);
    let seconds = start.elapsed().as_secs_f64();
    let (cpu, calls) =
        (total_cpu_seconds(supervisor.pid()) - cpu, simulation.calls.load(Ordering::Relaxed) - calls);
    simulation.release.cancel();
    let jobs = within(Duration::from_secs(600), "all have ended", || {
        let is_idle = world.json(&["jobs", "--status=running", "--limit=1"])["jobs"].get(0).is_none();
        is_idle.then(|| world.jobs())
    });
    jobs.iter().for_each(|job| assert_ended(job, "completed", "success"));
    assert_eq!(jobs.len(), JOBS);
    at_most(
        "Peak memory with 1,000 jobs on simulated workers",
        "MiB",
        mebibytes(supervisor.pid(), "VmHWM"),
        300.0,
    );
    figure("Their calls to the model", "a second", calls as f64 / seconds);
    figure("The supervisor's CPU meanwhile", "% of a core", 100.0 * cpu / seconds);
}
