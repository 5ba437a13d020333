//! Reads the sandbox's own cgroup. An engine's `OOMKilled` is only about the main process, and it reports nothing
//! about the pids limit.

use std::fs;
use std::path::Path;

use crate::protocol::{Counters, Limits};

pub(super) const ROOT: &str = "/sys/fs/cgroup";

/// The number after `label`. The pair of files is that of cgroup v2, and that of v1.
fn value(root: &Path, files: [&str; 2], label: &str) -> Option<u64> {
    let text = files.iter().find_map(|file| fs::read_to_string(root.join(file)).ok())?;
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
}

/// `swaps` is the kernel's list of swap areas, under its heading.
pub(super) fn limits(root: &Path, swaps: &str) -> Limits {
    let memory = value(root, ["memory.max", "memory/memory.limit_in_bytes"], "");
    // The one file has the swap alone, and the other has the memory with it.
    let swap = value(root, ["memory.swap.max", "memory/memory.memsw.limit_in_bytes"], "");
    let is_barred = swap == Some(0) || swap.is_some() && swap == memory && !root.join("memory.max").exists();
    let pids = value(root, ["pids.max", "pids/pids.max"], "");
    Limits { memory, pids, can_swap: swaps.lines().count() > 1 && !is_barred }
}

pub(super) fn read(root: &Path) -> Counters {
    let value = |files, label| value(root, files, label);
    Counters {
        peak_memory: value(["memory.peak", "memory/memory.max_usage_in_bytes"], ""),
        oom_kills: value(["memory.events", "memory/memory.oom_control"], "oom_kill ").unwrap_or(0),
        refused_forks: value(["pids.events", "pids/pids.events"], "max ").unwrap_or(0),
        throttled_periods: value(["cpu.stat", "cpu/cpu.stat"], "nr_throttled ").unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroup_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        root
    }

    #[test]
    fn a_job_can_swap_only_where_there_is_swap_and_its_cgroup_allows_it() {
        let can_swap = |files: [(&str, &str); 2], swaps| limits(cgroup_with(&files).path(), swaps).can_swap;
        let v2 = |swap| [("memory.max", "1000\n"), ("memory.swap.max", swap)];
        let v1 =
            |both| [("memory/memory.limit_in_bytes", "1000\n"), ("memory/memory.memsw.limit_in_bytes", both)];
        let cgroups = [v2("0\n"), v2("1000\n"), v2("max\n"), v1("1000\n"), v1("2000\n")];
        assert_eq!(
            cgroups.map(|files| can_swap(files, "Filename\n/swap\n")),
            [false, true, true, false, true]
        );
        assert_eq!(cgroups.map(|files| can_swap(files, "Filename\n")), [false; 5]);
    }

    #[test]
    fn both_cgroup_versions_read_alike() {
        let (pids, cpu) = ("max 3\n", "nr_periods 9\nnr_throttled 4\n");
        let v1 = [
            ("memory/memory.max_usage_in_bytes", "1000\n"),
            ("memory/memory.oom_control", "oom_kill_disable 0\noom_kill 2\n"),
            ("pids/pids.events", pids),
            ("cpu/cpu.stat", cpu),
        ];
        let v2 = [
            ("memory.peak", "1000\n"),
            ("memory.events", "max 77\noom 5\noom_kill 2\n"),
            ("pids.events", pids),
            ("cpu.stat", cpu),
        ];
        let expected =
            Counters { peak_memory: Some(1000), oom_kills: 2, refused_forks: 3, throttled_periods: 4 };
        assert_eq!([v1, v2].map(|files| read(cgroup_with(&files).path())), [expected; 2]);
    }
}
