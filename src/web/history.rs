//! Reads the fleet's history for a request.

use drover_actors::{FleetHandle, History, Job};

use super::error::HttpError;

/// Reads the history on a thread that may block.
pub(super) async fn read<T: Send + 'static>(
    fleet: &FleetHandle,
    work: impl FnOnce(&History) -> Result<T, HttpError> + Send + 'static,
) -> Result<T, HttpError> {
    let state = fleet.state().clone();
    tokio::task::spawn_blocking(move || work(&History::open(&state)?)).await.map_err(HttpError::internal)?
}

pub(super) async fn find_job(fleet: &FleetHandle, id: String) -> Result<Job, HttpError> {
    read(fleet, move |history| Ok(history.job_named(&id)?)).await
}
