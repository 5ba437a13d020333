//! The hooks that are stored, and still to be delivered.

use std::collections::BTreeMap;

use super::context::Context;
use crate::hooks::Attempt;
use crate::job::{HookStatus, JobId};
use crate::store::{Delivery, StoreError};

#[derive(Default)]
pub(crate) struct Outbox {
    pending: BTreeMap<i64, Delivery>,
    /// Those that the HookActor has not been given yet, in batches of one job's.
    unsent: Vec<Vec<Delivery>>,
    /// Whether the hooks that earlier owners left are among `pending`.
    has_loaded: bool,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Takes on the hooks that earlier owners left, unless that has been done.
    pub async fn load(&mut self, context: &Context) -> Result<(), StoreError> {
        if !self.has_loaded {
            let mut left = context.store().transact(|tables| tables.outbox(0)).await?;
            left.retain(|hook| !self.pending.contains_key(&hook.id));
            self.add(left);
            self.has_loaded = true;
        }
        Ok(())
    }

    /// Adds hooks that have just been stored.
    pub fn add(&mut self, hooks: Vec<Delivery>) {
        self.unsent.extend(hooks.chunk_by(|one, next| one.job == next.job).map(<[_]>::to_vec));
        self.pending.extend(hooks.into_iter().map(|hook| (hook.id, hook)));
    }

    /// Counts all hooks as unsent, for a HookActor that has just started.
    pub fn resend_all(&mut self) {
        self.unsent.clear();
        let all = std::mem::take(&mut self.pending);
        self.add(all.into_values().collect());
    }

    pub fn take_unsent(&mut self) -> Vec<Vec<Delivery>> {
        std::mem::take(&mut self.unsent)
    }

    /// Forgets a hook that is delivered or given up on. Returns a warning for its job if a required one failed.
    pub fn on_attempt(&mut self, attempt: &Attempt) -> Option<(JobId, String)> {
        if attempt.status == HookStatus::Pending {
            return None;
        }
        let Delivery { job, agent, name, required, .. } = self.pending.remove(&attempt.id)?;
        if attempt.status != HookStatus::Failed {
            return None;
        }
        let warning = format!("the hook {name} failed: {}", attempt.detail);
        if required {
            tracing::error!(%agent, %job, "{warning}");
            Some((job, warning))
        } else {
            tracing::warn!(%agent, %job, "{warning}");
            None
        }
    }
}
