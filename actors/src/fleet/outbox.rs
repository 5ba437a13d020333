//! The FleetSupervisor's side of hooks: it hands the outbox to the HookActor, and records what came of it.

use std::collections::BTreeMap;

use super::State;
use super::handle::Mode;
use super::outage::Write;
use crate::hooks::{Attempt, HookMsg};
use crate::job::{HookStatus, Progress};
use crate::store::Delivery;

/// The hooks that are still to be delivered, by id.
pub(super) type Outbox = BTreeMap<i64, Delivery>;

impl State {
    pub(super) fn post(&mut self, batch: Vec<Delivery>) {
        if !batch.is_empty() {
            self.outbox.extend(batch.iter().map(|delivery| (delivery.id, delivery.clone())));
            self.hooks.tell(HookMsg::Deliver(self.config.clone(), batch));
        }
    }

    /// A one-off owner takes on the hooks of earlier owners only when it runs a job, and not for a `pause`.
    pub(super) async fn adopt_hooks(&mut self) {
        if self.mode == Mode::OneOff && !std::mem::replace(&mut self.has_adopted_hooks, true) {
            let mut left = self.store.transact(|tables| tables.outbox(0)).await.unwrap_or_default();
            left.retain(|hook| !self.outbox.contains_key(&hook.id));
            left.chunk_by(|one, next| one.job == next.job).for_each(|batch| self.post(batch.to_vec()));
        }
    }

    /// For a HookActor that has just started.
    pub(super) fn post_all(&self) {
        let all: Vec<_> = self.outbox.values().cloned().collect();
        for batch in all.chunk_by(|one, next| one.job == next.job) {
            self.hooks.tell(HookMsg::Deliver(self.config.clone(), batch.to_vec()));
        }
    }

    /// A result that is never stored leaves its hook to be delivered again at the next start.
    pub(super) async fn record_attempt(&mut self, attempt: Attempt) {
        let settled =
            (attempt.status != HookStatus::Pending).then(|| self.outbox.remove(&attempt.id)).flatten();
        if let Some(Delivery { job, agent, name, required, .. }) =
            settled.filter(|_| attempt.status == HookStatus::Failed)
        {
            let news = format!("the hook {name} failed: {}", attempt.detail);
            if required {
                tracing::error!(%agent, %job, "{news}");
                self.write(Write::Progress(job, Progress::Warning(news))).await;
            } else {
                tracing::warn!(%agent, %job, "{news}");
            }
        }
        self.write(Write::Attempt(attempt)).await;
    }
}
