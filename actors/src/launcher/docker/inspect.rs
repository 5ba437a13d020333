//! Ends what a job left in its container, and reads what it used.
//!
//! The cgroup's own counters are read, because the engine's `OOMKilled` is not set for an
//! exec and it reports nothing about the pids limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bollard::Docker;
use bollard::query_parameters::StatsOptions;
use drover_config::Docker as Spec;
use futures_util::StreamExt;

use super::exec;
use crate::actor::Task;
use crate::process::Leftovers;

/// A script that kills all the job's processes, and fails unless they are gone. It uses only builtins, since the
/// job may have used up every pid.
const END_ALL: &str = r#"
for process in /proc/[0-9]*; do
    [ "${process#/proc/}" != $$ ] && kill -0 "${process#/proc/}" && read -r _ _ state _ < $process/stat &&
        [ "$state" != Z ] && read -r name < $process/comm && ((named++ < 20)) && echo "leftover $name"
done 2>/dev/null
for ((round = 0, left = 1; left && round < 300; round++)); do
    kill -KILL -1; left=0
    for process in /proc/[0-9]*; do
        [ "${process#/proc/}" != $$ ] && kill -0 "${process#/proc/}" && left=1
    done
    ((left)) && read -rt 0.01
done 2>/dev/null"#;

/// A script that prints the counters. Each pair is the file under cgroup v2, and under v1.
const READ_COUNTERS: &str = r#"
cd /sys/fs/cgroup
for file in memory.peak memory/memory.max_usage_in_bytes memory.events memory/memory.oom_control \
            pids.events pids/pids.events cpu.stat cpu/cpu.stat; do
    [ -r $file ] && while read -r line; do echo "${file#*/} $line"; done < $file
done
exit $left"#;

pub(super) struct Inspection {
    pub counters: Counters,
    pub leftovers: Option<Leftovers>,
}

/// A cgroup's counters, over the container's life.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counters {
    pub peak_memory: Option<u64>,
    pub oom_kills: u64,
    pub refused_forks: u64,
    pub throttled_periods: u64,
}

/// Samples a container's memory about once a second, for where the kernel's own peak will not do.
pub(super) struct Sampler {
    highest: Arc<AtomicU64>,
    _task: Task,
}

impl Sampler {
    pub fn start(api: Docker, container: String) -> Self {
        let highest = Arc::<AtomicU64>::default();
        let seen = highest.clone();
        let _task = Task::spawn(async move {
            let mut samples = api.stats(&container, Some(StatsOptions { stream: true, one_shot: false }));
            while let Some(Ok(sample)) = samples.next().await {
                seen.fetch_max(
                    sample.memory_stats.and_then(|memory| memory.usage).unwrap_or(0),
                    Ordering::Relaxed,
                );
            }
        });
        Self { highest, _task }
    }

    pub fn highest(self) -> Option<u64> {
        Some(self.highest.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0)
    }
}

/// Whether the container has a pid namespace of its own. Otherwise `kill -1` would reach other processes too.
pub(super) fn sees_only_itself(spec: &Spec) -> bool {
    !spec.host_config.contains_key("PidMode")
}

/// Cleans the container after a job. `None` if it cannot answer, or if some process would not go.
pub(super) async fn kill_leftovers_and_read_counters(
    api: &Docker,
    container: &str,
    user: String,
    spec: &Spec,
) -> Option<Inspection> {
    let script = [if sees_only_itself(spec) { END_ALL } else { "left=0" }, READ_COUNTERS].concat();
    let output = exec::script(api, container, user, &script, Vec::new()).await?;
    let names: Vec<_> =
        output.lines().filter_map(|line| Some(line.strip_prefix("leftover ")?.into())).collect();
    let leftovers = (!names.is_empty()).then(|| Leftovers::Ended(Leftovers::list(names)));
    Some(Inspection { counters: Counters::parse(&output), leftovers })
}

impl Counters {
    pub fn parse(output: &str) -> Self {
        let value = |labels: [&str; 2]| {
            output
                .lines()
                .find_map(|line| labels.iter().find_map(|label| line.strip_prefix(label)?.parse().ok()))
        };
        Self {
            peak_memory: value(["memory.peak ", "memory.max_usage_in_bytes "]),
            oom_kills: value(["memory.events oom_kill ", "memory.oom_control oom_kill "]).unwrap_or(0),
            refused_forks: value(["pids.events max "; 2]).unwrap_or(0),
            throttled_periods: value(["cpu.stat nr_throttled "; 2]).unwrap_or(0),
        }
    }

    /// The peak of the job that ran since `before`. It is known only if that job set a new one.
    pub fn peak_since(&self, before: &Self) -> Option<u64> {
        self.peak_memory.filter(|peak| Some(*peak) > before.peak_memory)
    }

    /// The limits that were met since `before`, in words.
    pub fn limits_met(&self, before: &Self, spec: &Spec) -> Vec<String> {
        let limits = [
            (
                self.oom_kills > before.oom_kills,
                format!("a process was killed at the memory limit of {} (`docker.memory`)", spec.memory),
            ),
            (
                self.refused_forks > before.refused_forks,
                format!("the limit of {} processes was reached (`docker.pids_limit`)", spec.pids_limit),
            ),
            (
                self.throttled_periods > before.throttled_periods,
                "the job was slowed by its CPU limit (`docker.cpus`)".to_owned(),
            ),
        ];
        limits.into_iter().filter(|(met, _)| *met).map(|(_, words)| words).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Counters;

    #[test]
    fn both_cgroup_versions_read_alike() {
        let shared = "pids.events max 3\ncpu.stat nr_periods 9\ncpu.stat nr_throttled 4\n";
        let v1 = "memory.max_usage_in_bytes 1000\nmemory.oom_control oom_kill_disable 0\nmemory.oom_control oom_kill 2\n";
        let v2 = "memory.peak 1000\nmemory.events max 77\nmemory.events oom 5\nmemory.events oom_kill 2\n";
        let expected =
            Counters { peak_memory: Some(1000), oom_kills: 2, refused_forks: 3, throttled_periods: 4 };
        assert_eq!([v1, v2].map(|memory| Counters::parse(&[memory, shared].concat())), [expected; 2]);
    }
}
