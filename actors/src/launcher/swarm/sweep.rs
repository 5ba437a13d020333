//! Removes the fleet's services and secrets that no job has: those of an earlier owner, and those that could not be
//! removed while the manager was away. They are found by label.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::{ListSecretsOptions, ListServicesOptions};
use drover_config::Cluster;
use futures_util::{StreamExt, stream};
use tokio::sync::Notify;

use super::manager::{self, Manager};
use crate::launcher::container::labels::FLEET_LABEL;
use crate::launcher::docker::engine::is_not_found;
use crate::store::StateDir;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// A manager can carry out a creation long after its request was given up.
const SWEEP_EVERY: Duration = Duration::from_secs(600);
const REMOVALS_AT_ONCE: usize = 4;

static IN_USE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
static LEFT_BEHIND: Notify = Notify::const_new();

/// A service's name. No sweep takes that service or its secrets while this is held.
pub(super) struct InUse {
    name: String,
    is_gone: AtomicBool,
}

impl InUse {
    pub fn new(name: String) -> Self {
        in_use().insert(name.clone());
        Self { name, is_gone: false.into() }
    }

    pub fn of_secret(&self, index: usize) -> String {
        format!("{}.{index}", self.name)
    }

    pub fn set_gone(&self) {
        self.is_gone.store(true, Ordering::Relaxed);
    }
}

impl Deref for InUse {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        in_use().remove(&self.name);
        if !*self.is_gone.get_mut() {
            LEFT_BEHIND.notify_one();
        }
    }
}

/// Sweeps now, and again whenever something has been left behind.
pub(super) async fn keep_clean(cluster: &Cluster, state: &StateDir) {
    loop {
        if let Err(error) = once(cluster, state).await {
            tracing::warn!(
                "cannot look for leftover services for now: {}",
                manager::failure(cluster, &error)
            );
            while once(cluster, state).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        let _ = tokio::time::timeout(SWEEP_EVERY, LEFT_BEHIND.notified()).await;
    }
}

pub(super) async fn once(cluster: &Cluster, state: &StateDir) -> Result<(), Error> {
    let manager = Manager::connect(cluster).await?;
    let filters =
        || Some(HashMap::from([("label".to_owned(), vec![format!("{FLEET_LABEL}={}", state.id())])]));
    let options = ListServicesOptions { filters: filters(), ..Default::default() };
    let services = manager.ask(|api| api.list_services(Some(options))).await?;
    let names = services.into_iter().filter_map(|service| service.spec?.name).collect();
    remove_unused(names, |name| async {
        manager.ask(|api| async move { api.delete_service(&name).await }).await
    })
    .await?;
    // A secret can go only after its service.
    let secrets =
        manager.ask(|api| api.list_secrets(Some(ListSecretsOptions { filters: filters() }))).await?;
    let names = secrets.into_iter().filter_map(|secret| secret.spec?.name).collect();
    remove_unused(names, |name| async {
        manager.ask(|api| async move { api.delete_secret(&name).await }).await
    })
    .await
}

async fn remove_unused<F>(mut names: Vec<String>, remove: impl Fn(String) -> F) -> Result<(), Error>
where
    F: Future<Output = Result<(), Error>>,
{
    names.retain(|name| name.split('.').next().is_some_and(|service| !in_use().contains(service)));
    let results: Vec<_> = stream::iter(names).map(remove).buffer_unordered(REMOVALS_AT_ONCE).collect().await;
    results.into_iter().filter_map(Result::err).find(|error| !is_not_found(error)).map_or(Ok(()), Err)
}

fn in_use() -> MutexGuard<'static, BTreeSet<String>> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}
