//! A container's cgroup as the host sees it. Where it can be read, a job that has left nothing behind
//! needs no exec to show that, and nothing in the container can forge the answer.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::inspect::Counters;

const ROOT: &str = "/sys/fs/cgroup";
const COUNTER_FILES: [&str; 6] = [
    "memory.peak",
    "memory.max_usage_in_bytes",
    "memory.events",
    "memory.oom_control",
    "pids.events",
    "cpu.stat",
];

pub(super) struct Cgroup {
    /// Its folders: one under cgroup v2, and under v1 those of memory, pids and CPU, in that order.
    folders: Vec<PathBuf>,
    /// The processes of the idle container.
    own: BTreeSet<String>,
}

impl Cgroup {
    /// Finds the cgroup of `pid`, the container's first process. No job may have started yet.
    pub fn find(container: &str, pid: i64) -> Option<Self> {
        let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let folder = |wanted: &str| {
            let (controllers, path) = listing
                .lines()
                .filter_map(|line| line.split_once(':')?.1.split_once(":/"))
                .find(|(controllers, path)| {
                    controllers.split(',').any(|one| one == wanted) && path.contains(container)
                })?;
            Some(Path::new(ROOT).join(controllers).join(path))
        };
        let folders = ["memory", "pids", "cpu"]
            .into_iter()
            .map(folder)
            .collect::<Option<_>>()
            .or_else(|| Some(vec![folder("")?]))?;
        let mut cgroup = Self { folders, own: BTreeSet::new() };
        cgroup.own = cgroup.processes().filter(|processes| processes.contains(&pid.to_string()))?;
        Some(cgroup)
    }

    /// The counters, if the container is running and holds nothing but its own processes.
    pub fn counters_if_clean(&self) -> Option<Counters> {
        self.processes().filter(|processes| *processes == self.own)?;
        let mut lines = String::new();
        for (folder, name) in self.folders.iter().flat_map(|folder| COUNTER_FILES.map(|name| (folder, name)))
        {
            let text = fs::read_to_string(folder.join(name)).unwrap_or_default();
            lines.extend(text.lines().map(|line| format!("{name} {line}\n")));
        }
        Some(Counters::parse(&lines))
    }

    fn processes(&self) -> Option<BTreeSet<String>> {
        Some(
            fs::read_to_string(self.folders.first()?.join("cgroup.procs"))
                .ok()?
                .lines()
                .map(Into::into)
                .collect(),
        )
    }
}
