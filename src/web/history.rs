//! Reads the fleet's history for a request.

use drover_actors::{FleetHandle, History, Job, JobList, Refusal};

use super::error::HttpError;
use crate::search::JobSearch;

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

pub(super) async fn find_jobs(
    fleet: &FleetHandle,
    limit: u32,
    search: JobSearch,
) -> Result<JobList, HttpError> {
    check_agent(fleet, search.agent.clone()).await?;
    read(fleet, move |history| Ok(history.find(&search.query(history)?, limit)?)).await
}

/// Refuses an unknown agent. One that has left the fleet can still be asked about, if it has a history.
pub(super) async fn check_agent(fleet: &FleetHandle, name: Option<String>) -> Result<(), HttpError> {
    let config = fleet.config().await?;
    let Some(name) = name.filter(|name| !config.agents.contains_key(name.as_str())) else { return Ok(()) };
    let check = move |history: &History| match history.has_jobs_of(&name)? {
        true => Ok(()),
        false => Err(Refusal::no_such_agent(&name, config.agents.keys()).into()),
    };
    read(fleet, check).await
}
