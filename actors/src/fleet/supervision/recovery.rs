//! Clears up after an owner that died. Its jobs are never adopted and never run again: they are ended, or go on
//! to publish a change that had passed its check.

use std::collections::HashSet;
use std::sync::Arc;

use drover_config::Agent;

use crate::fleet::context::Context;
use crate::fleet::outcomes;
use crate::hooks::{HookFacts, Metadata};
use crate::import::import_conversations;
use crate::job::{ExitReason, HookStatus, Job, JobId, Progress};
use crate::launcher::{Scratch, backends};
use crate::publish::CheckedChange;
use crate::store::{Store, StoreError, Tables};
use crate::support::clock::now;
use crate::workspace::Workspace;

/// Ends what an earlier owner left, before the tree starts. Jobs are marked last, so a crash in the middle leaves
/// it all to be done again.
pub(crate) async fn recover(context: &Context) -> Result<(), StoreError> {
    let (fleet, store, state) = (context.config(), context.store(), context.store().state());
    if let Some(original) = state.running_original() {
        let why =
            format!("this fleet is a copy of the one running in {}, which sees to it", original.display());
        abandon_work(store, why).await?;
    }
    state.forget_original();
    let orphans = store.transact(|tables| tables.running_jobs()).await?;
    let ids: HashSet<_> = orphans.iter().map(|job| job.id.to_string()).chain(Scratch::sweep(state)).collect();
    // A one-off owner starts faster by looking only after a crash.
    if !ids.is_empty() || context.is_supervisor() {
        for backend in backends::ALL {
            backend.reconcile(fleet, state, &ids).await;
        }
    }
    state.sweep_checkouts();
    for job in orphans {
        match CheckedChange::load(state, &job.id).await {
            Ok(checked) => {
                store
                    .transact(move |tables| tables.requeue_to_publish(&job.id, &checked.spending(), now()))
                    .await?
            }
            Err(_) => interrupt(context, job).await?,
        }
    }
    Ok(())
}

/// Takes over herdctl's conversations, for each bot that has not done so yet.
pub(crate) async fn import_chats(context: &Context) -> Result<(), StoreError> {
    let agents = context.config().agents.values().filter(|agent| agent.bots().next().is_some());
    let scope =
        |agent: &Arc<Agent>| Workspace::of(agent).session_scope(agent, context.backend(agent, false).place());
    let agents: Vec<_> = agents.map(|agent| (agent.clone(), scope(agent))).collect();
    let state = context.store().state().clone();
    let import = move |tables: &Tables| {
        agents.iter().try_for_each(|(agent, scope)| {
            agent.bots().try_for_each(|bot| import_conversations(tables, &state, agent, bot.service, scope))
        })
    };
    context.store().transact(import).await
}

/// Ends a job that was running, with the hooks that it would have had.
async fn interrupt(context: &Context, job: Job) -> Result<(), StoreError> {
    let fleet = context.config().clone();
    let metadata = match fleet.agents.get(&job.agent).zip(job.started_at) {
        Some((agent, since)) => Metadata::read(agent, &Workspace::of(agent), None, since, &fleet.secrets),
        None => Ok(None),
    };
    let commit = move |tables: &Tables| {
        let mut facts = HookFacts::default();
        match metadata {
            Ok(metadata) => facts.metadata = metadata.map(Arc::new),
            Err(warning) => tables.record_progress(&job.id, &Progress::Warning(warning))?,
        }
        let mut why = ExitReason::Interrupted.because("drover ended while the job was running");
        match (&job.node, &fleet.settings.cluster) {
            // Removing its service does not stop it on a node that is cut off.
            (Some(_), Some(cluster)) => why.lingers = cluster.lease.0,
            (Some(_), None) => {
                let warning =
                    "its service and secrets stay on the Swarm until the fleet has its `cluster` again";
                tracing::warn!(job = %job.id, "{warning}");
                tables.record_progress(&job.id, &Progress::Warning(warning.into()))?
            }
            (None, _) => {}
        }
        outcomes::commit(tables, &fleet, &job.id, None, why.into(), facts)
    };
    if let Some(committed) = context.store().transact(commit).await? {
        outcomes::announce(context.store(), &committed.job).await;
    }
    Ok(())
}

/// Gives up the jobs, hooks, issues and chats that came with a copy, and tells nobody: they are the original's.
/// Returns the jobs.
pub(crate) async fn abandon_work(store: &Store, why: String) -> Result<Vec<JobId>, StoreError> {
    let give_up = move |tables: &Tables| {
        tables.abandon_assignments()?;
        tables.abandon_chat()?;
        for hook in tables.outbox(0)? {
            tables.record_attempt(hook.id, HookStatus::Skipped, &why)?;
        }
        let (running, queued) = (tables.running_jobs()?.into_iter(), tables.queue(None)?.into_iter());
        let outcome = ExitReason::Cancelled.because(why).into();
        let ids = running.map(|job| job.id).chain(queued.map(|job| job.id));
        ids.filter_map(|id| tables.finish_job(&id, &outcome, now()).transpose()).collect()
    };
    let ended: Vec<_> = store.transact(give_up).await?;
    for job in &ended {
        outcomes::announce(store, job).await;
    }
    Ok(ended.into_iter().map(|job| job.id).collect())
}
