//! Clears up after an owner that died. Its jobs are ended, never adopted and never run again.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use drover_config::Fleet;

use crate::fleet::finish::{announce_end, commit};
use crate::fleet::handle::Mode;
use crate::hooks::Metadata;
use crate::job::{ExitReason, HookStatus, Outcome, Progress};
use crate::launcher::{Scratch, backends};
use crate::store::{StateDir, Store, StoreError, Tables};
use crate::support::clock::now;
use crate::workspace::Workspace;

/// Jobs are marked last, so a crash in the middle of this leaves it all to be done again.
pub(crate) async fn recover(
    fleet: &Arc<Fleet>,
    state: &StateDir,
    store: &Store,
    mode: Mode,
) -> Result<(), StoreError> {
    if let Some(original) = state.running_original() {
        leave_to_original(&original, state, store).await?;
    }
    state.forget_original();
    let orphans = store.transact(|tables| tables.running_jobs()).await?;
    let ids: HashSet<_> = orphans.iter().map(|job| job.id.to_string()).chain(Scratch::sweep(state)).collect();
    // A one-off owner starts faster by looking only after a crash.
    if !ids.is_empty() || mode == Mode::Supervisor {
        for backend in backends::ALL {
            backend.reconcile(fleet, state, &ids).await;
        }
    }
    for job in orphans {
        let why =
            ExitReason::Interrupted.because("drover ended while the job was running; it is not run again");
        let (mut outcome, ran) = (Outcome::from(why), fleet.agents.get(&job.agent).zip(job.started_at));
        let metadata = ran.map_or(Ok(None), |(agent, since)| {
            Metadata::read(agent, &Workspace::of(agent), since, &fleet.secrets)
        });
        let warning = metadata.as_ref().err().cloned().map(Progress::Warning);
        outcome.for_hooks.metadata = metadata.ok().flatten().map(Arc::new);
        let fleet = fleet.clone();
        store
            .transact(move |tables| {
                warning.iter().try_for_each(|warning| tables.record_progress(&job.id, warning))?;
                commit(tables, &fleet, None, &job.id, &outcome)
            })
            .await?
            .inspect(|(job, _)| announce_end(state, job));
    }
    Ok(())
}

/// Gives up the jobs and hooks that came with the copy, and tells nobody: the original will.
async fn leave_to_original(original: &Path, state: &StateDir, store: &Store) -> Result<(), StoreError> {
    let why = format!("this fleet is a copy of the one running in {}, which sees to it", original.display());
    let give_up = move |tables: &Tables| {
        for hook in tables.outbox(0)? {
            tables.record_attempt(hook.id, HookStatus::Skipped, &why)?;
        }
        let (running, queued) = (tables.running_jobs()?.into_iter(), tables.queue(None)?.into_iter());
        let outcome = ExitReason::Cancelled.because(why).into();
        let ids = running.map(|job| job.id).chain(queued.map(|job| job.id));
        ids.filter_map(|id| tables.finish_job(&id, &outcome, now()).transpose()).collect()
    };
    let ended: Vec<_> = store.transact(give_up).await?;
    ended.iter().for_each(|job| announce_end(state, job));
    Ok(())
}
