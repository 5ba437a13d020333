//! What a `FleetHandle` learns from the FleetSupervisor without a call.

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;

/// The FleetSupervisor's end.
pub(super) struct Link {
    changed: watch::Sender<()>,
    failure: Arc<OnceLock<String>>,
}

/// A handle's end.
#[derive(Clone)]
pub(super) struct Observer {
    changes: watch::Receiver<()>,
    failure: Arc<OnceLock<String>>,
}

pub(super) fn link() -> (Link, Observer) {
    let (changed, changes) = watch::channel(());
    let failure = Arc::<OnceLock<_>>::default();
    (Link { changed, failure: failure.clone() }, Observer { changes, failure })
}

impl Link {
    pub fn announce_change(&self) {
        self.changed.send_replace(());
    }

    pub fn announce_failure(&self, why: String) {
        tracing::error!("{why}");
        self.failure.get_or_init(|| why);
    }
}

impl Observer {
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }

    /// Why the FleetSupervisor has failed, if it has said.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}
