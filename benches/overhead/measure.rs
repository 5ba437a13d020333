//! Timing, sampling and reporting.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Milliseconds until the command has exited.
pub fn time(command: &mut Command) -> f64 {
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).status().unwrap();
    assert!(status.success(), "{command:?} failed");
    start.elapsed().as_secs_f64() * 1000.0
}

/// Takes each measure in turn, round after round, and returns their medians. The first round warms up.
pub fn interleaved<const N: usize>(rounds: usize, mut measures: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let samples: Vec<_> =
        (0..=rounds).map(|_| measures.each_mut().map(|measure| measure())).skip(1).collect();
    std::array::from_fn(|index| median(samples.iter().map(|round| round[index])))
}

pub fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Waits until the machine is idle, so that no measure pays for what the one before left running.
pub fn settle() {
    let busy = || {
        let ticks: Vec<u64> = fs::read_to_string("/proc/stat")
            .unwrap()
            .split_whitespace()
            .skip(1)
            .take(3)
            .map(|ticks| ticks.parse().unwrap())
            .collect();
        ticks.iter().sum::<u64>()
    };
    for _ in 0..25 {
        let before = busy();
        std::thread::sleep(Duration::from_millis(200));
        if busy() - before <= 3 {
            return;
        }
    }
}

/// A field of `/proc/PID/status`, such as `VmRSS` in KiB.
pub fn status(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok()).unwrap()
}

pub fn mebibytes(pid: u32, field: &str) -> f64 {
    status(pid, field) / 1024.0
}

/// In steps of 10 ms, but with the threads that have ended.
pub fn total_cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// Exact, but only for the threads that are alive.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanoseconds = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    threads.filter_map(nanoseconds).sum::<f64>() / 1e9
}

pub fn against(measure: &str, unit: &str, [ours, baseline]: [f64; 2], target: f64) {
    let ratio = ours / baseline;
    println!(
        "| {measure} | {ours:.1} {unit} | {baseline:.1} {unit} | {ratio:.2} | {target} | {} |",
        verdict(ratio, target)
    );
}

/// A figure that has no target, and explains one that has.
pub fn beside(measure: &str, unit: &str, [ours, baseline]: [f64; 2]) {
    println!("| {measure} | {ours:.1} {unit} | {baseline:.1} {unit} | {:.2} | | |", ours / baseline);
}

pub fn at_most(measure: &str, unit: &str, ours: f64, target: f64) {
    println!("| {measure} | {ours:.2} {unit} | | | {target} {unit} | {} |", verdict(ours, target));
}

pub fn figure(measure: &str, unit: &str, ours: f64) {
    println!("| {measure} | {ours:.0} {unit} | | | | |");
}

fn verdict(found: f64, target: f64) -> &'static str {
    if found <= target { "met" } else { "MISSED" }
}
