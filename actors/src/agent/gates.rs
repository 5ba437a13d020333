//! Bounds how many gates run at once.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// A limit on the gates that run at once: as many as jobs. One agent gets half of that, in case its gates hang.
#[derive(Clone)]
pub(crate) struct GateLimit {
    of_fleet: Arc<Semaphore>,
    of_agent: Arc<Semaphore>,
    max_jobs: u32,
}

impl GateLimit {
    pub fn new(max_jobs: u32) -> Self {
        let permits = |count: u32| Arc::new(Semaphore::new(count as usize));
        Self { of_fleet: permits(max_jobs), of_agent: permits((max_jobs / 2).max(1)), max_jobs }
    }

    /// Changes the limit. Gates that are running or waiting keep to the old one.
    pub fn resize(&mut self, max_jobs: u32) {
        if max_jobs != self.max_jobs {
            *self = Self::new(max_jobs);
        }
    }

    /// One agent's part of this limit, which is `current` if that belongs to it.
    pub(super) fn for_agent(&self, current: Option<Self>) -> Self {
        current
            .filter(|current| Arc::ptr_eq(&current.of_fleet, &self.of_fleet))
            .unwrap_or_else(|| Self { of_fleet: self.of_fleet.clone(), ..Self::new(self.max_jobs) })
    }

    pub(super) async fn run<T>(&self, gate: impl Future<Output = T>) -> T {
        let _permits = (self.of_agent.acquire().await, self.of_fleet.acquire().await);
        gate.await
    }
}
