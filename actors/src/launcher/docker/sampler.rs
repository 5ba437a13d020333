//! Measures a container's memory from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bollard::Docker;
use bollard::query_parameters::StatsOptions;
use futures_util::StreamExt;

use crate::actor::Task;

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
